"""Deletion and insertion, and the gap between them."""

from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt

import xaibench
from xaibench.image import Fill


class Curve(xaibench.Metric):
    """Whole pixels change in heat order."""

    category = "faithfulness"
    needs = ("contrast",)
    restores: ClassVar[bool]
    hottest_first: ClassVar[bool] = True
    steps: PositiveInt = 50
    """Equal shares of the pixels; a step inside a tie moves to the tie's nearer end."""
    fill: Fill = "black"
    """What a removed pixel becomes: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""
    ties: Literal["together", "by-position"] = "together"
    """Tied pixels change together, so that no order wins; or a later pixel counts as hotter, as
    when the map is sorted."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        heat = attribution.heat
        if self.ties == "by-position":
            heat = heat.flatten().argsort(stable=True).argsort().view(heat.shape)
        order = -heat if self.hottest_first else heat
        _, level, sizes = order.unique(return_inverse=True, return_counts=True)
        shares = torch.cat([torch.zeros(1), sizes.cumsum(0).double() / sizes.sum()])
        wanted = torch.arange(self.steps + 1).double() / self.steps
        levels = torch.bucketize(wanted, (shares[1:] + shares[:-1]) / 2).unique()

        # Stages are nested, so the pixels that change in the same step form one segment.
        step = torch.bucketize(level, levels, right=True) - 1
        changed = torch.ones(len(levels), len(levels) - 1, dtype=torch.bool).tril(-1)
        cover = case.filled(self.fill)
        inner = case.model.mixtures(case.image, cover, step, changed[1:-1] == self.restores)
        ends = case.shared(
            ("ends", self.fill), lambda: case.model(torch.stack([case.image, cover]))
        )
        first, last = ends.flip(0) if self.restores else ends
        curve = case.target_score(torch.vstack([first, inner, last]))
        details = {"fractions": shares[levels].tolist(), "curve": curve.tolist()}
        return xaibench.Score(torch.trapezoid(curve, shares[levels]), details)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return self.steps + 1


class Deletion(Curve):
    """The area under the class's probability as the hottest pixels are removed first."""

    name = "deletion"
    better = "lower"
    bounds = (0, 1)
    restores = False


class Insertion(Curve):
    """The area under the class's probability as the hottest pixels are restored first."""

    name = "insertion"
    better = "higher"
    bounds = (0, 1)
    restores = True


class DeletionLerf(Curve):
    """The area under the class's probability as the least relevant pixels are removed first."""

    name = "deletion-lerf"
    better = "higher"
    bounds = (0, 1)
    restores = False
    hottest_first = False


class InsertionLerf(Curve):
    """The area under the class's probability as the least relevant pixels are restored first."""

    name = "insertion-lerf"
    better = "lower"
    bounds = (0, 1)
    restores = True
    hottest_first = False


class FaithfulnessGap(xaibench.Metric):
    """Insertion minus deletion: about 0 for a map that ranks pixels at random.

    It reuses the spec's two curves, unless it is given settings of its own.
    """

    name = "faithfulness-gap"
    better = "higher"
    bounds = (-1, 1)
    category = "faithfulness"
    needs = ("contrast",)
    steps: PositiveInt | None = None
    """As for the two curves."""
    fill: Fill | None = None
    """As for the two curves."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        own = self.model_dump(exclude_none=True)
        insertion, deletion = (
            case.score({"use": name, **own} if own else name) for name in ("insertion", "deletion")
        )
        return insertion - deletion
