"""What the metrics that hide whole cells of an image share."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import xaibench
from xaibench.image import Fill
from xaibench.keys import seed_from

# Logits differ by up to this share of their size between batches and forward paths.
_ROUNDING = 2e-6


class OnGrid(xaibench.Metric):
    """A faithfulness metric that works on square cells in place of pixels."""

    category = "faithfulness"
    needs = ("contrast",)
    grid: int = Field(8, ge=2)
    """The image is cut into grid × grid cells, of at least one pixel."""

    def cells(self, case: xaibench.Case) -> Tensor:
        """Each pixel's cell, numbered row by row."""
        height, width = case.image.shape[1:]
        rows, columns = (torch.arange(n) * min(self.grid, n) // n for n in (height, width))
        return rows[:, None] * min(self.grid, width) + columns

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 1 + min(self.grid, size[0]) * min(self.grid, size[1])


def totals(values: Tensor, regions: Tensor) -> Tensor:
    """Per region, the sum of an H×W or C×H×W map."""
    plane = values.double().reshape(-1, regions.numel()).sum(0)
    return torch.bincount(regions.flatten(), plane)


def logit_drops(
    case: xaibench.Case, cells: Tensor, fill: Fill, hidden: Tensor | None = None
) -> Tensor:
    """How far the class's logit falls for each row of `hidden`; by default for each cell alone."""
    hidden = torch.eye(int(cells.max()) + 1, dtype=torch.bool) if hidden is None else hidden
    shown = ~torch.cat([torch.zeros_like(hidden[:1]), hidden])
    logits = case.shared(
        ("hiding", seed_from(cells, shown, fill)),
        lambda: case.model.mixtures(case.image, case.filled(fill), cells, shown),
    ).double()
    drops = logits[0, case.target] - logits[1:, case.target]
    if drops.abs().max() <= _ROUNDING * logits[0].abs().max():
        raise xaibench.Undefined("hiding parts of the image doesn't change the model's output")
    return drops


def correlation(claimed: Any, measured: Any, ranks: bool = False) -> float:
    """Pearson's r, or with `ranks` Spearman's, between what a map says and what the model does."""
    from scipy.stats import rankdata

    rows = [np.asarray(row, dtype=float).ravel() for row in (claimed, measured)]
    for row, what in zip(rows, ("the map's value", "the model's response"), strict=True):
        if np.ptp(row) <= _ROUNDING * np.abs(row).max():
            raise xaibench.Undefined(f"{what} is the same for every part that was tried")
    return float(np.corrcoef([rankdata(row) if ranks else row for row in rows])[0, 1])
