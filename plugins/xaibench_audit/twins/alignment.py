"""Laying one thumbnail over another, so that their fine detail can be compared.

A warp is a 2×3 affine map from places in the second thumbnail to places in the first, as
`torch.nn.functional.affine_grid` takes it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.filters import blur
from xaibench_audit.twins.thumbnails import SIDE

# Per level: its side, the steps of alignment, and the correlation below which a pair is dropped.
_LEVELS = ((24, 4, 0.7), (48, 2, 0.55), (SIDE, 2, 0.0))
_LEAST_OVERLAP = 0.45


@dataclass(frozen=True)
class Overlay:
    """Pairs of thumbnails in the frame of the second. Each field is N×1×H×W."""

    first: Tensor
    """Fine detail at even contrast, so that no stamp outvotes the rest; 0 outside `shared`."""
    second: Tensor
    contrast: Tensor
    """The second's real contrast, in grey levels."""
    shared: Tensor
    """1 where both have pixels."""


def warped(images: Tensor, warps: Tensor) -> Tensor:
    return functional.grid_sample(
        images, _grid(warps, images), padding_mode="border", align_corners=False
    )


def inverted(warps: Tensor) -> Tensor:
    linear = torch.linalg.pinv(warps[..., :2])
    return torch.cat([linear, -linear @ warps[..., 2:]], 2)


def correlation(first: Tensor, second: Tensor) -> Tensor:
    return functional.cosine_similarity(first.flatten(1), second.flatten(1)).clamp(max=1)


def align(first: Tensor, second: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Refine rough warps from coarse to fine. Gives the pairs that still agree, and their warps."""
    alive = torch.arange(len(first))
    for side, steps, needed in _LEVELS:
        if not len(alive):
            break
        pair = overlay(first[alive], second[alive], warps, side)
        change, moved = torch.eye(3).repeat(len(alive), 1, 1), pair.first
        for _ in range(steps):
            change = change @ _step(moved, pair.second, pair.shared)
            moved = warped(pair.first, change[:, :2])
        overlaps = pair.shared.mean((1, 2, 3)) > _LEAST_OVERLAP
        passed = overlaps & (correlation(moved, pair.second) > needed)
        alive, warps = alive[passed], (warps @ change)[passed]
    return alive, warps


def overlay(first: Tensor, second: Tensor, warps: Tensor, side: int = SIDE) -> Overlay:
    """Detail is taken from the shared part alone, so the filled corners of a rotated copy, which
    lie outside it, leave no trace."""
    moving, fixed = (resize(one[:, None].float(), (side, side)) for one in (first, second))
    grid = _grid(warps, fixed)
    shared = (grid.abs().amax(3) < 1 - 2 / side)[:, None].float()
    shared *= functional.pad(torch.ones(side - 2, side - 2), (1, 1, 1, 1))
    moved = functional.grid_sample(moving, grid, padding_mode="border", align_corners=False)
    both = torch.cat([moved, fixed], 1)

    def local_mean(images: Tensor, sigma: float) -> Tensor:
        return blur(images * shared, sigma) / blur(shared, sigma).clamp(min=1e-3)

    fine = (local_mean(both, 0.6) - local_mean(both, 2)) * shared
    contrast = (local_mean(fine**2, 4) + 1).sqrt()
    detail = fine / contrast
    return Overlay(detail[:, :1], detail[:, 1:], contrast[:, 1:], shared)


def affine_slopes(images: Tensor) -> Tensor:
    """N×6×H×W: how N×1×H×W images change with each entry of their warp."""
    side = images.shape[-1]
    x = (torch.arange(side) + 0.5) * 2 / side - 1
    y = x[:, None]
    down, across = torch.gradient(images, spacing=2 / side, dim=(2, 3))
    return torch.cat([across * x, across * y, across, down * x, down * y, down], 1)


def _grid(warps: Tensor, like: Tensor) -> Tensor:
    return functional.affine_grid(warps, [len(warps), 1, *like.shape[2:]], align_corners=False)


def _step(moved: Tensor, fixed: Tensor, shared: Tensor) -> Tensor:
    """One Gauss–Newton step on an affine map (Lucas–Kanade), as N×3×3."""
    slopes = (affine_slopes((moved + fixed) / 2) * shared).flatten(2)
    normal = slopes @ slopes.mT + torch.eye(6)
    step = torch.linalg.solve(normal, slopes @ (fixed - moved).flatten(1)[..., None])
    return torch.eye(3) + functional.pad(step.view(-1, 2, 3), (0, 0, 0, 1))
