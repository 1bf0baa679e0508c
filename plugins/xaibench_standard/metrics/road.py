"""Remove and debias."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

import xaibench
from xaibench_quantus.bridge import batch

# Solving for the removed pixels takes about as long as this many passes of a ResNet50.
_PASSES_PER_FILLING = 6


class Road(xaibench.Metric):
    """The class's mean probability once the hottest pixels are filled in from their neighbours.

    Unlike a flat fill, this leaves no outline that could give the class away.
    """

    name = "road"
    better = "lower"
    category = "faithfulness"
    needs = ("contrast",)
    fractions: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.05, 0.1, 0.2, 0.3, 0.5], min_length=1
    )
    """The shares of the pixels that are removed. Tied pixels are taken in random order."""
    noise: NonNegativeFloat = 0.01
    """The standard deviation of the noise on the filled pixels."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        heat = attribution.heat.flatten()
        shuffled = torch.randperm(len(heat), generator=case.generator)
        order = shuffled[heat[shuffled].argsort(descending=True, stable=True)]
        removals = [order[: max(1, int(share * len(order)))] for share in self.fractions]
        logits = case.model(torch.stack([self._filled_in(case, pixels) for pixels in removals]))
        curve = logits.double().softmax(1)[:, case.target]
        kept = logits.argmax(1) == case.target
        details = {"fractions": self.fractions, "curve": curve.tolist(), "kept": kept.tolist()}
        return xaibench.Score(curve.mean(), details)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return (1 + _PASSES_PER_FILLING) * len(self.fractions)

    def _filled_in(self, case: xaibench.Case, pixels: Tensor) -> Tensor:
        from quantus import noisy_linear_imputation

        # In raster order, the sparse system is quicker to build and to solve.
        pixels = pixels.sort().values
        smooth = noisy_linear_imputation(batch(case.image)[0], pixels.numpy(), noise=0)
        image = torch.from_numpy(smooth).float().flatten(1)
        image[:, pixels] += self.noise * torch.randn(3, len(pixels), generator=case.generator)
        return image.clamp(0, 1).view_as(case.image)
