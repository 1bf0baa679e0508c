"""Finding the nearly round edges in a photo."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

# The σ in pixels of the smoothing before Canny's detector, and its lower threshold.
_BLUR, _FAINTEST_EDGE = 1.2, 0.03
# A chain is a connected run of edge pixels. The clearest ones start a fit, unless they are short.
_MOST_CHAINS, _SHORTEST_CHAIN = 24, 20
# In pixels. Smaller ellipses are faults and screw holes.
_SMALLEST_RADIUS = 10
# The short axis over the long one.
_LEAST_ROUNDNESS = 0.6
# The share of the way round for which an edge must show.
_LEAST_COVERAGE = 0.6
# The least contrast of an edge point, as a share of its chain's: low enough for the ring's dark
# side, but above the marks beside it.
_DIMMEST = 0.15
# An edge point runs along an ellipse if their directions are within 15°.
_ALIGNED = np.cos(np.radians(15))
# Distances in pixels within which edge points count, as a rough fit is refined.
_REACHES = (6, 4, 3, 2, 1.5, 1.5)


@dataclass(frozen=True, eq=False)
class Ellipse:
    """The points p with (p − centre)ᵀ form (p − centre) = 1. A point is (x, y), with y down."""

    centre: np.ndarray
    form: np.ndarray

    @classmethod
    def through(cls, points: np.ndarray) -> Self | None:
        """The least-squares fit to N×2 points, if it is a nearly round ellipse."""
        if len(points) < _SHORTEST_CHAIN / 2:
            return None
        origin = points.mean(0)
        x, y = (points - origin).T
        terms = np.stack([x * x - y * y, 2 * x * y, 2 * x, 2 * y, np.ones_like(x)], axis=1)
        a, b, *linear, constant = np.linalg.lstsq(terms, -x * x - y * y, rcond=None)[0]
        if 1 - np.hypot(a, b) < _LEAST_ROUNDNESS**2 * (1 + np.hypot(a, b)):
            return None
        form = np.array([[1 + a, b], [b, 1 - a]])
        centre = -np.linalg.solve(form, linear)
        level = centre @ form @ centre - constant
        return cls(origin + centre, form / level) if level > _SMALLEST_RADIUS**2 else None

    @property
    def radius(self) -> float:
        """That of a circle of the same area."""
        return float(np.linalg.det(self.form) ** -0.25)

    def scaled(self, factors: np.ndarray) -> "Ellipse":
        return Ellipse(self.centre * factors, self.form / np.outer(factors, factors))

    def holds(self, point: np.ndarray) -> bool:
        return bool((point - self.centre) @ self.form @ (point - self.centre) < 1)

    def reach(self, origin: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """How far rays run from a point inside until they meet the ellipse."""
        rays, offset = directions(angles), origin - self.centre
        a, b = ((rays @ self.form) * rays).sum(-1), rays @ self.form @ offset
        return (np.sqrt(b * b - a * (offset @ self.form @ offset - 1)) - b) / a


def directions(angles: np.ndarray) -> np.ndarray:
    """Unit vectors, clockwise from three o'clock."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


class _Edges:
    """Canny's edge points, each with its direction, its contrast and the chain that it is in."""

    def __init__(self, plane: np.ndarray) -> None:
        from skimage import feature, filters, measure

        smooth = filters.gaussian(plane, _BLUR)
        marked = feature.canny(smooth, 0, _FAINTEST_EDGE, 2 * _FAINTEST_EDGE, mode="nearest")
        slopes = np.stack([slope[marked] for slope in np.gradient(smooth)[::-1]], axis=1)
        self.contrast = np.hypot(*slopes.T) + 1e-12
        self.normals = slopes / self.contrast[:, None]
        self.points = np.argwhere(marked)[:, ::-1] + 0.5
        self.chains = measure.label(marked)[marked]

    def seeds(self) -> Iterator[np.ndarray]:
        """The clearest chains, whole and halved, as a fault's outline may have joined a chain.

        A fault across the ring joins its two edges, so each side of a chain is taken apart.
        """
        lengths, weights = np.bincount(self.chains), np.bincount(self.chains, self.contrast)
        clearest = np.argsort(-weights, kind="stable")[:_MOST_CHAINS]
        for chain in clearest[lengths[clearest] >= _SHORTEST_CHAIN]:
            members = self.chains == chain
            middle = self.points[members].mean(0)
            rising = self.rising(middle)
            for side in (members & rising, members & ~rising):
                yield side
                for lower in (self.points < middle).T:
                    yield from (side & lower, side & ~lower)

    def rising(self, centre: np.ndarray) -> np.ndarray:
        """At which points the brighter side faces away from the centre."""
        return _dot(self.points - centre, self.normals) > 0

    def on(self, ellipse: Ellipse, reach: float) -> np.ndarray:
        """Which points lie near the ellipse and run along it."""
        offsets = self.points - ellipse.centre
        outward = offsets @ ellipse.form
        near = np.abs(np.sqrt(_dot(offsets, outward)) - 1) * ellipse.radius < reach
        return near & (_dot(outward, self.normals) ** 2 > _ALIGNED**2 * _dot(outward, outward))

    def coverage(self, ellipse: Ellipse, members: np.ndarray) -> float:
        """The share of the ellipse's two-pixel arcs that hold a point."""
        x, y = (self.points[members] - ellipse.centre).T
        arcs = np.unique(np.floor(np.arctan2(y, x) * ellipse.radius / 2))
        return len(arcs) / (np.pi * ellipse.radius)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def round_edges(plane: np.ndarray) -> list[tuple[Ellipse, float]]:
    """The ellipses that edges trace most of the way round, largest first, with their contrast.

    Only edges are used, so it doesn't matter which side is brighter or how the light falls.
    """
    edges, found = _Edges(plane), []
    free = np.ones(len(edges.points), bool)
    for members in edges.seeds():
        ellipse = Ellipse.through(edges.points[members & free])
        if ellipse is None:
            continue
        alike = free & (edges.contrast > _DIMMEST * np.median(edges.contrast[members]))
        rising = edges.rising(ellipse.centre)
        same_side = rising == (rising[members].mean() > 0.5)
        for reach in _REACHES:
            if ellipse is not None:
                # A wide reach would also catch the other edge of a thin ring.
                members = edges.on(ellipse, reach) & alike & (same_side | (reach == _REACHES[-1]))
                ellipse = Ellipse.through(edges.points[members])
        if ellipse is not None and edges.coverage(ellipse, members) >= _LEAST_COVERAGE:
            found.append((ellipse, float(np.median(edges.contrast[members]))))
            free &= ~members
    return sorted(found, key=lambda edge: -edge[0].radius)
