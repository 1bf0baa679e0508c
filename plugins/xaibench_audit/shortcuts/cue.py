"""A possible shortcut, and the edits that put it on a photo and take it off."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from torch import Tensor

from xaibench_audit.shortcuts.entries import Entry

Edit = Callable[[int], Tensor]
"""Gives a changed copy of one of the pool's photos."""
Area = Callable[[int], Tensor]
"""Gives the H×W mask of where something is on one of the class's photos."""
Verdict = Literal["confirmed", "suspected", "unreviewed", "accepted", "inconclusive", "cleared"]
RAISED: tuple[Verdict, ...] = ("confirmed", "suspected", "unreviewed")


@dataclass(frozen=True)
class Change:
    """An edit, and one with the same seams that has nothing to do with the cue."""

    edit: Edit
    control: Edit
    photos: list[int]
    """Those that it may be tried on, the ones that didn't propose the cue first."""
    applies: Callable[[int], bool] = lambda index: True
    """Narrows them down, where that is costly to know."""
    donor: Callable[[int], int] | None = None
    """The photo that it copies from, if that differs in more than the cue from one to the next."""


@dataclass(frozen=True)
class Redraw:
    """Gives a photo of any class a cue, or not, so that no trace of the edit tells its class.

    Both steps take the image so far, and the pool's photo that it was made from. With several cues,
    all first steps come before any second, or what was drawn would be levelled by class too.
    """

    levelled: Callable[[Tensor, int, Random], Tensor]
    """Takes away what the cue shows of the photo's class."""
    drawn: Callable[[Tensor, int, bool, Random], Tensor]
    """Draws it with the cue or without, in the same way for all classes."""


def unchanged(image: Tensor, index: int, random: Random) -> Tensor:
    """The first step of a `Redraw` whose second covers the old cue."""
    return image


@dataclass(frozen=True)
class Way:
    """One way to add a cue to other classes' photos, and to take it off the class's own."""

    name: str
    description: str
    adding: Change
    removing: Change | None = None
    parts: dict[str, Edit] = field(default_factory=dict)
    """Edits that add only a part of it."""
    preference: float = 1
    """Below 1, it is chosen only if it does that much more than the other ways."""
    redraw: Redraw | None = None
    """For a repair. Without it, a repair trains on `adding` and `removing`."""
    is_imitation: bool = False
    """Whether the cue is modelled and not copied, so that a network can tell the two apart."""


@dataclass(frozen=True)
class Cue:
    """Something that may draw photos to one class."""

    entry: Entry
    if_large: Verdict
    """The verdict if its effect is large: by what is known of whether it is the fault."""
    reason: str
    """A sentence on why, or on what a person should look at."""
    examples: list[int]
    """Photos of the class that show it, the most typical first."""
    ways: list[Way]
    """A few proposing photos choose one."""
    area: Area | None = None
    """None for something that is everywhere."""
    boxes: dict[int, Tensor] = field(default_factory=dict)
    """For something small, its box on each example."""
    excluding: Callable[[Area], list[Way]] | None = None
    """The ways to test it without something else that lies in its area."""
    is_catch_all: bool = False
    """Whether it is about what is left once the things that were found are taken out."""
