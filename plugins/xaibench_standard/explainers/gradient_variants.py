"""More explainers that read the gradient."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import xaibench


class GradientVariant(xaibench.Explainer):
    heat_rule = "absolute"
    output: xaibench.ClassOutput = "logit"
    """The score that is explained."""


class InputXGradient(GradientVariant):
    """The gradient times the image, in which black is 0."""

    name = "input-x-gradient"

    def explain(self, case: xaibench.Case) -> Tensor:
        return case.image * case.model.gradient(case.image[None], case.target, self.output)[0]


class VarGrad(GradientVariant):
    """The variance of the gradient over noisy copies of the image."""

    name = "vargrad"
    samples: int = Field(50, ge=2)
    """How many copies."""
    noise: PositiveFloat = 0.15
    """The noise's standard deviation, as a share of the image's range."""

    def explain(self, case: xaibench.Case) -> Tensor:
        image = case.image
        spread = self.noise * (image.max() - image.min())
        mean, squares = torch.zeros_like(image), torch.zeros_like(image)
        for rows in case.model.batches(self.samples, gradients=True):
            counts = range(rows.start + 1, rows.stop + 1)
            # One draw per copy, so that the batch size doesn't change them.
            noise = torch.stack(
                [torch.randn(image.shape, generator=case.generator) for _ in counts]
            )
            gradients = case.model.gradient(image + spread * noise, case.target, self.output)
            for count, gradient in zip(counts, gradients, strict=True):  # Welford's update
                step = gradient - mean
                mean += step / count
                squares += step * (gradient - mean)
        return squares / self.samples

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.samples


class BlurIntegratedGradients(GradientVariant):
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
        total = torch.zeros_like(image)
        for rows in case.model.batches(self.steps, gradients=True):
            path = torch.stack([_blurred(image, s) for s in sigmas[rows.start : rows.stop + 1]])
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
