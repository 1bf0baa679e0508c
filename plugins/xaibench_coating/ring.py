"""Finding a ring, unrolling it into stacked lines, and rolling a map back onto the photo."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

import xaibench
from xaibench.errors import Unreadable
from xaibench.image import resize, resize_mask
from xaibench_coating.ellipses import Ellipse, directions, round_edges

LINES = 8
"""The strip is cut into this many lines, which are stacked into a square."""
# The ring is looked for in a copy with at most this side.
_SEARCH_SIDE = 320
_ALL_ROUND = np.linspace(0, 2 * np.pi, 90, endpoint=False)
# Brightness, and then two colour differences for a ring that is as bright as its surroundings.
_PLANES = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [-0.5, 1, -0.5]])
# A band that is narrower than this share of its outer radius is the two sides of a groove.
_LEAST_WIDTH = 0.04
# An edge inside a band divides it only if it has over this share of the band's contrast.
_DIVIDING_CONTRAST = 0.5
# This share of the ring's width may lie outside the photo.
_MOST_CUT_OFF = 0.1
# The least weight that bilinear samples a pixel apart give to a single marked pixel.
_MARKED = 0.25
# Darker photos aren't brightened further, as their noise would become edges.
_DARKEST_EXPOSURE = 0.05
# A band's widest part may be this many times its narrowest.
_MOST_UNEVEN = 3


@dataclass(frozen=True)
class Ring:
    """The band between two ellipses, in a photo of `shape` (height, width).

    Unrolled, angles run clockwise from three o'clock, 45° to a line, and each line has the outer
    edge at its top. Every ray is stretched from edge to edge, which straightens the band.
    """

    outer: Ellipse
    inner: Ellipse
    shape: tuple[int, int]

    def radii(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outer and the inner edge's distance from the centre of the hole."""
        centre = self.inner.centre
        return self.outer.reach(centre, angles), self.inner.reach(centre, angles)

    def unroll(self, photo: xaibench.Photo, size: int = 896) -> xaibench.Photo:
        """The ring as a size×size photo, with its masks. `size` is a multiple of eight."""
        strip = (size // LINES, size * LINES)
        grid = self._strip_grid(strip)

        def unrolled(mask: Tensor) -> Tensor:
            marked = _sampled(mask[None].float(), grid)[0] >= _MARKED
            return _stacked(resize_mask(marked, strip))

        return replace(
            photo,
            image=_stacked(resize(_sampled(photo.image, grid), strip)).clamp(0, 1),
            mask=None if photo.mask is None else unrolled(photo.mask),
            regions={name: unrolled(mask) for name, mask in photo.regions.items()},
        )

    def roll_up(self, stacked: Tensor) -> Tensor:
        """An unrolled H×W map or C×H×W image in its place on the raw photo, and 0 off the ring."""
        planes = stacked.float().reshape(-1, *stacked.shape[-2:])
        height = math.ceil(planes.shape[1] / LINES)
        lines = resize(planes, (height * LINES, planes.shape[2])).chunk(LINES, dim=1)
        # No finer than the photo, so that a thin line is averaged in and not stepped over.
        around, across = self._extent()
        coarse = (min(height, across), min(planes.shape[2] * LINES, around))
        strip = resize(torch.cat(lines, dim=2), coarse)

        y, x = np.indices(self.shape) + 0.5 - self.inner.centre[::-1, None, None]
        angles = np.arctan2(y, x) % (2 * np.pi)
        outer, inner = self.radii(angles)
        depth = (outer - np.hypot(x, y)) / (outer - inner)
        grid = torch.from_numpy(np.stack([angles / np.pi - 1, 2 * depth - 1], axis=-1)).float()
        rolled = _sampled(strip, grid) * (grid[..., 1].abs() <= 1)
        return rolled.reshape(*stacked.shape[:-2], *self.shape)

    def _extent(self) -> tuple[int, int]:
        """How many of the photo's pixels the ring is long and wide, at most."""
        outer, inner = self.radii(_ALL_ROUND)
        return math.ceil(2 * np.pi * outer.max()), math.ceil((outer - inner).max())

    def _strip_grid(self, strip: tuple[int, int]) -> Tensor:
        """Where to sample: at a multiple of the strip's size that steps over no pixel."""
        around, across = self._extent()
        rows = strip[0] * math.ceil(across / strip[0])
        columns = strip[1] * math.ceil(around / strip[1])
        angles = (np.arange(columns) + 0.5) * 2 * np.pi / columns
        points = self.inner.centre + np.stack(self.radii(angles))[..., None] * directions(angles)
        outer, inner = torch.from_numpy(2 * points / self.shape[::-1] - 1).float()
        return torch.lerp(outer, inner, (torch.arange(rows).view(-1, 1, 1) + 0.5) / rows)


def _sampled(planes: Tensor, grid: Tensor) -> Tensor:
    return grid_sample(planes[None], grid[None], padding_mode="border", align_corners=False)[0]


def _stacked(strip: Tensor) -> Tensor:
    return torch.cat(strip.chunk(LINES, dim=-1), dim=-2)


def find_ring(image: Tensor, band: int | None = None) -> Ring:
    """The ring in a 3×H×W photo; `Unreadable` if there is none.

    Where several round edges nest, `band` counts the bands between them from the outside, from 1.
    By default it is the band whose fainter edge is clearest.
    """
    shape = (image.shape[1], image.shape[2])
    shrink = min(1, _SEARCH_SIDE / max(shape))
    small = resize(image, (max(8, round(shape[0] * shrink)), max(8, round(shape[1] * shrink))))
    factors = np.divide(shape, small.shape[1:])[::-1]
    # Relative to the photo's exposure, so that a dark photo has the same edges.
    exposure = small.quantile(0.99).clamp(min=_DARKEST_EXPOSURE)
    planes = torch.tensordot(_PLANES, small, dims=1) / exposure
    most = 0
    for plane in planes.numpy():
        edges = [(ellipse.scaled(factors), contrast) for ellipse, contrast in round_edges(plane)]
        bands = _bands(edges, shape)
        if len(bands) >= (band or 1):
            ring, _ = bands[band - 1] if band else max(bands, key=lambda found: found[1])
            return _checked_to_be_whole(ring)
        most = max(most, len(bands))
    if most:
        raise Unreadable(f"no ring was found as band {band}: the part shows {most}")
    raise Unreadable("no ring was found (for other parts, set dataset.unroll=false)")


def _bands(edges: list[tuple[Ellipse, float]], shape: tuple[int, int]) -> list[tuple[Ring, float]]:
    """The bands between nested edges, outermost first, each with its fainter edge's contrast.

    A band may hold much fainter edges, such as turning marks, but no other band.
    """
    bands: dict[range, tuple[Ring, float]] = {}
    pairs = itertools.combinations(range(len(edges)), 2)
    contrasts = {range(a, b): min(edges[a][1], edges[b][1]) for a, b in pairs}
    for span, contrast in sorted(contrasts.items(), key=lambda pair: -pair[1]):
        outer, inner = edges[span.start][0], edges[span.stop][0]
        divided = any(
            strength > _DIVIDING_CONTRAST * contrast
            and _enclose_a_band(outer, edge)
            and _enclose_a_band(edge, inner)
            for edge, strength in edges[span.start + 1 : span.stop]
        )
        taken = any(set(span) & set(other) for other in bands)
        if _enclose_a_band(outer, inner) and not divided and not taken:
            bands[span] = Ring(outer, inner, shape), contrast
    return [bands[span] for span in sorted(bands, key=min)]


def _enclose_a_band(outer: Ellipse, inner: Ellipse) -> bool:
    """Whether two edges enclose a band of roughly even width."""
    if not outer.holds(inner.centre):
        return False
    widths = outer.reach(inner.centre, _ALL_ROUND) - inner.reach(inner.centre, _ALL_ROUND)
    return bool(widths.min() > max(_LEAST_WIDTH * outer.radius, widths.max() / _MOST_UNEVEN))


def _checked_to_be_whole(ring: Ring) -> Ring:
    outer, inner = ring.radii(_ALL_ROUND)
    radii = outer - _MOST_CUT_OFF * (outer - inner)
    points = ring.inner.centre + radii[:, None] * directions(_ALL_ROUND)
    if (points < 0).any() or (points > ring.shape[::-1]).any():
        raise Unreadable("no whole ring was found: it runs out of the photo")
    return ring
