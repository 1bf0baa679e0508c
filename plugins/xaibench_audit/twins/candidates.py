"""Coarse descriptors of thumbnails under many warps, which tell the pairs worth aligning."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.twins.alignment import warped
from xaibench_audit.twins.thumbnails import Thumbnails

_COARSE_SIDE = 24
_FREQUENCIES = 8
_CHUNK = 256
_WINDOWS = ((0, 1), (0.06, 0.94), (0, 0.88), (0.12, 1), (0.12, 0.88))
_DEGREES = (-14, -10, -6, -2.5, 2.5, 6, 10, 14)
_CENTRE = 0.66
"""The share of each side that holds no filled corner after a rotation by 15°."""
_ASPECT_STEP = 1.2
"""Aspect ratios within this factor share their rotations."""


@dataclass(frozen=True)
class Views:
    """Each thumbnail under several warps, of which the first leaves it as it is."""

    thumbnails: Thumbnails
    warps: Tensor
    """For each shape of photo, V×2×3."""
    shapes: Tensor
    """Each photo's index in `warps`."""
    share: float = 1
    """Of each side, around the centre, that is described."""
    first_worth_aligning: int = 0
    """A pair that is nearest in an earlier view is left to another search."""

    def describe(self, rows: Tensor, count: int | None) -> Tensor:
        """N×V×D: the lowest frequencies of these photos' first `count` views, as unit vectors."""
        warps, shapes = self.warps[:, :count] * self.share, self.shapes[rows]
        small = torch.cat([_shrunk(self.thumbnails[part]) for part in rows.split(_CHUNK)])
        # In float64, so that they round to the same whole numbers in any batch.
        views = torch.empty(len(rows), warps.shape[1], _FREQUENCIES**2, dtype=torch.double)
        for shape in shapes.unique():
            views[shapes == shape] = _frequencies(small[shapes == shape], warps[shape].double())
        return functional.normalize(views, dim=2, eps=1, out=views)


def upright_views(thumbnails: Thumbnails) -> Views:
    """Crops, mirrors and quarter turns."""
    crops = [
        [[right - left, 0, left + right - 1], [0, bottom - top, top + bottom - 1]]
        for (left, right), (top, bottom) in itertools.product(_WINDOWS, repeat=2)
    ]
    signs = list(itertools.product((1, -1), repeat=2))
    mirrors = [[[x, 0, 0], [0, y, 0]] for x, y in signs[1:]]
    turns = [[[0, x, 0], [y, 0, 0]] for x, y in signs]
    warps = torch.tensor([crops + mirrors + turns])
    return Views(thumbnails, warps, torch.zeros(len(thumbnails), dtype=torch.long))


def rotated_views(thumbnails: Thumbnails) -> Views:
    """Small rotations, described by their centres alone."""
    steps = (thumbnails.aspects.log() / math.log(_ASPECT_STEP)).round()
    steps, shapes = steps.unique(return_inverse=True)
    warps = torch.stack([_rotations(_ASPECT_STEP**step) for step in steps.tolist()])
    return Views(thumbnails, warps, shapes, _CENTRE, first_worth_aligning=1)


def _rotations(aspect: float) -> Tensor:
    """No warp, and then each rotation: in the same frame, cropped, and in an enlarged frame."""
    warps = [[[1.0, 0, 0], [0, 1, 0]]]
    for angle in map(math.radians, _DEGREES):
        cos, sin = math.cos(angle), math.sin(angle)
        wider, higher = cos + abs(sin) / aspect, cos + abs(sin) * aspect
        cropped = 1 / max(wider, higher)
        for x, y in ((1, 1), (cropped, cropped), (wider, higher)):
            warps.append([[cos * x, -sin / aspect * y, 0], [sin * aspect * x, cos * y, 0]])
    return torch.tensor(warps)


def _shrunk(thumbnails: Tensor) -> Tensor:
    return resize(thumbnails.double(), (_COARSE_SIDE, _COARSE_SIDE))


def _frequencies(pictures: Tensor, warps: Tensor) -> Tensor:
    """N×V×D, of N small pictures under V warps."""
    side, orders = _COARSE_SIDE, torch.arange(_FREQUENCIES).double()
    if len(pictures) > side * side:
        # All of it is linear, so for many pictures it is worked out once, for each pixel.
        effects = _frequencies(torch.eye(side * side).double().view(-1, side, side), warps)
        return torch.tensordot(pictures.flatten(1), effects, 1)
    cosines = torch.cos(math.pi * orders[:, None] * (torch.arange(side) + 0.5) / side)
    # Photos have most of their energy in the lowest frequencies, which tell them apart least.
    weights = torch.hypot(orders[:, None], orders)
    views = [cosines @ warped(pictures[None], warp[None])[0] @ cosines.T for warp in warps]
    return (torch.stack(views, 1) * weights).flatten(2)
