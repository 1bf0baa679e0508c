"""Deletion and insertion in other units and orders: cells, superpixels, coldest first."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import xaibench
from xaibench.image import Fill
from xaibench_standard.metrics.cells import correlation, totals
from xaibench_standard.metrics.curves import Insertion
from xaibench_standard.metrics.effects import Hiding

# Closer to 0 or 1 than this, a double's log-odds are mostly rounding.
_LEAST_PROBABILITY = 1e-15


def removal_curve(
    case: xaibench.Case, heat: Tensor, regions: Tensor, fill: Fill, most: int | None = None
) -> np.ndarray:
    """The class's probability with 0, 1, 2, … regions removed, by falling mean heat.

    Tied regions go together, and the curve is straight across them.
    """
    means = (totals(heat, regions) / regions.flatten().bincount()).float()
    _, level, sizes = (-means).unique(return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        raise xaibench.Undefined("every region has the same mean heat")
    removed = np.cumsum([0, *sizes.tolist()])
    most = min(most or len(means), len(means))
    last = int(np.searchsorted(removed, most))
    shown = level >= torch.arange(last + 1)[:, None]
    logits = case.model.mixtures(case.image, case.filled(fill), regions, shown)
    curve = case.target_score(logits)
    return np.interp(np.arange(most + 1), removed[: last + 1], curve.numpy())


def _area(curve: np.ndarray) -> float:
    return float((curve[1:] + curve[:-1]).mean() / 2)


class Selectivity(Hiding):
    """The area under the class's probability as whole cells are removed, hottest first."""

    name = "selectivity"
    better = "lower"
    bounds = (0, 1)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        curve = removal_curve(case, attribution.heat, self.cells(case), self.fill)
        return xaibench.Score(_area(curve), {"curve": curve.tolist()})


class RegionPerturbation(Hiding):
    """The mean drop of the class's probability as the hottest few cells are removed (AOPC)."""

    name = "region-perturbation"
    better = "higher"
    bounds = (-1, 1)
    grid: int = Field(16, ge=2)
    """The image is cut into grid × grid cells, of at least one pixel."""
    regions: PositiveInt = 40
    """How many cells are removed, one after the other."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        curve = removal_curve(case, attribution.heat, self.cells(case), self.fill, self.regions)
        return xaibench.Score((curve[0] - curve[1:]).mean(), {"curve": curve.tolist()})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return min(2 + self.regions, super().passes(size, explaining))


class Irof(xaibench.Metric):
    """The area over the class's relative probability as superpixels are removed, hottest first."""

    name = "irof"
    better = "higher"
    bounds = (None, 1)
    category = "faithfulness"
    needs = ("contrast",)
    segments: int = Field(64, ge=2)
    """About how many SLIC superpixels there are."""
    fill: Fill = "mean"
    """What a removed pixel becomes: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        regions = case.shared(("slic", self.segments), lambda: self._superpixels(case.image))
        curve = removal_curve(case, attribution.heat, regions, self.fill)
        if curve[0] <= 0:
            raise xaibench.Undefined("the target's score on the photo is not positive")
        return xaibench.Score(1 - _area(curve / curve[0]), {"curve": curve.tolist()})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return self.segments

    def _superpixels(self, image: Tensor) -> Tensor:
        from skimage.segmentation import slic

        found = slic(image.double().numpy(), self.segments, channel_axis=0)
        return torch.from_numpy(found).unique(return_inverse=True)[1]


class Monotonicity(xaibench.Metric):
    """Whether each step helps more than the last, as pixels are restored coldest first.

    It is Spearman's ρ between the step and its gain in log-odds per pixel.
    `details["never_falls"]` says whether the probability rises or stays at every step.
    """

    name = "monotonicity"
    better = "higher"
    bounds = (-1, 1)
    category = "faithfulness"
    needs = ("contrast",)
    steps: int = Field(20, ge=2)
    """Equal shares of the pixels; a step inside a tie moves to the tie's nearer end."""
    fill: Fill = "black"
    """What the image starts as: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        coldness = (-attribution.heat).unique(return_inverse=True)[1]
        order = xaibench.Attribution(coldness[None].float())
        details = Insertion(steps=self.steps, fill=self.fill).score(case, order).details
        curve = torch.tensor(details["curve"], dtype=torch.double)
        log_odds = curve.logit(_LEAST_PROBABILITY) if case.model.task.has_probabilities else curve
        gains = np.diff(log_odds.numpy()) / np.diff(details["fractions"])
        value = correlation(np.arange(len(gains)), gains, ranks=True)
        return xaibench.Score(value, details | {"never_falls": bool((gains >= 0).all())})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return self.steps + 1
