"""Finding copies of one photo that were resized, recompressed, cropped, mirrored or turned.

A coarse descriptor proposes a few neighbours for each photo. Each pair is then aligned and judged
by its fine detail, which different parts of one design don't share.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

import xaibench
from xaibench_audit.filters import blur
from xaibench_audit.neighbours import nearest

TWIN = 0.75
"""The least correlation of fine detail between twins."""
RELATED = 0.5
"""The same between photos of one scene or part, such as two exposures."""

_SIDE = 96
_FREQUENCIES = 8
_WINDOWS = ((0, 1), (0.06, 0.94), (0, 0.88), (0.12, 1), (0.12, 0.88))
_NEIGHBOURS = 6
_CROWD = 24
_CHUNK = 256


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    similarity: float


def thumbnail(photo: xaibench.Photo) -> Tensor:
    return (xaibench.resize(photo.image.mean(0), (_SIDE, _SIDE)) * 255).round().byte()


def find_twins(photos: xaibench.Photos, least: float = TWIN) -> list[Pair]:
    """Enough pairs of twins to connect every group of them."""
    originals: dict[str, str] = {}
    copies = [(originals.setdefault(photos.facts[name].pixels, name), name) for name in photos]
    names = list(originals.values())

    def related(_: xaibench.Photo) -> list[tuple[int, int, float]]:
        thumbnails = torch.empty(len(names), _SIDE, _SIDE, dtype=torch.uint8)
        for row, name in enumerate(names):
            thumbnails[row] = photos.cached(name, thumbnail)
            photos.report("Looking for twins", row + 1, len(names))
        return match(thumbnails, RELATED)

    # Stored under all the photos' pixels, as the split and both audits ask, on every run.
    found = photos.cached(names[0], related, list(originals))
    pairs = [Pair(original, name, 1.0) for original, name in copies if original != name]
    return pairs + [Pair(names[a], names[b], alike) for a, b, alike in found if alike >= least]


def connected(links: Iterable[Iterable[str]]) -> list[list[str]]:
    """The sorted groups that result from joining links wherever they share a name."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet()
    for first, *others in links:
        for name in (first, *others):
            sets.add(name)
            sets.merge(first, name)
    return sorted(map(sorted, sets.subsets()))


def twin_groups(pairs: Iterable[Pair]) -> list[list[str]]:
    return connected((pair.first, pair.second) for pair in pairs)


def match(thumbnails: Tensor, least: float = TWIN) -> list[tuple[int, int, float]]:
    """The twins among N×96×96 thumbnails, as two indices and their similarity."""
    if len(thumbnails) < 2:
        return []
    warps, views = _views(thumbnails)
    coarse, neighbours, chosen = nearest(views, min(_CROWD, len(views) - 1))

    def compared(rows: Tensor, ranks: Tensor) -> Tensor:
        others, starts = neighbours[rows, ranks], warps[chosen[rows, ranks]]
        parts = zip(*(part.split(_CHUNK) for part in (rows, others, starts)), strict=True)
        found = [_compare(thumbnails[a], thumbnails[b], warp) for a, b, warp in parts]
        return torch.cat(found).T

    rows, ranks = (coarse[:, :_NEIGHBOURS] > 0.7).nonzero().T
    alike, other_part = compared(rows, ranks)
    kept = (alike >= least) & (other_part == 0)
    rows, ranks, alike = rows[kept], ranks[kept], alike[kept]
    # Parts of one design all resemble each other. Twins must be far closer than that crowd is.
    if len(thumbnails) > _CROWD // 2:
        far = min(_CROWD, len(thumbnails) * 2 // 3) - 1 - torch.arange(3)
        matched, places = rows.unique(return_inverse=True)
        crowd = compared(*torch.cartesian_prod(matched, far).T)[0].view(-1, 3).amax(1)[places]
        alike = alike * ((crowd < RELATED) | (1 - alike < (1 - crowd) / 4))
    best: dict[tuple[int, int], float] = {}
    ends = torch.stack([rows, neighbours[rows, ranks]], 1).sort().values.tolist()
    for (first, second), value in zip(ends, alike.tolist(), strict=True):
        best[first, second] = max(value, best.get((first, second), 0))
    return [(*pair, value) for pair, value in sorted(best.items()) if value >= least]


def _views(thumbnails: Tensor) -> tuple[Tensor, Tensor]:
    """Crops, mirrors and turns as V×2×3 warps, and each photo's N×V×D descriptors under them."""
    crops = [
        [[right - left, 0, left + right - 1], [0, bottom - top, top + bottom - 1]]
        for (left, right), (top, bottom) in itertools.product(_WINDOWS, repeat=2)
    ]
    signs = list(itertools.product((1, -1), repeat=2))
    mirrors = [[[x, 0, 0], [0, y, 0]] for x, y in signs[1:]]
    turns = [[[0, x, 0], [y, 0, 0]] for x, y in signs]
    warps = torch.tensor(crops + mirrors + turns)
    orders = torch.arange(_FREQUENCIES)
    cosines = torch.cos(math.pi * orders[:, None] * (torch.arange(24) + 0.5) / 24)
    # Photos have most of their energy in the lowest frequencies, which tell them apart least.
    weights = torch.hypot(orders[:, None].float(), orders.float())
    # All of it is linear, so it is worked out once, for each pixel of a 24×24 picture.
    pixels = torch.eye(24 * 24).view(1, -1, 24, 24)
    effects = torch.stack(
        [cosines @ _warped(pixels, warp[None])[0] @ cosines.T * weights for warp in warps], 1
    )
    # Filled in place: pieces kept between large temporaries would leave the heap full of holes.
    views = torch.empty(len(thumbnails), len(warps), _FREQUENCIES**2)
    for part, filled in zip(thumbnails.split(_CHUNK), views.split(_CHUNK), strict=True):
        small = xaibench.resize(part.float(), (24, 24)).flatten(1)
        torch.mm(small, effects.flatten(1), out=filled.flatten(1))
    return warps, functional.normalize(views, dim=2, eps=1, out=views)


def _warped(images: Tensor, warps: Tensor) -> Tensor:
    grid = functional.affine_grid(warps, [len(warps), 1, *images.shape[2:]], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _detail(images: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Fine detail at even contrast, so that no stamp outvotes the rest; and its real contrast."""
    small = xaibench.resize(images[:, None].float(), (side, side))
    fine = blur(small, 0.6) - blur(small, 2)
    contrast = (blur(fine**2, 4) + 1).sqrt()
    return fine / contrast, contrast


def _compare(first: Tensor, second: Tensor, warps: Tensor) -> Tensor:
    """Per pair: the correlation of fine detail after alignment, and `_other_part`.

    Pairs that already differ at a coarser size get zeros.
    """
    result, alive = torch.zeros(len(first), 2), torch.arange(len(first))
    for side, steps, needed in ((24, 4, 0.7), (48, 2, 0.55), (_SIDE, 2, 0)):
        if not len(alive):
            return result
        (moving, _), (fixed, contrast) = _detail(first[alive], side), _detail(second[alive], side)
        for _ in range(steps):
            warps = _improved(warps, moving, fixed)
        grid = functional.affine_grid(warps, list(fixed.shape), align_corners=False)
        shared = (grid.abs().amax(3) < 1 - 2 / side)[:, None]
        moved, fixed = _warped(moving, warps) * shared, fixed * shared
        alike = functional.cosine_similarity(moved.flatten(1), fixed.flatten(1))
        passed = (alike > needed) & (shared.float().mean((1, 2, 3)) > 0.5)
        if side == _SIDE:
            found = torch.stack([alike.clamp(max=1), _other_part(moved, fixed, contrast)], 1)
            result[alive] = found * passed[:, None]
        alive, warps = alive[passed], warps[passed]
    return result


def _other_part(first: Tensor, second: Tensor, contrast: Tensor) -> Tensor:
    """Whether only the outlines agree: one has a mark of its own, and their grain differs."""
    has_mark = blur((first - second) ** 2, 2).amax((1, 2, 3)) > 1
    busy = blur((first.abs() + second.abs()) * contrast, 1.5).flatten(1)
    quiet = busy <= busy.median(1, keepdim=True).values
    grain = functional.cosine_similarity(first.flatten(1) * quiet, second.flatten(1) * quiet)
    return has_mark & (grain < 0.5)


def _improved(warps: Tensor, moving: Tensor, fixed: Tensor) -> Tensor:
    """One Gauss–Newton step on the scale and shift along each axis (Lucas–Kanade)."""
    side = fixed.shape[-1]
    axis = (torch.arange(side) + 0.5) * 2 / side - 1
    moved = _warped(moving, warps)
    down, across = torch.gradient((moved + fixed)[:, 0] / 2, spacing=2 / side, dim=(1, 2))
    slopes = torch.stack([across * axis, across, down * axis[:, None], down], 1).flatten(2)
    normal = slopes @ slopes.mT + torch.eye(4)
    step = torch.linalg.solve(normal, slopes @ (fixed - moved).flatten(1)[..., None])[..., 0]
    change = torch.eye(3).repeat(len(warps), 1, 1)
    change[:, [0, 0, 1, 1], [0, 2, 1, 2]] += step
    return warps @ change
