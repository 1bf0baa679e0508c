"""Explainers that combine the gradients of noisy or blurred copies of the image."""

from collections.abc import Iterator

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import xaibench
from xaibench_standard.explainers.gradients import GradientMethod


class UnderNoise(GradientMethod):
    """Combines the gradients of noisy copies of the image."""

    samples: PositiveInt
    noise: NonNegativeFloat = 0.15
    """The noise's standard deviation, as a share of the image's range."""

    def gradients(self, case: xaibench.Case, noisy: int) -> Iterator[Tensor]:
        """One per sample. After the `noisy` copies, the others are the image itself."""
        spread = self.noise * (case.image.max() - case.image.min())
        for rows in case.model.batches(self.samples, gradients=True):
            copies = case.image.repeat(rows.stop - rows.start, 1, 1, 1)
            # One draw per copy, so that the batch size doesn't change them.
            for copy in copies[: noisy - rows.start]:
                copy += spread * torch.randn(copy.shape, generator=case.generator)
            yield from case.model.gradient(copies, case.target, self.output)

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.samples


class SmoothGrad(UnderNoise):
    """The mean gradient over noisy copies of the image."""

    name = "smoothgrad"
    kind = "sensitivity"
    samples: PositiveInt = 50
    """How many copies. The last is the image itself."""

    def explain(self, case: xaibench.Case) -> Tensor:
        gradients = self.gradients(case, noisy=self.samples - 1)
        return sum(gradients, torch.zeros_like(case.image)) / self.samples


class VarGrad(UnderNoise):
    """The variance of the gradient over noisy copies of the image."""

    name = "vargrad"
    samples: int = Field(50, ge=2)
    """How many copies."""
    noise: PositiveFloat = 0.15
    """The noise's standard deviation, as a share of the image's range."""

    def explain(self, case: xaibench.Case) -> Tensor:
        mean, squares = torch.zeros_like(case.image), torch.zeros_like(case.image)
        for count, gradient in enumerate(self.gradients(case, self.samples), 1):  # Welford's update
            step = gradient - mean
            mean.add_(step, alpha=1 / count)
            squares.addcmul_(step, gradient - mean)
        return squares / self.samples


class BlurIntegratedGradients(GradientMethod):
    """The gradient integrated from a blurred image to the sharp one, which needs no baseline."""

    name = "blur-ig"
    steps: PositiveInt = 50
    """How many gradients are taken, each in the middle of a step."""
    sigma: PositiveFloat = 0.2
    """The widest Gaussian blur, as a share of the image's shorter side."""

    def explain(self, case: xaibench.Case) -> Tensor:
        image = case.image.to(case.model.device)
        widest = self.sigma * min(image.shape[1:])
        # Short steps near the sharp image, where it changes fastest.
        sigmas = widest * torch.linspace(1, 0, self.steps + 1) ** 2
        total, path = torch.zeros_like(image), _blurred(image, sigmas[0])[None]
        for rows in case.model.batches(self.steps, gradients=True):
            path = torch.stack([path[-1], *(_blurred(image, sigma) for sigma in sigmas[1:][rows])])
            gradients = case.model.gradient((path[1:] + path[:-1]) / 2, case.target, self.output)
            total += (gradients * path.diff(dim=0)).sum(0)
        return total.cpu()

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.steps


def _blurred(image: Tensor, sigma: Tensor) -> Tensor:
    """By two matrix products, whose cost doesn't grow with sigma. Borders average the inside."""

    def matrix(length: int) -> Tensor:
        places = torch.arange(length).to(image)
        exponents = -(((places[:, None] - places) / sigma.clamp(min=1e-3)) ** 2) / 2
        # Weights too small for a normal float32 would slow the product many times over.
        return exponents.masked_fill(exponents < -20, -torch.inf).softmax(1)

    corner = image[:, :1, :1]  # taken out, so that a flat image stays exactly flat
    return matrix(image.shape[1]) @ (image - corner) @ matrix(image.shape[2]).T + corner
