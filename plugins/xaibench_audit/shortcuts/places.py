"""Cues that are known by where they are: a box that the user gives, or where the model looks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

import xaibench
from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.context import DONORS, Context, Finder
from xaibench_audit.shortcuts.cue import Area, Cue, Way
from xaibench_audit.shortcuts.entries import Entry, Place
from xaibench_audit.shortcuts.geometry import bounds, box_around, box_mask, centre_of, place_of
from xaibench_audit.shortcuts.pool import Side
from xaibench_audit.shortcuts.things import judged_by_masks
from xaibench_audit.shortcuts.transplants import less, off_the_fault, transplant

EXPLAINED = 8
"""How many of a class's photos get a map."""
_SPOT = 0.3


class Places(Finder):
    """Whatever is in a box that an entry gives."""

    name = "places"

    def build(self, context: Context, entry: Entry) -> Iterator[Cue]:
        if not isinstance(entry, Place):
            return
        pool = context.pool

        def area(index: int) -> Tensor:
            return off_the_fault(
                context, index, box_mask(pool.in_view(index, entry.box), pool.size)
            )

        def ways(area: Area) -> list[Way]:
            description = f"what is in the box {place_of(torch.tensor(entry.box))}"
            return transplant(context, "place", description, area, surest(context), is_place=True)

        examples = surest(context)(context.target.proposing)
        boxes = {index: pool.in_view(index, entry.box) for index in examples}
        reason = "Look at whether the fault is usually there."
        yield Cue(
            entry,
            "unreviewed",
            reason,
            examples,
            ways(area),
            area,
            boxes,
            lambda o: ways(less(area, o)),
        )


def surest(context: Context) -> Callable[[Side], list[int]]:
    """The half of a side that the model is surest of, as those are likeliest to show a cue."""

    def donors(side: Side) -> list[int]:
        ranked = context.pool.surest(side.own, context.target.label)
        return ranked[: max(DONORS, len(ranked) // 2)]

    return donors


@dataclass(frozen=True)
class Spot:
    """Where the model looks in one photo."""

    index: int
    heat: Tensor

    @property
    def centre(self) -> Tensor:
        return peak(self.heat)


def peak(values: Tensor) -> Tensor:
    return centre_of(bounds(values == values.max()))


def hot_spots(context: Context) -> list[Spot]:
    """Half from the photos that the model is surest of, and half from all."""
    pool, label = context.pool, context.target.label

    output = pool.question.index if pool.question else label
    if pool.question and not label:
        return []  # A map shows only what speaks for yes.

    def find() -> Iterator[Spot]:
        ranked = pool.surest(context.target.proposing.own, label)
        step = max(1, len(ranked) // EXPLAINED)
        for index in list(dict.fromkeys(ranked[: EXPLAINED // 2] + ranked[::step]))[:EXPLAINED]:
            try:
                made = pool.evidence.explain(
                    pool.model_id, context.explainer, pool.image(index), output
                )
            except xaibench.Undefined:
                if not pool.question:
                    raise
                continue  # It has no region or box of the class on this photo.
            if not made.is_flat:
                yield Spot(index, blur(made.heat, 0.05 * min(pool.size)))

    return context.once(hot_spots, lambda: list(find()) if context.explainer else [])


class HotSpots(Finder):
    """The spots that the model looks at, for what no encoder tells from its surroundings."""

    name = "hot-spots"
    order = 30

    def propose(self, context: Context) -> Iterator[Cue]:
        if len(spots := hot_spots(context)) < 3:
            return
        boxes = {
            s.index: box_around(s.centre.clamp(_SPOT / 2, 1 - _SPOT / 2), _SPOT) for s in spots
        }

        def area(index: int) -> Tensor:
            return box_mask(boxes[index], context.pool.size) if index in boxes else context.nothing

        def ways(area: Area) -> list[Way]:
            def donors(side: Side) -> list[int]:
                return [index for index in side.own if index in boxes and area(index).any()]

            return transplant(
                context, "hot spot", "the spots that the model looks at", area, donors
            )

        verdict, reason = judged_by_masks(context, area, list(boxes))
        if verdict == "confirmed":  # A map is too coarse to be sure by.
            verdict, reason = (
                "suspected",
                "They miss the masks. Look for a fault that isn't marked.",
            )
        typical = _most_typical(context, boxes)
        examples = [typical, *(index for index in boxes if index != typical)]
        entry = context.example(typical, boxes[typical])
        yield Cue(
            entry,
            verdict,
            reason,
            examples,
            ways(area),
            area,
            boxes,
            lambda other: ways(less(area, other)),
            is_catch_all=True,
        )


def _most_typical(context: Context, boxes: dict[int, Tensor]) -> int:
    def content(index: int) -> Tensor:
        patches = context.kinds.patches(index)
        return patches[box_mask(boxes[index], (patches.shape[0], patches.shape[1]))].mean(0)

    contents = torch.nn.functional.normalize(torch.stack([*map(content, boxes)]))
    return list(boxes)[int((contents @ contents.T).sum(1).argmax())]
