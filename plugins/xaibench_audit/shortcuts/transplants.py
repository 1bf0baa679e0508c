"""Moving a part of a photo to another, which is how every cue with an area is tested."""

import functools
import itertools
from collections.abc import Callable, Iterable

from torch import Tensor

from xaibench_audit.shortcuts.context import Context
from xaibench_audit.shortcuts.cue import Area, Change, Edit, Way
from xaibench_audit.shortcuts.painting import feathered, painted_over, with_margin
from xaibench_audit.shortcuts.pool import Side

_LEAST_TEST_DONORS = 8
_COMPARED = 5


def first(count: int, indices: Iterable[int], keep: Callable[[int], object]) -> list[int]:
    """Lazily, as looking at a photo may mean encoding it."""
    return list(itertools.islice(filter(keep, indices), count))


def picker(
    context: Context,
    candidates: Callable[[Side], list[int]],
    misfit: Callable[[int, int], float] | None = None,
) -> Callable[[int], int] | None:
    """Gives each photo a partner from its own side; None if the proposing side has none.

    With `misfit`, it is the best of a few. A proposing photo never gets one from the test side,
    so a repair learns nothing from that.
    """
    target = context.target
    if not (proposing := candidates(target.proposing)):
        return None

    @functools.cache
    def testing() -> list[int]:
        found = candidates(target.testing)
        return found if len(found) >= _LEAST_TEST_DONORS else found + proposing

    def partner(index: int) -> int:
        side = target.side_of(index)
        choice = testing() if side is target.testing else proposing
        choice = [other for other in choice if other != index] or choice
        start = (side.own + side.others).index(index)
        nearby = [choice[(start + step) % len(choice)] for step in range(_COMPARED)]
        return min(nearby, key=lambda other: misfit(index, other)) if misfit else nearby[0]

    return partner


def off_the_fault(context: Context, index: int, mask: Tensor) -> Tensor:
    fault = context.pool.fault(index)
    return mask if fault is None else mask & ~with_margin(fault)


def less(area: Area, other: Area) -> Area:
    return functools.cache(lambda index: area(index) & ~with_margin(other(index)))


def transplant(
    context: Context,
    name: str,
    description: str,
    area: Area,
    donors: Callable[[Side], list[int]],
    is_place: bool = False,
) -> list[Way]:
    """A donor's area goes to the same place on another photo, but never over a marked fault.

    The control fills that shape from a photo of another class. A thing is removed by painting it
    over, and a place by filling it from a photo of another class.
    """
    pool, target = context.pool, context.target

    def seam(index: int, other: int) -> float:
        """How far their light differs just outside the area, which leaves the cue out of it."""
        rim = with_margin(area(index)) & ~area(index)
        return float(
            (pool.image(index) - pool.image(other))[:, rim].mean(1).abs().sum().nan_to_num()
        )

    misfit = functools.cache(seam) if is_place else None
    donor_of = picker(context, donors, misfit)
    stranger_of = picker(context, lambda side: side.others, misfit)
    if donor_of is None or stranger_of is None:
        return []

    def pasting(source_of: Callable[[int], int], shape_of: Callable[[int], int]) -> Edit:
        def edit(index: int) -> Tensor:
            source = source_of(index)
            mask = off_the_fault(context, index, area(shape_of(index)))
            if pool.owners[source] != target.label:
                mask = off_the_fault(context, source, mask)
            return pool.image(index).lerp(pool.image(source), feathered(mask))

        return edit

    def erased(index: int) -> Tensor:
        return painted_over(pool.image(index), with_margin(area(index)))

    def erased_elsewhere(index: int) -> Tensor:
        hole = with_margin(area(index))
        mirrored = (hole.flip(axes) & ~hole for axes in ((0, 1), (0,), (1,)))
        hole = max(mirrored, key=lambda one: int(one.sum()))
        return painted_over(pool.image(index), off_the_fault(context, index, hole))

    adding = Change(
        pasting(donor_of, donor_of), pasting(stranger_of, donor_of), target.others, donor=donor_of
    )
    edits = (
        (pasting(stranger_of, int), pasting(donor_of, int))
        if is_place
        else (erased, erased_elsewhere)
    )
    removing = Change(*edits, target.own, lambda index: bool(area(index).any()))
    return [Way(name, description, adding, removing)]


def against_masks(context: Context, area: Area, carriers: list[int]) -> str | None:
    """Whether something is "on" the photos' faults or "off" them, where the masks can tell."""
    faults = {i: fault for i in carriers if (fault := context.pool.fault(i)) is not None}
    if len(faults) < 3:
        return None
    touching = [(area(index) & with_margin(fault)).any() for index, fault in faults.items()]
    if sum(map(bool, touching)) < 0.3 * len(faults):
        return "off"
    # An outline is a patch wide at least, however thin the fault.
    near = [with_margin(with_margin(fault))[area(i)].float().mean() for i, fault in faults.items()]
    return "on" if sum(bool(share > 0.3) for share in near) > len(faults) / 2 else None
