"""Outlining things and painting them over, so that an edit leaves as little trace as it can."""

from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.geometry import grown

_SHADES = 10
# Colours are counted at this size at most, which is finer than any encoder's patches.
_OUTLINING_SIDE = 112
# The log-odds that a pixel's colour alone can add, and the share of its patch's that count.
_COLOUR_WEIGHT, _PATCH_WEIGHT = 5.0, 0.4
_SHIFTS = (-0.5, -0.25, 0, 0.25, 0.5)
_COPIES = 3
# Choosing a copy and evening out its light take no fine detail, and so work at about these sizes.
_MOVING_SIDE, _FILLING_SIDE = 24, 48
# What a copy's difference from the rim costs, against the share of the hole that it leaves open;
# and the difference that is assumed where it shares no rim.
_MISFIT_WEIGHT, _USUAL_MISFIT = 4, 0.2


def outlined(image: Tensor, chances: Tensor, largest_hole: float = 0.01) -> Tensor:
    """A mask that follows the image's colours, from each patch's chance of showing a thing.

    Holes of up to that share of the image are filled. A larger one may be another thing.
    """
    from scipy.ndimage import binary_fill_holes, label

    size = (image.shape[1], image.shape[2])
    if chances.max() < 0.5:
        return torch.zeros(size, dtype=torch.bool)
    small = resize(image, (min(size[0], _OUTLINING_SIDE), min(size[1], _OUTLINING_SIDE)))
    red, green, blue = (small * _SHADES).long().clamp(0, _SHADES - 1)
    shades, side = (red * _SHADES + green) * _SHADES + blue, min(small.shape[1:])
    inside = coarse = resize(chances, (shades.shape[0], shades.shape[1])).clamp(0.01, 0.99)
    # Only what lies near counts against a colour: the thing may match something far away.
    near = blur(coarse, 0.1 * side) + 0.02
    # A patch on the edge shows some of both, so the thing's colours are taken from its core.
    core = (smooth := blur(coarse, 0.05 * side)) ** 3 / smooth.max() ** 3
    prior = (_PATCH_WEIGHT * coarse.logit() - 0.2).where(smooth > 0.03, -2 * _COLOUR_WEIGHT)
    for _ in range(3):
        own, around = (
            shades.flatten().bincount(weights.flatten(), _SHADES**3) / (weights.sum() + 1e-6)
            for weights in ((2 * inside - 1).relu() * core, (1 - 2 * inside).relu() * near)
        )
        by_colour = ((own + 1e-3) / (around + 1e-3)).log().clamp(-_COLOUR_WEIGHT, _COLOUR_WEIGHT)
        inside = (prior + blur(by_colour[shades], 0.01 * side)).sigmoid()
    mask = (resize(inside, size) > 0.5).numpy()
    holes = torch.from_numpy(label(binary_fill_holes(mask) & ~mask)[0]).long()
    is_small = holes.flatten().bincount() <= largest_hole * mask.size
    return torch.from_numpy(mask) | (is_small[holes] & (holes > 0))


def feathered(mask: Tensor) -> Tensor:
    """An opacity whose edge is about as soft as a photo's."""
    return blur(mask.float(), 0.005 * min(mask.shape))


def with_margin(mask: Tensor) -> Tensor:
    """Grown by what an outline may be off."""
    return grown(mask, max(1, round(0.03 * min(mask.shape))))


def without_margin(mask: Tensor) -> Tensor:
    """Shrunk by what an outline may be off."""
    return ~with_margin(~mask)


def mirrored(random: Random, *layers: Tensor) -> list[Tensor]:
    """All in the same random way, or often in none, as a cue may have its usual place."""
    axes = random.choice([(), (), (-1,), (-2,), (-1, -2)])
    return [layer.flip(axes) for layer in layers]


def painted_over(image: Tensor, hole: Tensor) -> Tensor:
    """The image with a hole filled by copies of those of its other parts that fit best."""
    for _ in range(_COPIES):
        if not hole.any() or hole.all():
            break
        move = _best_move(image, hole)
        copy, gap = _moved(image, *move), _moved(hole, *move)
        # The copy takes on the light around the hole, as in Poisson blending.
        copy = copy + _smoothly_filled(image - copy, hole | gap)
        image, hole = copy.where(hole & ~gap, image), hole & gap
    return _smoothly_filled(image, hole).clamp(0, 1) if hole.any() else image.clamp(0, 1)


def _places(length: int, share: float) -> Tensor:
    """Where each place along a side comes from, if it is shifted and mirrored at its ends."""
    places = (torch.arange(length) + round(share * length)) % (2 * length)
    return places.minimum(2 * length - 1 - places)


def _moved(layer: Tensor, down: float, across: float) -> Tensor:
    """Shifted by these shares of its sides."""
    height, width = layer.shape[-2:]
    return layer.index_select(-2, _places(height, down)).index_select(-1, _places(width, across))


def _best_move(image: Tensor, hole: Tensor) -> tuple[float, float]:
    """The shift that covers most of the hole, and agrees best with its rim."""
    small = functional.adaptive_avg_pool2d(image, _MOVING_SIDE)
    gap = functional.adaptive_max_pool2d(hole[None].float(), _MOVING_SIDE)[0] > 0
    places = torch.stack([_places(_MOVING_SIDE, share) for share in _SHIFTS])
    # All moves at once: down × across × height × width.
    rows, columns = places[:, None, :, None], places[None, :, None, :]
    lacking = gap[rows, columns]
    compared = (grown(gap, 2) & ~gap & ~lacking).float()

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum((-2, -1), keepdim=True) / weights.sum((-2, -1), keepdim=True)

    difference = small[:, rows, columns] - small[:, None, None]
    # A difference in light is evened out later, so it counts half.
    misfit = mean((difference - mean(difference, compared) / 2).abs(), compared).mean(0)
    cost = _MISFIT_WEIGHT * misfit.nan_to_num(_USUAL_MISFIT) + mean(lacking, gap.float())
    down, across = divmod(int(cost.argmin()), len(_SHIFTS))
    return _SHIFTS[down], _SHIFTS[across]


def _smoothly_filled(image: Tensor, hole: Tensor) -> Tensor:
    shrinking = max(1, min(hole.shape) // _FILLING_SIDE)
    layers = torch.cat([image * ~hole, ~hole[None]])
    shown, known = functional.avg_pool2d(layers, shrinking, ceil_mode=True).split(len(image))
    side = min(known.shape[1:])
    fill = shown.sum((1, 2), keepdim=True) / known.sum().clamp(min=1e-3)
    for sigma in (0.1 * side, 0.02 * side):
        fill = (blur(shown, sigma) + 0.01 * fill) / (blur(known, sigma) + 0.01)
    for _ in range(3):  # Diffusion evens out the step between the fills from opposite sides.
        fill = blur(shown + (1 - known) * fill, 0.06 * side)
    return image.where(~hole, resize(fill, (hole.shape[0], hole.shape[1])))
