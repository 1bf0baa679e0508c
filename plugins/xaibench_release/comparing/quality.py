"""How the measures of a model's own task changed, and whether chance can explain that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xaibench.contracts import Run
from xaibench.stats import holm
from xaibench_release.comparing.pair import LEVEL, Pair, Statement, clearly_exceeds

# Another device or batch size moves a figure by less than this share, and often one way.
_ROUNDING = 1e-4

Figure = dict[str, Any]
"""A measure as a run stores it. With `resamples`, it can be paired with another run's."""


@dataclass(frozen=True)
class Change:
    """One measure in both runs."""

    old: Figure
    new: Figure
    higher_is_better: bool

    @property
    def rise(self) -> float:
        old, new = self.old["value"], self.new["value"]
        return 0 if math.isclose(old, new, rel_tol=_ROUNDING) else float(new - old)

    @property
    def least_p(self) -> float:
        """That of a loss in every group of photos, by the sign test."""
        return float(2.0 ** (1 - max(self.old["groups"], self.new["groups"])))

    @property
    def is_paired(self) -> bool:
        return bool(self.old.get("resamples") and self.new.get("resamples"))

    @property
    def p(self) -> float:
        """Student's two-sided test, with the rise's standard error from the paired resamples."""
        from scipy.special import stdtr

        rises = np.array(self.new["resamples"], float) - np.array(self.old["resamples"], float)
        rises, groups = rises[np.isfinite(rises)], max(self.old["groups"], self.new["groups"])
        if not self.rise or groups < 2:
            return 1.0
        error = rises.std() * math.sqrt(groups / (groups - 1))
        p = 2 * stdtr(groups - 1, -abs(self.rise) / error) if error else 0
        return max(float(p), self.least_p)


def statements(pair: Pair) -> Iterator[Statement]:
    """Each overall measure, and a class's where it clearly changed. Not for a classifier."""
    model = pair.b.index["models"][pair.new]
    if model.get("task", "classification") == "classification":
        return
    better, (before, after) = model.get("measures", {}), (_figures(*side) for side in pair.sides)
    changes = [
        Change(before[name, label], new, better[name] == "higher")
        for (name, label), new in after.items()
        if (name, label) in before and better.get(name, "neither") != "neither"
    ]
    for is_overall in (True, False):
        family = [one for one in changes if (one.new["label"] is None) == is_overall]
        adjusted = holm([one.p if one.is_paired else 1 for one in family])
        for change, p in zip(family, adjusted, strict=True):
            is_clear = p < LEVEL if change.is_paired else _intervals_part(change)
            if is_overall or (is_clear and change.rise):
                yield _statement(change, bool(is_clear), p)


def _figures(run: Run, model: str) -> dict[tuple[str, str | None], Figure]:
    """Those that have a value, by name and class."""
    rows = (row for row in run.index["quality"] if row["model"] == model)
    return {(row["name"], row["label"]): row for row in rows if np.isfinite(_estimate(row)[1])}


def _estimate(figure: Figure) -> np.ndarray:
    return np.array([figure["low"], figure["value"], figure["high"]], float)


def _has_intervals(change: Change) -> bool:
    return bool(np.isfinite([_estimate(change.old), _estimate(change.new)]).all())


def _intervals_part(change: Change) -> bool:
    """For a task that stores no resamples."""
    old, new = _estimate(change.old).tolist(), _estimate(change.new).tolist()
    return _has_intervals(change) and (clearly_exceeds(old, new) or clearly_exceeds(new, old))


def _statement(change: Change, is_clear: bool, p: float) -> Statement:
    name, label = change.new["name"], change.new["label"]
    subject = name if label is None else f"{name} of {label}"
    if not change.rise:
        return Statement(f"The {subject} stays at {change.new['value']:.4g}.")
    is_worse = is_clear and (change.rise > 0) != change.higher_is_better
    verdict = "which chance can explain"
    if is_clear:
        verdict = f"so B is {'worse' if is_worse else 'better'}"
    elif change.is_paired and change.least_p >= LEVEL:
        verdict = "on too few photos to tell that from chance"
    elif not (change.is_paired or _has_intervals(change)):
        verdict = "with no interval to tell that from chance"
    values = f"from {change.old['value']:.4g} to {change.new['value']:.4g}"
    test = f" (p = {p:.2g})" if change.is_paired else ""
    return Statement(f"The {subject} goes {values}, {verdict}{test}.", is_worse)
