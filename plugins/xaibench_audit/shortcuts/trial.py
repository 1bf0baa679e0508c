"""Testing cues by intervention: each against its control, on photos that didn't propose it."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import get_args

import torch
from torch import Tensor

from xaibench.stats import holm, mean_interval
from xaibench_audit.shortcuts.cue import Change, Cue, Edit, Nature, same_places
from xaibench_audit.shortcuts.pool import Pool, Target

SCREENING = 20
# How many cues of each family are tested per model. Every test makes the others stricter.
PLACES = {"pattern": 8, "look": 4, "hot spot": 3, "border": 2, "background": 1}
DOUBT = 1.5
"""How much more a cue that may be legitimate has to do before it takes a person's time."""
_LEVEL = 0.05
_REMOVALS = 40


@dataclass(frozen=True)
class Flips:
    """Which photos changed their prediction under an edit, and which under its control."""

    photos: list[int]
    edited: Tensor
    control: Tensor
    donors: list[int] | None = None
    """Where given, the photos with one donor count as a single draw."""

    @property
    def counts(self) -> tuple[int, int]:
        """The photos that only the edit flips, and that only the control does."""
        return int((self.edited & ~self.control).sum()), int((self.control & ~self.edited).sum())

    @property
    def effect(self) -> float:
        return (self.counts[0] - self.counts[1]) / max(1, len(self.photos))

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's 95% interval for paired shares, or the donors' if that is wider."""
        count = len(self.photos) + 2
        more, fewer = ((flips + 1) / count for flips in self.counts)
        half_width = 1.96 * math.sqrt((more + fewer - (more - fewer) ** 2) / count)
        ends = [more - fewer - half_width, more - fewer + half_width]
        if self.donors and len(set(self.donors)) > 1:
            ends += mean_interval(self._differences, self.donors)
        return max(-1.0, min(ends)), min(1.0, max(ends))

    @property
    def p(self) -> float:
        """McNemar's exact test, or a t-test over the donors if that is weaker; one-sided."""
        from scipy.stats import t

        more, total = self.counts[0], sum(self.counts)
        exact = sum(math.comb(total, k) for k in range(more, total + 1)) / 2**total
        if self.donors is None:
            return exact
        if (freedom := len(set(self.donors)) - 1) < 1:
            return 1.0
        high = mean_interval(self._differences, self.donors)[1]
        error = (high - self.effect) / t.ppf(0.975, freedom)
        return max(exact, float(t.sf(self.effect / (error + 1e-9), freedom)))

    @property
    def _differences(self) -> list[int]:
        return (self.edited.int() - self.control.int()).tolist()


@dataclass(frozen=True)
class Screened:
    cue: Cue
    way: int
    """The way of adding it that did most."""
    promise: float


@dataclass(frozen=True)
class Result:
    cue: Cue
    way: int
    added: Flips
    removed: Flips | None
    p: float = 1
    """Corrected for the number of tests."""
    verdict: str = "cleared"
    why: str = ""
    """What decided the verdict, where the cue's own reason doesn't say it."""


def _margins(pool: Pool, edit: Edit, photos: list[int], label: int) -> Tensor:
    def batch(rows: slice) -> Tensor:
        return torch.stack([edit(index) for index in photos[rows]]).clamp(0, 1)

    return pool.margins(pool.model.predict(len(photos), batch), label)


def _called(pool: Pool, photos: list[int], label: int, as_class: bool) -> list[int]:
    leads = pool.margins(pool.logits[photos], label).tolist()
    chosen = [
        i for i, lead in zip(photos, leads, strict=True) if (lead > 0 if as_class else lead <= 0)
    ]
    return pool.unrelated(chosen)


def screen(pool: Pool, target: Target, cue: Cue) -> Screened:
    """A quick try on proposing photos. Near misses count in part, as the photos are few."""
    photos = _called(pool, target.proposing.others, cue.label, False)[:SCREENING]
    if not photos:
        return Screened(cue, 0, 1)
    softness = 0.2 * pool.margins(pool.logits[photos], cue.label).abs().median() + 1e-9

    def share(edit: Edit) -> float:
        return float((_margins(pool, edit, photos, cue.label) / softness).sigmoid().mean())

    promises = []
    for change in cue.adding:
        flipped = share(change.edit)
        promises.append(flipped - share(change.control) if flipped > 0.08 else flipped / 2)
    return Screened(cue, promises.index(max(promises)), max(promises))


def shortlist(screened: list[Screened]) -> list[Screened]:
    """Patterns that recur are tested however little they did, so that they can be cleared."""
    taken: Counter[str] = Counter()
    chosen: list[Screened] = []
    order = {"foreign": 0, "unclear": 1, "subject": 2}
    for one in sorted(screened, key=lambda one: (order[one.cue.nature], -one.promise)):
        family = one.cue.family
        worth_it = family == "pattern" or one.promise > 0.06
        repeats = family == "pattern" and any(
            (other.cue.family, other.cue.label) == (family, one.cue.label)
            and same_places(other.cue.boxes, one.cue.boxes)
            for other in chosen
        )
        if worth_it and not repeats and taken[family] < PLACES[family]:
            taken[family] += 1
            chosen.append(one)
    return chosen


def try_out(pool: Pool, screened: Screened, count: int) -> Result:
    cue, way = screened.cue, screened.way

    def flips(change: Change, removing: bool, most: int) -> Flips:
        photos = _called(pool, change.photos, cue.label, removing)[:most]
        leads = (_margins(pool, edit, photos, cue.label) for edit in (change.edit, change.control))
        edited, control = (lead <= 0 if removing else lead > 0 for lead in leads)
        return Flips(
            photos, edited, control, [*map(change.donor, photos)] if change.donor else None
        )

    removed = flips(cue.removing[way], True, _REMOVALS) if cue.removing else None
    return Result(
        cue,
        way,
        flips(cue.adding[way], False, count),
        removed if removed and removed.photos else None,
    )


def judge(results: list[Result], least: float) -> list[Result]:
    """With verdicts, the gravest and largest first, and without those that repeat a finding.

    Cues that could be confirmed are corrected among themselves, as are those that could be
    suspected.
    """
    judged = []
    for nature in get_args(Nature):
        alike = [result for result in results if result.cue.nature == nature]
        corrected = zip(alike, holm([*map(_p, alike)]).tolist(), strict=True)
        judged += [_judged(replace(result, p=p), least) for result, p in corrected]
    order = ["confirmed", "suspected", "cleared"]
    kept: list[Result] = []
    for result in sorted(judged, key=lambda r: (order.index(r.verdict), -r.added.effect)):
        if not any(k.verdict != "cleared" and _repeats(result.cue, k.cue) for k in kept):
            kept.append(result)
    return kept


def _repeats(cue: Cue, found: Cue) -> bool:
    """Regions are loose, so a second one for a class is likely to hold the same thing."""
    is_local = "look" not in (cue.family, found.family)
    return cue.label == found.label and is_local and cue.nature != "foreign"


def _removal_counts(result: Result) -> bool:
    """Taking out the fault also flips predictions, so that proves something only for a mark."""
    return result.removed is not None and result.cue.nature == "foreign"


def _p(result: Result) -> float:
    if result.removed and _removal_counts(result):
        return min(1, result.added.p / 0.8, result.removed.p / 0.2)
    return result.added.p


def _judged(result: Result, least: float) -> Result:
    nature, added = result.cue.nature, result.added
    removal = result.removed.effect if result.removed and _removal_counts(result) else 0
    needed = least * (1 if nature == "foreign" else DOUBT)
    is_large = max(added.effect, removal) >= needed - 1e-9
    if nature == "subject":
        return result
    if is_large and result.p <= _LEVEL:
        return replace(result, verdict="confirmed" if nature == "foreign" else "suspected")
    if is_large and nature == "foreign" and _p(result) < 4 * _LEVEL:
        why = "The photos are too few to rule out chance."
        return replace(result, verdict="suspected", why=why)
    kind = "a mark" if nature == "foreign" else "something that may be legitimate"
    why = "That could be chance" if is_large else f"That is under the {needed:.0%} asked of {kind}"
    return replace(result, why=f"{why}; an effect over {added.interval[1]:.0%} is unlikely.")
