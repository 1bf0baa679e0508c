"""Four summaries of a photo that leave out the detail by which its class should be told."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import xaibench
from xaibench.image import resize, resize_mask
from xaibench_audit.filters import OPPONENTS, blur

VIEWS = ("border", "surroundings", "outline", "colour")
SIDE = 64
_BORDER = 2
"""In pixels at `SIDE`: 3% of the photo on each side."""
_CLEARANCE = 3
"""Pixels around the subject and the masks that are left out too, as their edges are soft."""
_SAME_COLOUR = 0.04
"""The distance within which two pixels count as one colour: ten grey levels."""
_LEAST_FREE = 0.25
"""A subject that leaves less of the border free fills the frame."""
_MEDIAN = torch.tensor([0.5])
_QUARTILES = torch.tensor([0.25, 0.5, 0.75])
_SPREAD = torch.tensor([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])


def _border_pieces() -> Tensor:
    """8×H×W: the border's four corners and four sides."""
    places = torch.arange(SIDE)
    at_edge = (places < _BORDER) | (places >= SIDE - _BORDER)
    thirds = (places >= SIDE // 8).long() + (places >= SIDE - SIDE // 8).long()
    cells = 3 * thirds[:, None] + thirds
    pieces = torch.stack([cells == cell for cell in range(9) if cell != 4])
    return pieces & (at_edge[:, None] | at_edge)


PIECES = _border_pieces()
BORDER = PIECES.any(0)


def blind_views(photo: xaibench.Photo) -> dict[str, Any]:
    """A vector for each of `VIEWS`, with `contrast` from `find_subject` and `is_marked`.

    A piece of the border that the subject hides, or that a fault touches, is NaN.
    """
    colours = _colours(photo.image)
    # From next neighbours alone, as a wider filter would reach from the border to the subject.
    grain = torch.hypot(*torch.gradient(colours[0]))
    # Rounded, as ranks would make a signal of the rounding noise in a grey or blank area.
    planes = torch.stack([*colours, grain]).round(decimals=3)
    (subject, contrast), fault = find_subject(photo.image), _fault(photo)
    border, around = _outside(subject, fault)

    def quantiles(area: Tensor, shares: Tensor) -> Tensor:
        if not area.any():
            return torch.full((len(shares) * len(planes),), torch.nan)
        return planes[:, area].quantile(shares, 1).flatten()

    pieces = [piece & border & ~(piece & fault).any() for piece in PIECES]
    return {
        "border": torch.cat([quantiles(piece, _MEDIAN) for piece in pieces]),
        "surroundings": quantiles(around, _QUARTILES),
        "outline": functional.adaptive_avg_pool2d(subject[None].float(), 8).flatten(),
        "colour": planes[:3].flatten(1).quantile(_SPREAD, 1).flatten(),
        "contrast": contrast,
        "is_marked": bool(fault.any()),
    }


def _outside(subject: Tensor, fault: Tensor) -> tuple[Tensor, Tensor]:
    """The border and the surroundings. Around a subject that fills the frame, both are its rim."""
    around = ~_grown(subject)
    if around[BORDER].float().mean() < _LEAST_FREE:
        around = around | BORDER
    return around & BORDER & ~fault, around & ~fault


def find_subject(image: Tensor) -> tuple[Tensor, float]:
    """Where the colours are more like the centre's than the border's, and how far those differ.

    That contrast is 0 for a surface that fills the frame, and 1 if no colour is in both.
    """
    from scipy import ndimage

    half = functional.avg_pool2d(_colours(image), 2).movedim(0, -1)
    inner = slice(SIDE // 8, 3 * SIDE // 8)
    at_border = BORDER[::2, ::2]

    def density(samples: Tensor) -> Tensor:
        distance = torch.cdist(half.flatten(0, 1), samples) / _SAME_COLOUR
        # Heavy tails, so that a colour that is in neither goes to the nearer one.
        return (1 / (1 + distance**2) ** 3).mean(1).view(half.shape[:2])

    central, outer = density(half[inner, inner].flatten(0, 1)), density(half[at_border])
    share = central / (central + outer)
    contrast = float(share[inner, inner].mean() - share[at_border].mean())
    filled = ndimage.binary_fill_holes((resize(blur(share, 0.7), (SIDE, SIDE)) > 0.5).numpy())
    return torch.from_numpy(np.asarray(filled)), contrast


def shown_views(photo: xaibench.Photo) -> dict[str, Tensor]:
    """For each of `VIEWS`, a picture of what it is taken from."""
    image, (subject, _) = resize(photo.image, (SIDE, SIDE)), find_subject(photo.image)
    border, around = _outside(subject, _fault(photo))
    pixels = image.flatten(1)
    return {
        "border": image.where(border, 1),
        "surroundings": image.where(around, 1),
        "outline": subject.float().expand(3, -1, -1),
        "colour": pixels[:, pixels.mean(0).argsort()].view_as(image),
    }


def _colours(image: Tensor) -> Tensor:
    return torch.tensordot(OPPONENTS, resize(image, (SIDE, SIDE)), 1)


def _fault(photo: xaibench.Photo) -> Tensor:
    if photo.mask is None:
        return torch.zeros_like(BORDER)
    return _grown(resize_mask(photo.mask, (SIDE, SIDE)))


def _grown(mask: Tensor) -> Tensor:
    return functional.max_pool2d(mask[None].float(), 2 * _CLEARANCE + 1, 1, _CLEARANCE)[0] > 0
