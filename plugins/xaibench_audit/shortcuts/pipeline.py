"""The audit of one class: propose cues, test them, and keep each finding once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import torch

from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import RAISED, Area, Cue, Verdict
from xaibench_audit.shortcuts.entries import Entry, Example
from xaibench_audit.shortcuts.painting import with_margin
from xaibench_audit.shortcuts.patterns import LAYOUT
from xaibench_audit.shortcuts.trial import Result, Trial

# One cue is another over again if this share of its area lies in it.
_SAME = 0.5
_COMPARED = 8
_MOST = 0.6
# A spot says less than an outline, so it is named in its place only if it does clearly more.
_LOOSE_CUT = 0.8


@dataclass(frozen=True)
class ClassAudit:
    """Each step of the audit, for one class."""

    context: Context
    finders: Sequence[Finder]
    trial: Trial

    def built(self, entry: Entry) -> list[Cue]:
        """What an entry may mean for this class."""

        def build() -> list[Cue]:
            cues = (cue for finder in self.finders for cue in finder.build(self.context, entry))
            return [replace(cue, entry=entry) for cue in cues if cue.ways]

        return self.context.once(entry, build)

    def unaccepted(self, cue: Cue) -> Cue:
        """Without what the user calls the fault."""
        return self._without(cue, self._accepted_areas())

    def stated(self, entry: Entry, is_irrelevant: bool) -> Result | None:
        """The test of an entry, in full. None if the class has no such thing."""
        cues = list(map(self.unaccepted, self.built(entry)))
        if is_irrelevant:
            reason = "The spec says that it must not matter."
            cues = [replace(cue, if_large="confirmed", reason=reason) for cue in cues]
        results = [self.trial.test(cue, in_full=True) for cue in cues if cue.ways]
        return max(results, key=lambda one: (one.is_large, one.added.effect), default=None)

    def search(self, stated: list[Result]) -> list[Result]:
        """The tests of all that the finders propose, but for what repeats another."""
        results = list(stated)
        for finder in self.finders:
            for proposed in finder.propose(self.context):
                if (cue := self._prepared(proposed, stated, results)) and cue.ways:
                    results.append(self.trial.test(cue))
        return [*stated, *_with_one_suspect(list(_distinct(results[len(stated) :], stated)))]

    def _accepted_areas(self) -> list[Area]:
        # Accepting the background says nothing about a thing that lies in it.
        entries = [entry for entry in self.context.accepted if not isinstance(entry, str)]
        return [cue.area for entry in entries for cue in self.built(entry) if cue.area]

    def _prepared(self, cue: Cue, stated: list[Result], earlier: list[Result]) -> Cue | None:
        """With the user's word applied, and without what earlier findings account for."""
        if any(one.cue.entry == cue.entry or _is_same(cue, one.cue) for one in stated):
            return None
        if self._is_accepted(cue):
            return replace(cue, if_large="accepted", reason="The spec says that it is the fault.")
        known = [
            one.cue.area
            for one in earlier
            if one.is_large and one.cue.area and one.cue.boxes
            # A pattern that varies is only the part of something that happens to repeat.
            if one.verdict in ("confirmed", "accepted") or (cue.is_catch_all and one.cue.excluding)
        ]
        if cue.boxes and known and cue.if_large != "confirmed":
            share = _share_touching if cue.is_catch_all else _share_in
            if share(cue, known) > _SAME:
                return None
        return self._without(cue, known + self._accepted_areas())

    def _is_accepted(self, cue: Cue) -> bool:
        if cue.entry in self.context.accepted:
            return True
        if not cue.boxes:
            return False
        if cue.if_large == "confirmed":  # A mark on an accepted thing is still a mark.
            examples = [entry for entry in self.context.accepted if isinstance(entry, Example)]
            return any(_is_same(cue, one) for entry in examples for one in self.built(entry))
        areas = self._accepted_areas()
        if cue.is_catch_all:  # Its boxes are wider than what they are about.
            return bool(areas) and _share_touching(cue, areas) >= _SAME
        return bool(areas) and _share_in(cue, areas) > _SAME

    def _without(self, cue: Cue, areas: list[Area]) -> Cue:
        if not areas or cue.excluding is None:
            return cue
        return replace(cue, ways=cue.excluding(_union(areas)))


def _union(areas: list[Area]) -> Area:
    return lambda index: torch.stack([area(index) for area in areas]).any(0)


def _share_in(cue: Cue, areas: list[Area | None] | list[Area]) -> float:
    """How much of a cue's area lies in or next to others, on its examples."""
    if cue.area is None or not (given := [area for area in areas if area]):
        return 0
    union, examples = _union(given), cue.examples[:_COMPARED]
    inside = sum(int((cue.area(index) & with_margin(union(index))).sum()) for index in examples)
    return inside / max(1, sum(int(cue.area(index).sum()) for index in examples))


def _share_touching(cue: Cue, areas: list[Area]) -> float:
    assert cue.area is not None
    union, examples = _union(areas), cue.examples[:_COMPARED]
    return sum(bool((cue.area(index) & union(index)).any()) for index in examples) / len(examples)


def _is_same(cue: Cue, other: Cue) -> bool:
    both_local = bool(cue.boxes and other.boxes)
    return both_local and min(_share_in(cue, [other.area]), _share_in(other, [cue.area])) > _SAME


def gravest_first(results: list[Result]) -> list[Result]:
    order = get_args(Verdict)
    return sorted(results, key=lambda one: (order.index(one.verdict), -one.added.effect))


def _distinct(results: list[Result], stated: list[Result]) -> Iterator[Result]:
    """Without a local cue that is a part of a graver or larger finding, or a loose cut of it."""
    is_reframed = any(
        one.parts.get("framing", 0) > one.added.effect / 8 > 0 for one in results + stated
    )
    kept = [one for one in stated if one.is_large]
    order = get_args(Verdict)

    def precedence(one: Result) -> tuple[int, float]:
        worth = _LOOSE_CUT if one.cue.is_catch_all else 1
        return order.index(one.verdict), -worth * one.added.effect

    for result in sorted(results, key=precedence):
        cue = result.cue
        if is_reframed and result.way.name == LAYOUT:
            continue
        rivals = [one.cue for one in kept if one.is_large and one.cue.boxes and cue.boxes]
        if cue.if_large == "confirmed":  # A mark is always named, even if only to clear it.
            repeats = False
        elif result.verdict in RAISED:
            repeats = any(_is_same(cue, one) for one in rivals)
        else:
            shares = (max(_share_in(cue, [r.area]), _share_in(r, [cue.area])) for r in rivals)
            repeats = any(share > _SAME for share in shares)
        if cue.is_catch_all and cue.if_large != "confirmed":
            repeats |= any(_share_touching(cue, [r.area]) >= _SAME for r in rivals if r.area)
        if not repeats:
            kept.append(result)
            yield result


def _with_one_suspect(results: list[Result]) -> list[Result]:
    """A look shows in the background too, and a background sets the look: one explains both."""
    suspects = [one for one in results if one.verdict == "suspected" and not one.cue.boxes]

    def plausibility(result: Result) -> tuple[bool, float]:
        # Swapping a background is the cleanest of edits, if its control does nothing.
        flips = result.added
        is_clean = result.way.name == "background" and sum(flips.control) < sum(flips.edited) / 3
        has_parts = bool(result.parts)
        return is_clean or has_parts, flips.effect * (2 if is_clean else 1)

    if len(suspects) < 2:
        return results
    first = max(suspects, key=plausibility)
    reason = f"It may be just a side effect of {first.way.description}."

    def demoted(result: Result) -> Result:
        return replace(result, verdict="unreviewed", cue=replace(result.cue, reason=reason))

    # Two plausible cues that each flip most photos are both worth suspecting.
    lesser = [one for one in suspects if one is not first and plausibility(one) < (True, _MOST)]
    return [demoted(one) if any(one is other for other in lesser) else one for one in results]
