"""Remove and debias."""

from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

import xaibench

# Solving for the removed pixels takes about as long as this many passes of a ResNet50.
_PASSES_PER_FILLING = 2


class Road(xaibench.Metric):
    """The class's mean probability once the hottest pixels are filled in from their neighbours.

    Unlike a flat fill, this leaves no outline that could give the class away.
    """

    name = "road"
    better = "lower"
    bounds = (0, 1)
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
        laplacian = _laplacian(*case.image.shape[1:])
        images = [self._filled_in(case, pixels.sort().values, laplacian) for pixels in removals]
        logits = case.model(torch.stack(images))
        curve = case.target_score(logits)
        kept = case.target_score(logits, "margin") > 0
        details = {"fractions": self.fractions, "curve": curve.tolist(), "kept": kept.tolist()}
        return xaibench.Score(curve.mean(), details)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return (1 + _PASSES_PER_FILLING) * len(self.fractions)

    def _filled_in(self, case: xaibench.Case, pixels: Tensor, laplacian: Any) -> Tensor:
        """Each of the pixels becomes the weighted mean of its neighbours."""
        from scipy.sparse.linalg import splu

        image = case.image.flatten(1).double()
        image[:, pixels] = 0
        equations = laplacian[pixels.numpy()]
        # It is symmetric and positive definite, so it needs no pivoting and factorises sparsely.
        system = equations[:, pixels.numpy()].tocsc()
        factors = splu(system, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        smooth = torch.from_numpy(factors.solve(-equations @ image.T.numpy())).T
        image[:, pixels] = smooth + self.noise * torch.randn(smooth.shape, generator=case.generator)
        return image.float().clamp(0, 1).view_as(case.image)


def _laplacian(height: int, width: int) -> Any:
    """Of the grid of pixels, on which a direct neighbour counts twice as much as a diagonal one."""
    from scipy import sparse

    axes = (sparse.diags([1.0, 2, 1], [-1, 0, 1], (n, n)) for n in (height, width))
    weights = sparse.kron(*axes, "csr")
    return sparse.diags(weights.sum(1).A1, format="csr") - weights
