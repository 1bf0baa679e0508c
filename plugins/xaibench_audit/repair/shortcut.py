"""A cue that is to be trained away, with the edits that do it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random

from xaibench_audit.shortcuts.cue import Change, Cue, Edit, Redraw, Way
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pipeline import ClassAudit
from xaibench_audit.shortcuts.pool import Pool, kept_as_bytes

# A way to add a cue is trained on if it does at least this share of what the best one does.
_NEARLY_AS_GOOD = 0.6


@dataclass(frozen=True)
class Shortcut:
    """A cue of one class, with edits that were made from training photos alone."""

    pool: Pool
    label: int
    cue: Cue
    ways: list[Way]
    """The one that does most comes first."""
    is_confirmed: bool
    """If not, the user calls it irrelevant, and it might take over from a confirmed one."""

    @property
    def drawing_order(self) -> tuple[bool, bool]:
        """The order of drawing: backgrounds, then things on them, then the camera's look."""
        return self.cue.area is None, bool(self.cue.boxes)

    @property
    def is_imitated(self) -> bool:
        return any(way.is_imitation for way in self.ways)

    @property
    def varies(self) -> bool:
        """Whether a photo looks different each time that it is redrawn."""
        return any(way.redraw for way in self.ways)

    @cached_property
    def _kept(self) -> Callable[[Edit], Edit]:
        return cache(kept_as_bytes)

    def goes_with(self, index: int) -> bool:
        """Whether a photo is of the class that has the cue."""
        return self.pool.owners[index] == self.label

    def change(self, way: Way, index: int) -> Change | None:
        """The audit's edit that adds the cue to a photo, or removes it."""
        change = way.removing if self.goes_with(index) else way.adding
        return change if change and index in change.photos and change.applies(index) else None

    def can_redraw(self, index: int) -> bool:
        """A photo without a thing just lacks it. One without a subject has no other background."""
        return bool(self.cue.boxes) or any(self.change(way, index) for way in self.ways)

    def redraw(self, index: int, has_cue: bool, random: Random, is_alone: bool) -> Redraw | None:
        """One of the ways to give a photo the cue, or not; None if there is none."""
        ways = [way for way in self.ways if self.change(way, index)]
        if not ways and self.cue.boxes:
            ways = [way for way in self.ways if way.redraw]
        if not is_alone:  # The audit's edits start from the photo, with the other cues on it.
            ways = [way for way in ways if way.redraw] or ways
        if not ways:
            return None
        if (way := random.choice(ways)).redraw:
            return way.redraw
        change = self.change(way, index)
        assert change is not None
        edit = change.control if has_cue == self.goes_with(index) else change.edit
        difference = self._kept(edit)(index) - self.pool.image(index)
        return Redraw(lambda image, *_: image + difference, lambda image, *_: image)


def rebuilt(audit: ClassAudit, entry: Entry, is_confirmed: bool) -> Shortcut | None:
    """None if the training photos don't show it."""
    cues = audit.built(entry)
    # A looser reading of a mark's box may take in the fault too, and flip more for that reason.
    cues = [cue for cue in cues if cue.if_large == "confirmed"] or cues
    ways = [way for cue in cues for way in audit.unaccepted(cue).ways]
    if not ways:
        return None
    (most, best), *others = audit.trial.ranked(ways)
    # A way with parts, such as a whole look, contains the others, so it is trained on in any case.
    good = [way for _, way in others if way.parts]
    good += [way for promise, way in others if promise > _NEARLY_AS_GOOD * most > 0]
    return Shortcut(audit.context.pool, audit.trial.label, cues[0], [best, *good[:1]], is_confirmed)
