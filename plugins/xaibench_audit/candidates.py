"""Which thumbnails are worth aligning: those whose coarse descriptors are near, under some warp."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.alignment import warped
from xaibench_audit.neighbours import nearest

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
class Neighbours:
    """Each thumbnail's nearest others, nearest first. All fields begin with N×count."""

    nearness: Tensor
    others: Tensor
    warps: Tensor


def upright_neighbours(thumbnails: Tensor, count: int) -> Neighbours:
    """Under crops, mirrors and quarter turns."""
    crops = [
        [[right - left, 0, left + right - 1], [0, bottom - top, top + bottom - 1]]
        for (left, right), (top, bottom) in itertools.product(_WINDOWS, repeat=2)
    ]
    signs = list(itertools.product((1, -1), repeat=2))
    mirrors = [[[x, 0, 0], [0, y, 0]] for x, y in signs[1:]]
    turns = [[[0, x, 0], [y, 0, 0]] for x, y in signs]
    warps = torch.tensor(crops + mirrors + turns)
    nearness, others, chosen = nearest(_descriptors(thumbnails, warps), count)
    return Neighbours(nearness, others, warps[chosen])


def rotated_neighbours(thumbnails: Tensor, aspects: Tensor, count: int) -> Neighbours:
    """Under small rotations, by the centres alone. A pair that is nearest upright gets −1."""
    steps, shapes = (aspects.log() / math.log(_ASPECT_STEP)).round().unique(return_inverse=True)
    warps = torch.stack([_rotations(_ASPECT_STEP**step) for step in steps.tolist()])
    views = torch.empty(len(thumbnails), warps.shape[1], _FREQUENCIES**2)
    for shape, own in enumerate(warps):
        views[shapes == shape] = _descriptors(thumbnails[shapes == shape], own * _CENTRE)
    nearness, others, chosen = nearest(views, count)
    return Neighbours(nearness.where(chosen > 0, -1), others, warps[shapes[:, None], chosen])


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


def _descriptors(thumbnails: Tensor, warps: Tensor) -> Tensor:
    """N×V×D: each thumbnail's lowest frequencies under each warp, as unit vectors."""
    side, orders = _COARSE_SIDE, torch.arange(_FREQUENCIES)
    cosines = torch.cos(math.pi * orders[:, None] * (torch.arange(side) + 0.5) / side)
    # Photos have most of their energy in the lowest frequencies, which tell them apart least.
    weights = torch.hypot(orders[:, None].float(), orders.float())

    def frequencies(pictures: Tensor) -> Tensor:
        views = (cosines @ warped(pictures[None], warp[None])[0] @ cosines.T for warp in warps)
        return (torch.stack(list(views), 1) * weights).flatten(2)

    if len(thumbnails) < side * side:
        few = frequencies(resize(thumbnails.float(), (side, side)))
        return functional.normalize(few, dim=2, eps=1)
    # All of it is linear, so for many it is worked out once, for each pixel of a small picture.
    effects = frequencies(torch.eye(side * side).view(-1, side, side))
    # Filled in place: pieces kept between large temporaries would leave the heap full of holes.
    views = torch.empty(len(thumbnails), len(warps), _FREQUENCIES**2)
    for part, filled in zip(thumbnails.split(_CHUNK), views.split(_CHUNK), strict=True):
        small = resize(part.float(), (side, side)).flatten(1)
        torch.mm(small, effects.flatten(1), out=filled.flatten(1))
    return functional.normalize(views, dim=2, eps=1, out=views)
