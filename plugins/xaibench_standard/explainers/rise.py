"""RISE."""

import math

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import interpolate

import xaibench


class Rise(xaibench.Explainer):
    """The class's mean probability over smooth random masks that show the pixel.

    Each pixel is divided by how much it was shown, not by how much it is on average. The limit is
    the same, and the luck of the masks doesn't show as a pattern.
    """

    name = "rise"
    heat_rule = "absolute"
    samples: int = Field(2000, ge=2)
    """How many masks."""
    cells: PositiveInt = 7
    """The side of the grid that each mask is enlarged from."""
    keep: float = Field(0.5, gt=0, lt=1)
    """The chance that a cell is shown. The others are black."""

    def explain(self, case: xaibench.Case) -> Tensor:
        image = case.image.to(case.model.device)
        height, width = image.shape[1:]
        rise, run = math.ceil(height / self.cells), math.ceil(width / self.cells)
        shown = torch.rand(self.samples, self.cells, self.cells, generator=case.generator)
        grids = (shown < self.keep).to(image)
        tops, lefts = (
            torch.randint(side, (self.samples,), generator=case.generator) for side in (rise, run)
        )
        down, across = self._enlarging(rise).to(image), self._enlarging(run).to(image)

        def masks(rows: slice) -> Tensor:
            left = down[tops[rows, None] + torch.arange(height)]
            right = across[lefts[rows, None] + torch.arange(width)]
            return left @ grids[rows] @ right.mT

        logits = case.model.predict(self.samples, lambda rows: image * masks(rows)[:, None])
        scores = case.target_score(logits)
        # Centred, so that float32 sums keep the differences between pixels.
        weights = torch.stack([scores - scores.mean(), torch.ones_like(scores)]).to(image)
        gain, exposure = sum(
            torch.tensordot(weights[:, rows], masks(rows), 1)
            for rows in case.model.batches(self.samples)
        )  # type: ignore[misc]
        return scores.mean() + (gain / exposure.clamp(min=1e-12)).cpu()

    def passes(self, size: tuple[int, int]) -> float:
        return self.samples

    def _enlarging(self, cell: int) -> Tensor:
        """The matrix of linear interpolation to one cell more than the image, to shift within."""
        identity = torch.eye(self.cells)[None]
        return interpolate(identity, (self.cells + 1) * cell, mode="linear")[0].T
