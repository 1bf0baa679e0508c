"""Testing a cue against its control, on more and more photos until its verdict is plain."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from xaibench_audit.shortcuts.cue import Change, Cue, Edit, Verdict, Way
from xaibench_audit.shortcuts.flips import Flips
from xaibench_audit.shortcuts.pool import Pool

ROUND = 36
"""The fewest photos that can clear a cue at a limit of 10%."""
CHOOSING = 12
# A large effect is measured until its interval is at most this share of it wide.
_PRECISION = 0.9
# Each look is another chance of a false verdict, so an early stop takes a wider interval.
_EARLY = 1.35
# Below this share of flips on a first try, a way is worth no control and no second look.
_SOME_PROMISE = 0.08


def is_settled(flips: Flips, limit: float) -> bool:
    """Whether a cue is cleared, or its effect is large and known well enough."""
    low, high = flips.interval
    if not any(flips.edited):
        return high < limit
    least, most = (flips.effect + _EARLY * (end - flips.effect) for end in (low, high))
    return most < limit or (least >= limit and high - low <= _PRECISION * flips.effect)


@dataclass(frozen=True)
class Result:
    """What testing one cue for one class has shown."""

    label: int
    cue: Cue
    way: Way
    verdict: Verdict
    added: Flips
    removed: Flips | None = None
    parts: dict[str, float] = field(default_factory=dict)
    """The share of photos that each part of the cue flips alone."""

    @property
    def is_large(self) -> bool:
        return self.verdict not in ("inconclusive", "cleared")


@dataclass(frozen=True)
class Trial:
    """Tests cues for one class."""

    pool: Pool
    label: int
    limit: float
    most_photos: int

    def test(self, cue: Cue, in_full: bool = False) -> Result:
        way, added = self._best_way(cue.ways, in_full)
        # Taking out the fault also flips predictions, so that counts only for what isn't the fault.
        removal_counts = cue.if_large == "confirmed"
        removed = None
        if way.removing and (removal_counts or added.interval[0] >= self.limit):
            most = self.most_photos if removal_counts else ROUND // 2
            removed = self.flips(way.removing, True, most, in_full)
            removed = removed if removed.photos else None
        counted = [added, removed] if removed and removal_counts else [added]
        verdict: Verdict = "inconclusive"
        if any(flips.interval[0] >= self.limit for flips in counted):
            verdict = cue.if_large
        elif added.interval[1] < self.limit and all(one.effect < self.limit for one in counted):
            verdict = "cleared"
        parts = {}
        if verdict == cue.if_large:
            for name, edit in way.parts.items():
                parts[name] = float((self._margins(edit, added.photos[:ROUND]) > 0).float().mean())
        return Result(self.label, cue, way, verdict, added, removed, parts)

    def ranked(self, ways: list[Way]) -> list[tuple[float, Way]]:
        """By what they do on a first try."""
        promises = [self._promise(way) if len(ways) > 1 else 1 for way in ways]
        return sorted(zip(promises, ways, strict=True), key=lambda pair: -pair[0])

    def _best_way(self, ways: list[Way], in_full: bool) -> tuple[Way, Flips]:
        """The most promising one; or the next, if that shows a large effect and the first not."""
        tested: list[tuple[Way, Flips]] = []
        for promise, way in self.ranked(ways)[:2]:
            if not tested or (tested[0][1].interval[0] < self.limit and promise > _SOME_PROMISE):
                tested.append((way, self.flips(way.adding, False, self.most_photos, in_full)))
        return max(tested, key=lambda pair: pair[1].interval[0])

    def flips(self, change: Change, removing: bool, most: int, in_full: bool = False) -> Flips:
        """Of photos that the model puts in the class if `removing`, and else of the others."""

        def flipped(edit: Edit, photos: list[int]) -> list[bool]:
            return ((self._margins(edit, photos) > 0) != removing).tolist() if photos else []

        waiting = itertools.islice(self._eligible(change, change.photos, removing), most)
        flips = Flips()
        while batch := list(itertools.islice(waiting, ROUND)):
            photos, edited = flips.photos + batch, flips.edited + flipped(change.edit, batch)
            # While the edit flips nothing, its control can't change the verdict.
            untried = photos[len(flips.control) :] if any(flips.edited) else photos
            control = [False] * len(photos)
            if any(edited):
                control = (flips.control if any(flips.edited) else []) + flipped(
                    change.control, untried
                )
            flips = Flips(
                photos, edited, control, [*map(change.donor, photos)] if change.donor else None
            )
            if not in_full and is_settled(flips, self.limit):
                break
        return flips

    def _eligible(self, change: Change, photos: list[int], in_class: bool) -> Iterator[int]:
        leads = self.pool.margins(self.pool.logits[photos], self.label).tolist()
        chosen = [i for i, lead in zip(photos, leads, strict=True) if (lead > 0) == in_class]
        return filter(change.applies, self.pool.unrelated(chosen))

    def _margins(self, edit: Edit, photos: list[int]) -> Tensor:
        def batch(rows: slice) -> Tensor:
            return torch.stack([edit(index) for index in photos[rows]]).clamp(0, 1)

        return self.pool.margins(self.pool.model.predict(len(photos), batch), self.label)

    def _promise(self, way: Way) -> float:
        """On the photos that a test reaches last. Near misses count in part, as they are few."""
        change = way.adding
        photos = list(
            itertools.islice(self._eligible(change, change.photos[::-1], False), CHOOSING)
        )
        if not photos:
            return -1
        leads = self.pool.margins(self.pool.logits[photos], self.label)
        softness = 0.2 * leads.abs().median() + 1e-9

        def share(edit: Edit) -> float:
            return float((self._margins(edit, photos) / softness).sigmoid().mean())

        flipped = share(change.edit)
        return way.preference * (
            flipped - share(change.control) if flipped > _SOME_PROMISE else flipped / 2
        )
