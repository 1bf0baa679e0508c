"""Patches from which the search for a moving pattern starts."""

import torch
from torch import Tensor

from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.context import Context
from xaibench_audit.shortcuts.places import hot_spots, peak
from xaibench_audit.shortcuts.pool import Pool

_SHADES = 8
# In shares of the photo's short side.
_SPOT_SIZE, _SIZES = 0.28, (0.08, 0.18)
_ODDEST_PHOTOS = 4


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


def seeds(context: Context) -> list[tuple[int, Tensor, float]]:
    """Photos, centres and sizes: at the hot spots, and on the class's oddest colours."""
    side, spots = context.target.proposing, hot_spots(context)
    palette = Palette(context.pool, side.others)
    oddities = {index: palette.oddity(index) for index in side.own}
    centres = [
        (
            spot.index,
            peak(oddities[spot.index].where(spot.heat > 0.6 * spot.heat.max(), -torch.inf)),
        )
        for spot in spots
    ]
    oddest = sorted(oddities, key=lambda index: -oddities[index].max())[:_ODDEST_PHOTOS]
    centres += [(index, peak(oddities[index])) for index in oddest]
    return [
        *((spot.index, spot.centre, _SPOT_SIZE) for spot in spots),
        *((index, centre, size) for index, centre in centres for size in _SIZES),
    ]
