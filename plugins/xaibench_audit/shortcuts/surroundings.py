"""The background: what is around the subject, outside the masks, or along the border."""

import functools
from collections.abc import Callable, Iterator
from random import Random

from torch import Tensor

from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Area, Change, Cue, Edit, Redraw, Way, unchanged
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.geometry import WHOLE, box_around, box_mask, centre_of
from xaibench_audit.shortcuts.painting import (
    feathered,
    mirrored,
    painted_over,
    with_margin,
    without_margin,
)
from xaibench_audit.shortcuts.partners import Partners, first
from xaibench_audit.shortcuts.places import surest
from xaibench_audit.shortcuts.pool import Side, kept_as_bytes
from xaibench_audit.shortcuts.transplants import less, off_the_fault, transplant

_BORDER = 0.09
_LEAST_DONORS = 3
# The share of a repair's subjects that are cut inside their outline, as its rim shows the old
# background. The others keep the subject's own edge.
_CUT_INSIDE = 0.7


class Surroundings(Finder):
    """Other classes' subjects before this class's backgrounds."""

    name = "surroundings"
    order = 40

    def propose(self, context: Context) -> Iterator[Cue]:
        pool, kinds = context.pool, context.kinds
        inside = box_mask(box_around(centre_of(WHOLE), 1 - 2 * _BORDER), pool.size)

        def border(index: int) -> Tensor:
            return off_the_fault(context, index, ~inside)

        def subject(index: int) -> Tensor:
            return ~off_the_fault(context, index, ~kinds.subject(index))

        def fault(index: int) -> Tensor:
            return ~off_the_fault(context, index, ~context.nothing)

        def ways(other: Area) -> list[Way]:
            around = ("background", "the surroundings of the subject", subject, kinds.has_subject)
            unmarked = (
                "background",
                "the background, outside the masks",
                fault,
                _is_marked(context),
            )
            along = ("border", "the border", less(border, other), surest(context))
            return [
                *_swapping(context, *around, other),
                *_swapping(context, *unmarked, other),
                *transplant(context, *along, is_place=True),
            ]

        yield Cue(
            "background",
            "suspected",
            "Look at whether the class has its own setting, framing or kind of part.",
            surest(context)(context.target.proposing),
            ways(lambda index: context.nothing),
            lambda index: ~subject(index),
            excluding=ways,
            is_catch_all=True,
        )

    def build(self, context: Context, entry: Entry) -> Iterator[Cue]:
        if entry == "background":
            yield from self.propose(context)


def _is_marked(context: Context) -> Callable[[int], bool]:
    return lambda index: context.pool.fault(index) is not None


def _swapping(
    context: Context,
    name: str,
    description: str,
    subject: Area,
    has_subject: Callable[[int], bool],
    other: Area,
) -> list[Way]:
    """The control swaps the background too, for one of a class that the photo is closer to."""
    pool, target = context.pool, context.target

    def usable(indices: list[int]) -> list[int]:
        known = sorted(pool.unrelated(indices), key=lambda i: not context.kinds.is_known(i))
        found = first(context.donors, known[: 2 * context.donors], has_subject)
        return found if len(found) >= _LEAST_DONORS else []

    @functools.cache
    def peers_of(owner: int) -> Partners:
        def peers(side: Side) -> list[int]:
            return usable([index for index in side.others if pool.owners[index] == owner])

        return Partners(context, peers)

    donor_of = Partners(context, lambda side: usable(side.own))
    stranger_of = Partners(context, lambda side: usable(side.others))
    if not (donor_of and stranger_of):
        return []

    def without(hole: Area) -> Edit:
        return kept_as_bytes(lambda i: painted_over(pool.image(i), with_margin(hole(i))))

    plain = context.shared((_swapping, description), lambda: without(subject))
    without_other = without(lambda index: subject(index) | other(index))

    def background(donor: int) -> Tensor:
        has_other = pool.owners[donor] == target.label and other(donor).any()
        return without_other(donor) if has_other else plain(donor)

    def before(source_of: Callable[[int], int]) -> Edit:
        return lambda i: background(source_of(i)).lerp(pool.image(i), feathered(subject(i)))

    def peer_of(index: int) -> int:
        return (peers_of(pool.owners[index]) or stranger_of)(index)

    def drawn(image: Tensor, index: int, has_cue: bool, random: Random) -> Tensor:
        donor = random.choice((donor_of if has_cue else stranger_of).all_of(index))
        kept = without_margin(subject(index)) if random.random() < _CUT_INSIDE else subject(index)
        kept = ~off_the_fault(context, index, ~kept)
        return mirrored(random, background(donor))[0].lerp(image, feathered(kept))

    adding = Change(before(donor_of), before(peer_of), target.others, has_subject, donor_of)
    removing = Change(before(stranger_of), before(donor_of), target.own, has_subject)
    return [Way(name, description, adding, removing, redraw=Redraw(unchanged, drawn))]
