"""Boxes and masks. A box is left, top, right and bottom, in fractions of an image."""

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize

WHOLE = torch.tensor([0.0, 0, 1, 1])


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
    return float(shared / size_of(first).prod().minimum(size_of(second).prod()).clamp(min=1e-9))


def agreement(first: Tensor, second: Tensor) -> float:
    """Two boxes' intersection over their union."""
    areas = [float(size_of(box).prod()) for box in (first, second)]
    shared = overlap(first, second) * min(areas)
    return shared / (sum(areas) - shared)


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


def box_mask(box: Tensor, size: tuple[int, int]) -> Tensor:
    return placed(torch.ones(1, 1), box, size) > 0


def largest_part(mask: Tensor) -> Tensor:
    from scipy.ndimage import label

    parts = torch.from_numpy(label(mask.numpy())[0]).long()
    return parts == parts[mask].mode().values if mask.any() else mask


def grown(mask: Tensor, reach: int) -> Tensor:
    rows = functional.max_pool1d(mask.float(), 2 * reach + 1, 1, reach)
    return functional.max_pool1d(rows.T, 2 * reach + 1, 1, reach).T > 0


def elsewhere(layer: Tensor) -> Tensor:
    """The same pixels, moved by a good third of the photo along each axis."""
    return layer.roll([round(0.37 * side) for side in layer.shape[-2:]], (-2, -1))


def place_of(box: Tensor) -> str:
    if size_of(box).min() > 0.75:
        return "across the photo"
    x, y = (min(2, max(0, int(3 * value))) for value in centre_of(box))
    words = f"{('top', '', 'bottom')[y]} {('left', '', 'right')[x]}".strip()
    return f"at the {words or 'centre'}"
