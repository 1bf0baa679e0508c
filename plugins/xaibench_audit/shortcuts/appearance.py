"""Cues that are everywhere in a photo: a class's whole look, and single looks."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor

from xaibench.keys import seed_from
from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Change, Cue, Edit, Way
from xaibench_audit.shortcuts.entries import Entry, LookName, LookOf
from xaibench_audit.shortcuts.looks import Looks
from xaibench_audit.shortcuts.places import surest
from xaibench_audit.shortcuts.source import PARTS, Transfer, random_transfer, transfer
from xaibench_audit.shortcuts.transplants import picker

_MEASURED, _LEAST_MEASURED = 40, 8
# The looks that, if accepted, take a part out of the whole look.
_WITHIN = {
    "tone": {"brightness", "contrast", "saturation", "colour"},
    "spectrum": {"blur", "sharpness", "noise"},
}
# A single look says more, so the whole one has to do clearly more to be named in its place.
_PREFERENCE = 0.85
# The measured look is off, as the fault has a look of its own; so training covers a range.
# A framing is measured too small rather than too large.
_WEAKEST = torch.tensor([0.8, 0.5, 0.5])
_REASON = "Look at whether that comes from the fault, or from the camera, the light or the source."


class Appearance(Finder):
    """The look of a class's photos, as another camera or source gives them."""

    name = "appearance"
    order = 60

    def propose(self, context: Context) -> Iterator[Cue]:
        accepted = {entry for entry in context.accepted if isinstance(entry, str)}
        parts = [part for part in PARTS if not accepted & _WITHIN.get(part, set())]
        singles = _looks(context).ways(context.target)
        ways = [
            _whole(context, parts),
            *(singles[name] for name in singles if name not in accepted),
        ]
        examples = surest(context)(context.target.proposing)
        yield Cue(LookOf(look_of=context.label), "suspected", _REASON, examples, ways)

    def build(self, context: Context, entry: Entry) -> Iterator[Cue]:
        if entry == LookOf(look_of=context.label):
            yield from self.propose(context)
        elif isinstance(entry, str) and entry in get_args(LookName):
            ways = list(_looks(context).ways(context.target, entry).values())
            yield Cue(entry, "suspected", _REASON, surest(context)(context.target.proposing), ways)


def _looks(context: Context) -> Looks:
    return context.shared(Looks, lambda: Looks(context.pool))


def _whole(context: Context, parts: Sequence[str]) -> Way:
    """The control matches two halves of one class, and so has the same errors of measurement."""
    pool, target = context.pool, context.target
    side = target.proposing

    def photos_of(owner: int) -> list[int]:
        same = [index for index in side.own + side.others if pool.owners[index] == owner]
        # A class with few photos takes the look of all the others.
        is_enough = len(same) >= _LEAST_MEASURED or owner == target.label
        return (same if is_enough else side.others)[:_MEASURED]

    @functools.cache
    def between(source: int, wanted: int, is_trained_on: bool) -> Transfer:
        photos = [photos_of(source), photos_of(wanted)]
        if source == wanted:
            photos = [photos[0][::2], photos[0][1::2]]
        key = (Transfer, is_trained_on, *map(tuple, photos))
        own, other = photos
        return context.shared(
            key, lambda: transfer(pool.image(own), pool.image(other), is_trained_on)
        )

    donor_of, stranger_of = (
        picker(context, pick) for pick in (lambda s: s.own, lambda s: s.others)
    )
    assert donor_of is not None
    assert stranger_of is not None

    def to_look_of(partner_of: Callable[[int], int], parts: Sequence[str]) -> Edit:
        def edit(index: int) -> Tensor:
            partner = partner_of(index)
            is_trained_on = context.for_training and target.side_of(index) is side
            change = between(pool.owners[index], pool.owners[partner], is_trained_on).only(parts)
            if is_trained_on:
                random = torch.Generator().manual_seed(
                    seed_from(pool.names[index], pool.names[partner])
                )
                change = change.scaled(_WEAKEST + torch.rand(3, generator=random))
            return change(pool.image([index]), pool.image([partner]))[0]

        return edit

    control = to_look_of(int, parts)
    way = Way(
        "whole look",
        "the whole look of its photos",
        Change(to_look_of(donor_of, parts), control, target.others),
        Change(to_look_of(stranger_of, parts), control, target.own),
    )
    singly = {part: to_look_of(donor_of, [part]) for part in parts}

    def vary(image: Tensor) -> Tensor:
        return random_transfer(pool.size).only(parts)(image[None])[0]

    return replace(way, parts=singly, preference=_PREFERENCE, vary=vary)
