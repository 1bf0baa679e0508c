"""A candidate for a shortcut, and the geometry of putting it on a photo."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.filters import blur

Edit = Callable[[int], Tensor]
"""Gives a changed copy of one of the pool's photos."""
Nature = Literal["foreign", "unclear", "subject"]
"""Whether a cue is known not to be the fault, could be either, or behaves as the fault does."""
WHOLE = torch.tensor([0.0, 0, 1, 1])


@dataclass(frozen=True)
class Change:
    """An edit, and an equal one that has nothing to do with the cue."""

    edit: Edit
    control: Edit
    photos: list[int]
    """The test photos that it applies to."""
    donor: Callable[[int], int] | None = None
    """The photo that it copies from, if that differs in more than the cue from one to the next."""


@dataclass(frozen=True)
class Cue:
    label: int
    family: Literal["pattern", "look", "hot spot", "border", "background"]
    name: str
    description: str
    nature: Nature
    reason: str
    """A sentence on why it has that nature, or on what a person should look at."""
    examples: list[int]
    """Photos of the class that show it, the most typical first."""
    adding: list[Change]
    """Ways to add it. The proposing photos choose one."""
    removing: list[Change] = field(default_factory=list)
    """For each of those, the way to take it out; empty if there is none."""
    boxes: dict[int, Tensor] = field(default_factory=dict)
    """Its left, top, right and bottom on each photo, in fractions of what the model sees."""


def box_around(centre: Tensor, size: Tensor | float) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def centre_of(box: Tensor) -> Tensor:
    return (box[..., :2] + box[..., 2:]) / 2


def size_of(box: Tensor) -> Tensor:
    return box[..., 2:] - box[..., :2]


def bounds(mask: Tensor) -> Tensor:
    places = mask.nonzero().flip(1)
    return torch.cat([places.amin(0), places.amax(0) + 1]) / torch.tensor(mask.shape[::-1] * 2)


def within(outer: Tensor, inner: Tensor) -> Tensor:
    """A box given in fractions of `outer`, in the fractions that `outer` is given in."""
    return outer[:2].repeat(2) + inner * size_of(outer).repeat(2)


def overlap(first: Tensor, second: Tensor) -> float:
    """The share of the smaller box that lies in the other."""
    shared = (first[2:].minimum(second[2:]) - first[:2].maximum(second[:2])).clamp(min=0).prod()
    return float(shared / size_of(first).prod().minimum(size_of(second).prod()))


def same_places(first: dict[int, Tensor], second: dict[int, Tensor]) -> bool:
    """Whether two things' boxes mostly coincide, on the photos that show both."""
    touching = [overlap(first[i], second[i]) > 0.5 for i in first.keys() & second.keys()]
    return 2 * sum(touching) > len(touching)


def cut(image: Tensor, box: Tensor, size: tuple[int, ...]) -> Tensor:
    """What lies in a box, resampled to a height and width."""
    warp = torch.cat([size_of(box).diag(), 2 * centre_of(box)[:, None] - 1], 1)
    grid = functional.affine_grid(warp[None], [1, 1, *size], align_corners=False)
    return functional.grid_sample(image[None], grid, padding_mode="border", align_corners=False)[0]


def placed(layer: Tensor, box: Tensor, size: tuple[int, int]) -> Tensor:
    """A layer stretched over a box, on a canvas of zeros."""
    left, top, right, bottom = (box * torch.tensor(size[::-1] * 2)).round().int().tolist()
    right, bottom = max(right, left + 1), max(bottom, top + 1)
    scaled = resize(layer, (bottom - top, right - left))
    return functional.pad(scaled, (left, size[1] - right, top, size[0] - bottom))


def grown(mask: Tensor, reach: int) -> Tensor:
    rows = functional.max_pool1d(mask.float(), 2 * reach + 1, 1, reach)
    return functional.max_pool1d(rows.T, 2 * reach + 1, 1, reach).T > 0


def filled_in(image: Tensor, hole: Tensor) -> Tensor:
    """The image with a hole painted over from its surroundings."""
    known, fill = (~hole).float(), image.mean((1, 2), keepdim=True)
    for share in (0.1, 0.02):
        sigma = share * min(hole.shape)
        fill = (blur(image * known, sigma) + 0.01 * fill) / (blur(known, sigma) + 0.01)
    return image.where(~hole, fill)


def elsewhere(layer: Tensor) -> Tensor:
    """The same pixels, moved by a good third of the photo along each axis."""
    return layer.roll([round(0.37 * side) for side in layer.shape[-2:]], (-2, -1))


def place_of(box: Tensor) -> str:
    if size_of(box).min() > 0.75:
        return "across the photo"
    x, y = (min(2, max(0, int(3 * value))) for value in centre_of(box))
    words = f"{('top', '', 'bottom')[y]} {('left', '', 'right')[x]}".strip()
    return f"at the {words or 'centre'}"
