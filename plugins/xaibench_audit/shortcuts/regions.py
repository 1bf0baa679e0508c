"""Cues that are a part of the photo: what the model looks at, the borders and the background."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.cue import (
    WHOLE,
    Change,
    Cue,
    Edit,
    Nature,
    bounds,
    box_around,
    centre_of,
    elsewhere,
    filled_in,
    grown,
    place_of,
    placed,
)
from xaibench_audit.shortcuts.pool import Pool, Target

EXPLAINED = 8
_SPOT = 0.3
_SHADES = 8


@dataclass(frozen=True)
class Spot:
    """Where the model looks in one photo."""

    index: int
    centre: Tensor
    oddest: Tensor
    """Nearby, the place whose colour is rarest in the other classes."""


class Palette:
    """How rare each colour is in the photos of other classes."""

    def __init__(self, pool: Pool, others: list[int]) -> None:
        self.pool = pool
        counts = torch.stack(
            [self._shades(i).flatten().bincount(minlength=_SHADES**3) for i in others]
        )
        # Square roots, so that one photo that is full of a colour doesn't make it common.
        self._rarity = -((counts / counts[0].sum()).sqrt().mean(0) + 1e-3).log()

    def _shades(self, index: int) -> Tensor:
        red, green, blue = self.pool.pixels[index].long() * _SHADES // 256
        return (red * _SHADES + green) * _SHADES + blue

    def oddity(self, index: int) -> Tensor:
        """H×W: how much rarer the colours are than those around them."""
        rarity, side = self._rarity[self._shades(index)], min(self.pool.size)
        return blur(rarity, 0.02 * side) - blur(rarity, 0.15 * side)


def hot_spots(pool: Pool, target: Target, palette: Palette, explainer: Any) -> list[Spot]:
    """From the photos that the model is surest of, as those are likeliest to show a cue."""
    ranked, spots = pool.surest(target.proposing.own, target.label), []
    step = max(1, len(ranked) // EXPLAINED)
    for index in list(dict.fromkeys(ranked[: EXPLAINED // 2] + ranked[::step]))[:EXPLAINED]:
        explained = pool.evidence.explain(pool.model_id, explainer, pool.image(index), target.label)
        if not explained.is_flat:
            heat = blur(explained.heat, 0.05 * min(pool.size))
            oddity = palette.oddity(index).where(heat > 0.6 * heat.max(), -torch.inf)
            spots.append(Spot(index, _peak(heat), _peak(oddity)))
    return spots


def seeds(target: Target, palette: Palette, spots: list[Spot]) -> list[tuple[int, Tensor, float]]:
    """Patches that may be part of a mark: at the hot spots, and on the class's oddest colours."""
    oddities = {index: palette.oddity(index) for index in target.proposing.own}
    oddest = sorted(oddities, key=lambda index: -oddities[index].max())[:4]
    return [
        *((spot.index, spot.centre, 0.28) for spot in spots),
        *((spot.index, spot.oddest, size) for spot in spots for size in (0.08, 0.18)),
        *((index, _peak(oddities[index]), size) for index in oddest for size in (0.08, 0.18)),
    ]


def _peak(values: Tensor) -> Tensor:
    return centre_of(bounds(values == values.max()))


def _area(box: Tensor, size: tuple[int, int]) -> Tensor:
    return placed(torch.ones(1, 1), box, size) > 0


def _donor(target: Target, donors: list[int], index: int) -> int:
    """Test photos get their donors from the test side, where there are any."""
    is_test = index in target.testing.others
    same_side = [donor for donor in donors if (donor in target.testing.own) == is_test] or donors
    return same_side[index % len(same_side)]


def _transplant(pool: Pool, target: Target, areas: dict[int, Tensor]) -> Change:
    """An area of a donor goes to the same place. The control is another part of that donor."""
    donor_of = partial(_donor, target, list(areas))

    def pasting(source: Callable[[Tensor], Tensor]) -> Edit:
        def edit(index: int) -> Tensor:
            opacity = blur(areas[donor := donor_of(index)].float(), 0.01 * min(pool.size))
            return pool.image(index).lerp(source(pool.image(donor)), opacity)

        return edit

    return Change(pasting(torch.clone), pasting(elsewhere), target.testing.others, donor_of)


def _misses_fault(pool: Pool, index: int, area: Tensor) -> bool:
    fault = pool.fault(index)
    return fault is None or not (fault & area).any()


def spot_cues(pool: Pool, target: Target, spots: list[Spot]) -> Iterator[Cue]:
    if len(spots) < 3:
        return
    boxes = {s.index: box_around(s.centre.clamp(_SPOT / 2, 1 - _SPOT / 2), _SPOT) for s in spots}
    areas = {index: _area(box, pool.size) for index, box in boxes.items()}
    has_masks = sum(pool.fault(index) is not None for index in areas) >= 3
    # Where some spots are on the fault, the others are tested alone.
    stray = {index: area for index, area in areas.items() if _misses_fault(pool, index, area)}
    centres = torch.stack([spot.centre for spot in spots])
    near = (centres[:, None] - centres).abs().amax(2) < 0.13
    crowd = near[best := int(near.sum(1).argmax())]
    nature: Nature = "subject"
    where, reason = "", "They move about, as a fault does. Masks would show whether they are it."
    if has_masks and len(stray) < len(areas) / 2:
        reason = "They lie on the masks, so they are the fault."
    elif has_masks:
        areas, nature = stray, "unclear"
        reason = "They miss the masks. Look at whether they show a fault that isn't marked."
    elif crowd.float().mean() > 0.6 and (centres[best] - 0.5).abs().max() > 0.3:
        areas = {
            spot.index: areas[spot.index] for spot, close in zip(spots, crowd, strict=True) if close
        }
        nature, where = "unclear", f", mostly {place_of(boxes[spots[best].index])}"
        reason = "Look at whether the fault is usually there."
    description = f"the spots that the model looks at{where}"
    adding = [_transplant(pool, target, areas)]
    yield Cue(
        target.label,
        "hot spot",
        "hot spot",
        description,
        nature,
        reason,
        list(areas),
        adding,
        boxes=boxes,
    )


def border_cues(pool: Pool, target: Target) -> Iterator[Cue]:
    corners = [
        box_around(torch.tensor([x, y]), 0.25) for y in (0.125, 0.875) for x in (0.125, 0.875)
    ]
    parts = [
        ("corner", f"the corner {place_of(box)}", box, _area(box, pool.size)) for box in corners
    ]
    inside = _area(box_around(centre_of(WHOLE), 0.84), pool.size)
    sides = [pool.surest(side.own, target.label) for side in (target.testing, target.proposing)]
    for name, description, box, area in [*parts, ("border", "the border", WHOLE, ~inside)]:
        clear = [[index for index in side if _misses_fault(pool, index, area)] for side in sides]
        if min(map(len, clear)) >= 3:
            donors = [index for side in clear for index in side[: max(EXPLAINED, len(side) // 2)]]
            adding = [_transplant(pool, target, dict.fromkeys(donors, area))]
            reason = "Look at how the class's photos are framed, and at their surroundings."
            boxes = dict.fromkeys(donors, box)
            yield Cue(
                target.label,
                "border",
                name,
                description,
                "unclear",
                reason,
                donors,
                adding,
                boxes=boxes,
            )


def background_cues(pool: Pool, target: Target) -> Iterator[Cue]:
    """Other classes' faults before this class's backgrounds, or as a control before their own."""

    def masked(indices: list[int]) -> list[int]:
        return pool.unrelated([index for index in indices if pool.fault(index) is not None])

    def around_fault(index: int) -> Tensor:
        fault = pool.fault(index)
        nothing = torch.zeros(pool.size, dtype=torch.bool)
        return nothing if fault is None else grown(fault, max(2, min(pool.size) // 25))

    def before(donors: list[int]) -> Edit:
        def edit(index: int) -> Tensor:
            donor = _donor(target, donors, index)
            background = filled_in(pool.image(donor), around_fault(donor))
            return background.lerp(pool.image(index), blur(around_fault(index).float(), 1))

        return edit

    held, others = masked(target.testing.own), masked(target.proposing.others)
    if min(len(held), len(others)) >= 3:
        donors, photos = held + masked(target.proposing.own), masked(target.testing.others)
        adding = [Change(before(donors), before(others), photos, partial(_donor, target, donors))]
        reason = "Look at whether the class has its own parts, light or camera, or unmarked faults."
        description = "the background, outside the masks"
        yield Cue(
            target.label, "background", "background", description, "unclear", reason, donors, adding
        )
