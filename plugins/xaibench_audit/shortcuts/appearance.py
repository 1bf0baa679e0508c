"""Cues that are everywhere in a photo: a class's whole look, and single looks."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import get_args

import torch
from torch import Tensor

from xaibench_audit.shortcuts.context import Context, Finder
from xaibench_audit.shortcuts.cue import Change, Cue, Edit, Redraw, Way
from xaibench_audit.shortcuts.entries import Entry, LookName, LookOf
from xaibench_audit.shortcuts.looks import Looks
from xaibench_audit.shortcuts.partners import Partners
from xaibench_audit.shortcuts.places import surest
from xaibench_audit.shortcuts.source import PARTS, Transfer, random_transfer, transfer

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
    target, look = context.target, _WholeLook(context, parts)
    control = look.edit(int, parts)
    return Way(
        "whole look",
        "the whole look of its photos",
        Change(look.edit(look.donors, parts), control, target.others),
        Change(look.edit(look.strangers, parts), control, target.own),
        parts={part: look.edit(look.donors, [part]) for part in parts},
        preference=_PREFERENCE,
        redraw=Redraw(look.levelled, look.drawn),
        is_imitation=True,
    )


class _WholeLook:
    """Gives photos the look of the audited class, or of the others."""

    def __init__(self, context: Context, parts: Sequence[str]) -> None:
        self._context, self._pool, self._parts = context, context.pool, parts
        self.donors = Partners(context, lambda side: side.own)
        self.strangers = Partners(context, lambda side: side.others)
        self._measured = {owner: self._photos_of(owner) for owner in set(self._pool.owners)}

    def _photos_of(self, owner: int) -> list[int]:
        side = self._context.target.proposing
        same = [index for index in side.own + side.others if self._pool.owners[index] == owner]
        # A class with few photos takes the look of all the others.
        is_enough = len(same) >= _LEAST_MEASURED or owner == self._context.target.label
        return (same if is_enough else side.others)[:_MEASURED]

    def _between(self, source: int, wanted: int, keeps_contrast: bool = False) -> Transfer:
        """From the look of one photo's class to that of another's."""
        pool = self._pool
        own, other = (self._measured[pool.owners[index]] for index in (source, wanted))
        if pool.owners[source] == pool.owners[wanted]:
            own, other = own[::2], own[1::2]
        return self._context.shared(
            (Transfer, keeps_contrast, tuple(own), tuple(other)),
            lambda: transfer(pool.image(own), pool.image(other), keeps_contrast),
        )

    def edit(self, partner_of: Callable[[int], int], parts: Sequence[str]) -> Edit:
        def edit(index: int) -> Tensor:
            change = self._between(index, partner := partner_of(index)).only(parts)
            return change(self._pool.image([index]), self._pool.image([partner]))[0]

        return edit

    def _by_detail(self, donor: int, stranger: int) -> tuple[int, int]:
        """First the photo whose look shows more: the wider view, or else the sharper one."""
        loses_detail = self._between(stranger, donor, True).loses_detail
        return (stranger, donor) if loses_detail else (donor, stranger)

    def _changed(
        self, image: Tensor, source: int, wanted: int, weakest: Tensor | float, random: Random
    ) -> Tensor:
        strengths = weakest + torch.tensor([random.random() for _ in PARTS])
        change = self._between(source, wanted, True).only(self._parts).scaled(strengths)
        return change(image[None], self._pool.image([wanted]))[0]

    def _partners(self, index: int, random: Random) -> list[int]:
        return [random.choice(each.all_of(index)) for each in (self.donors, self.strangers)]

    def levelled(self, image: Tensor, index: int, random: Random) -> Tensor:
        """In the look that shows less, which is the one that can be imitated well."""
        donor, stranger = self._partners(index, random)
        is_own = self._pool.owners[index] == self._context.target.label
        shows_more, shows_less = self._by_detail(*((index, stranger) if is_own else (donor, index)))
        # A photo that has that look already is changed as much, in either direction.
        weakest = -0.5 if shows_less == index else _WEAKEST
        return self._changed(image, shows_more, shows_less, weakest, random)

    def drawn(self, image: Tensor, index: int, has_cue: bool, random: Random) -> Tensor:
        donor, stranger = self._partners(index, random)
        shows_more, shows_less = self._by_detail(donor, stranger)
        if has_cue == (shows_more == donor):
            image = self._changed(image, shows_less, shows_more, _WEAKEST, random)
        # Or else the model can tell a real camera from our imitation of it, and still go by that.
        return random_transfer(self._pool.size, random).only(self._parts)(image[None])[0]
