"""Whether the size of an attribution predicts what hiding its pixels does to the logit."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt

import xaibench
from xaibench.image import Fill
from xaibench_standard.metrics.cells import OnGrid, correlation, logit_drops, totals

Share = Annotated[float, Field(gt=0, lt=1)]


class Hiding(OnGrid):
    """Compares attribution with what hiding cells does to the logit."""

    fill: Fill = "black"
    """What a hidden pixel becomes: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""


class FaithfulnessEstimate(Hiding):
    """Pearson's r, over cells, between a cell's attribution and the logit's drop without it."""

    name = "faithfulness-estimate"
    better = "higher"
    bounds = (-1, 1)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        cells = self.cells(case)
        return correlation(totals(attribution.values, cells), logit_drops(case, cells, self.fill))


class HidingAtRandom(Hiding):
    """Hides random sets of cells."""

    better = "higher"
    bounds = (-1, 1)
    grid: int = Field(14, ge=2)
    """The image is cut into grid × grid cells, of at least one pixel."""

    def correlations(
        self, case: xaibench.Case, attribution: xaibench.Attribution, shares: list[float], runs: int
    ) -> list[float]:
        cells = self.cells(case)
        sums = totals(attribution.values, cells)
        counts = (torch.tensor(shares) * len(sums)).round().clamp(1, len(sums) - 1)
        order = torch.rand(len(shares), runs, len(sums), generator=case.generator).argsort()
        hidden = order < counts.view(-1, 1, 1)
        drops = logit_drops(case, cells, self.fill, hidden.flatten(0, 1)).view(-1, runs)
        return list(map(correlation, hidden.double() @ sums, drops))


class FaithfulnessCorrelation(HidingAtRandom):
    """Pearson's r, over random sets of cells, between their attribution and the logit's drop."""

    name = "faithfulness-correlation"
    fraction: Share = 0.1
    """The share of the cells in each set."""
    runs: int = Field(60, ge=3)
    """How many sets are drawn."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        return self.correlations(case, attribution, [self.fraction], self.runs)[0]

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 1 + self.runs


class SensitivityN(HidingAtRandom):
    """The faithfulness correlation, averaged over sets of several sizes."""

    name = "sensitivity-n"
    fractions: list[Share] = Field([0.02, 0.1, 0.3, 0.6], min_length=1)
    """The sizes, as shares of the cells."""
    runs: int = Field(20, ge=3)
    """How many sets are drawn of each size."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        curve = self.correlations(case, attribution, self.fractions, self.runs)
        details = {"fractions": self.fractions, "curve": curve}
        return xaibench.Score(sum(curve) / len(curve), details)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 1 + self.runs * len(self.fractions)


class Infidelity(Hiding):
    """The squared error of the logit drops that the map predicts for single cells: 0 is exact.

    A relevance map predicts its sum over the cell; a sensitivity map, its product with the change.
    """

    name = "infidelity"
    better = "lower"
    normalise: bool = True
    """Give the map its best positive scale, and divide by the error of predicting no drop.
    The score then lies in [0, 1], and explainers of different scales compare."""

    @property
    def bounds(self) -> tuple[float, float | None]:  # type: ignore[override]
        return 0, 1 if self.normalise else None

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        cells, values = self.cells(case), attribution.values
        if attribution.kind == "sensitivity":
            change = case.image - case.filled(self.fill)
            values = values * (change if len(values) == 3 else change.mean(0))
        predicted, drops = totals(values, cells), logit_drops(case, cells, self.fill)
        if not self.normalise:
            return float((predicted - drops).square().mean())
        cosine = (predicted @ drops / (predicted.norm() * drops.norm())).nan_to_num()
        return float(1 - cosine.clamp(0, 1) ** 2)


class MonotonicityCorrelation(OnGrid):
    """Spearman's ρ, over cells, between absolute attribution and how much the cell's value matters.

    That is the mean squared change of the logit as the cell takes evenly spaced grey levels.
    """

    name = "monotonicity-correlation"
    better = "higher"
    bounds = (-1, 1)
    levels: PositiveInt = 2
    """How many grey levels each cell takes."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        cells = self.cells(case)
        greys = [(level + 0.5) / self.levels for level in range(self.levels)]
        spread = torch.stack([logit_drops(case, cells, grey) for grey in greys]).square().mean(0)
        return correlation(totals(attribution.values.abs(), cells), spread, ranks=True)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return self.levels * super().passes(size, explaining)
