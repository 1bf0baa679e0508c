"""Which slices a model is weak on, beyond chance and beyond their mix of classes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from xaibench.stats import holm
from xaibench_release.rates import Rate
from xaibench_release.slices.columns import LEAST_PHOTOS, Origin, Slice
from xaibench_release.slices.excess import excess_p
from xaibench_release.slices.outcomes import Outcomes

FALSE_ALARMS: dict[Origin, float] = {"column": 0.01, "property": 0.005, "likeness": 0.01}
"""The chance of any false finding, by kind of slice. With confounders they add up to 3%."""
# A slice that overlaps a weak one must show itself weak without those photos, at this level.
_STILL_WEAK = 0.01
# A slice by brightness or the like that is this far behind is weak, whatever the reason.
_LARGE_GAP = 0.2


@dataclass(frozen=True)
class SliceTest:
    """A slice against the other photos, in one class or in all."""

    slice: Slice
    label: str | None
    outcomes: Outcomes
    """The photos on which it is measured."""

    @cached_property
    def inside(self) -> np.ndarray:
        return self.outcomes.inside(self.slice.images)

    @cached_property
    def in_class(self) -> np.ndarray:
        labels = self.outcomes.rows["label"]
        return (
            np.full(len(labels), True) if self.label is None else np.asarray(labels == self.label)
        )

    @property
    def own(self) -> Rate:
        return Rate.of(self.outcomes.rows[self.inside & self.in_class])

    @cached_property
    def gap(self) -> float:
        """How much more often it is wrong than other photos of the same classes."""
        wrong, labels = self.outcomes.wrong, self.outcomes.labels
        own = self.inside & self.in_class
        others = np.bincount(labels, ~self.inside)[labels[own]]
        their_mistakes = np.bincount(labels, ~self.inside & wrong)[labels[own]]
        gaps = np.where(others > 0, wrong[own] - their_mistakes / np.maximum(others, 1), 0)
        return float(gaps.mean()) if len(gaps) else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Of the gap, from the intervals of its two sides (Newcombe)."""
        own, rest = self.own, Rate.of(self.outcomes.rows[~self.inside & self.in_class])
        below = math.hypot(own.high - own.value, rest.value - rest.low)
        above = math.hypot(own.value - own.low, rest.high - rest.value)
        return self.gap - below, min(1, self.gap + above)

    @cached_property
    def p(self) -> float:
        if not self.in_class.any():
            return 1.0
        outcomes, mistakes = self.outcomes, self.outcomes.wrong & self.in_class
        p = excess_p(mistakes, self.inside, outcomes.labels, outcomes.groups)
        origin = self.slice.origin
        if origin == "column" or (origin == "property" and self.gap >= _LARGE_GAP):
            return p
        # Every model fails on the defects that look most like good parts. So a cluster, or a small
        # gap, must also be wrong more often than other photos that get the same prediction.
        return max(p, excess_p(mistakes, self.inside, outcomes.predicted, outcomes.groups))


def slice_tests(slices: Iterable[Slice], outcomes: Outcomes) -> Iterator[SliceTest]:
    """For all classes together and for each, where there are photos on both sides."""
    labels = outcomes.rows["label"]
    sizes = labels.value_counts()
    for one in slices:
        own = labels[outcomes.inside(one.images)].value_counts()
        others = sizes[own.index] - own
        if own[others > 0].sum() >= LEAST_PHOTOS <= others.sum() and len(own) > 1:
            yield SliceTest(one, None, outcomes)
        for label in own.index[(own >= LEAST_PHOTOS) & (others >= LEAST_PHOTOS)]:
            yield SliceTest(one, label, outcomes)


def weak_among(tests: list[SliceTest], least_gap: float) -> list[SliceTest]:
    """Those that are shown to be weak, each weakness once."""
    found: list[SliceTest] = []
    for origin in get_args(Origin):
        tried = [one for one in tests if one.slice.origin == origin]
        adjusted = holm([one.p if one.gap >= least_gap else 1 for one in tried])
        shown = [one for one, p in zip(tried, adjusted, strict=True) if p <= FALSE_ALARMS[origin]]
        for one in sorted(shown, key=lambda one: one.p):
            if _is_new(one, found):
                found.append(one)
    return found


def _is_new(candidate: SliceTest, found: list[SliceTest]) -> bool:
    if candidate.slice.origin == "column":
        # Two columns that mark the same photos are both named, as either could be the cause.
        found = [one for one in found if one.slice.column == candidate.slice.column]
    outcomes = candidate.outcomes
    explained = np.full(len(outcomes.wrong), False)
    for one in found:
        same = replace(one, outcomes=outcomes)
        explained |= same.inside & same.in_class
    return replace(candidate, outcomes=outcomes.only(~explained)).p <= _STILL_WEAK
