"""Moving a part of a photo to another, which is how every cue with an area is tested."""

import functools
from collections.abc import Callable
from random import Random

from torch import Tensor

from xaibench_audit.shortcuts.context import Context
from xaibench_audit.shortcuts.cue import Area, Change, Edit, Redraw, Way, unchanged
from xaibench_audit.shortcuts.painting import feathered, mirrored, painted_over, with_margin
from xaibench_audit.shortcuts.partners import Candidates, Partners
from xaibench_audit.shortcuts.pool import kept_as_bytes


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
    donors: Candidates,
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
    donor_of = Partners(context, donors, misfit)
    stranger_of = Partners(context, lambda side: side.others, misfit)
    if not (donor_of and stranger_of):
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
        opposite = (hole.flip(axes) & ~hole for axes in ((0, 1), (0,), (1,)))
        hole = max(opposite, key=lambda one: int(one.sum()))
        return painted_over(pool.image(index), off_the_fault(context, index, hole))

    adding = Change(
        pasting(donor_of, donor_of), pasting(stranger_of, donor_of), target.others, donor=donor_of
    )
    if is_place:
        edits = (pasting(stranger_of, int), pasting(donor_of, int))
        redraw = _refilling(context, area, donor_of, stranger_of)
    else:
        edits, redraw = (erased, erased_elsewhere), _replacing(context, area, donor_of)
    removing = Change(*edits, target.own, lambda index: bool(area(index).any()))
    return [Way(name, description, adding, removing, redraw=redraw)]


def _loosely_or_not(mask: Tensor, random: Random) -> Tensor:
    """A tight cut leaves out a thing's own edge, and a loose one brings its surroundings."""
    return with_margin(mask) if random.random() < 0.5 else mask


def _replacing(context: Context, area: Area, donors: Partners) -> Redraw:
    """Each photo is painted over, with or without a thing there, and may then get a donor's."""
    pool = context.pool

    def hole(index: int) -> Tensor:
        has_it = pool.owners[index] == context.target.label and area(index).any()
        shape = with_margin(area(index if has_it else donors(index)))
        # On every other photo, wide enough for what the outline has missed.
        return off_the_fault(context, index, with_margin(shape) if index % 2 else shape)

    erased = kept_as_bytes(lambda index: painted_over(pool.image(index), hole(index)))

    def levelled(image: Tensor, index: int, random: Random) -> Tensor:
        return image + erased(index) - pool.image(index)

    def drawn(image: Tensor, index: int, has_cue: bool, random: Random) -> Tensor:
        if not has_cue:
            return image
        donor = random.choice(donors.all_of(index))
        thing, mask = mirrored(random, pool.image(donor), _loosely_or_not(area(donor), random))
        return image.lerp(thing, feathered(off_the_fault(context, index, mask)))

    return Redraw(levelled, drawn)


def _refilling(context: Context, area: Area, donors: Partners, strangers: Partners) -> Redraw:
    """Each photo's place is filled from another, of the class or not."""
    pool = context.pool

    def drawn(image: Tensor, index: int, has_cue: bool, random: Random) -> Tensor:
        source = random.choice((donors if has_cue else strangers).all_of(index))
        mask = _loosely_or_not(area(index) | area(source), random)
        mask = off_the_fault(context, source, off_the_fault(context, index, mask))
        return image.lerp(pool.image(source), feathered(mask))

    return Redraw(unchanged, drawn)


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
