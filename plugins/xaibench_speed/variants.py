"""Which of many mixtures of two images look the same from each place of a feature map.

A place that sees k segments has at most 2^k variants, however many mixtures there are.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from xaibench_speed.local import Axis


@dataclass(frozen=True, eq=False)
class Variants:
    """Numbers the variants of all places in a row, place by place."""

    seen: csr_array
    """Places × segments: which can change which."""
    size: tuple[int, ...]
    kept: np.ndarray
    """Segments × mixtures, 0 or 1."""

    @classmethod
    def of_pixels(cls, segments: np.ndarray, kept: np.ndarray) -> "Variants":
        seen = _relation(segments.reshape(-1, 1), len(kept))
        return cls(seen, segments.shape, kept)

    def under(self, axes: list[Axis]) -> tuple["Variants", np.ndarray]:
        """After a sliding window. Also gives each window's places, with -1 for padding."""
        places = np.arange(math.prod(self.size)).reshape(self.size)
        padded = np.pad(places, [(axis.padding,) for axis in axes], constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, [a.extent for a in axes])
        rows, columns = axes
        windows = windows[:: rows.stride, :: columns.stride, :: rows.dilation, :: columns.dilation]
        size, windows = windows.shape[:2], windows.reshape(-1, *windows.shape[2:])
        if np.array_equal(windows.ravel(), places.ravel()) and size == self.size:
            return self, windows
        reach = _relation(windows.reshape(len(windows), -1), places.size)
        return Variants(reach @ self.seen, size, self.kept), windows

    def __or__(self, other: "Variants") -> "Variants":
        both = Variants(self.seen + other.seen, self.size, self.kept)
        return next(one for one in (self, other, both) if one.seen.nnz == both.seen.nnz)

    @property
    def most(self) -> float:
        """A bound on their number, which costs nothing to work out."""
        return float(np.exp2(np.diff(self.seen.indptr).clip(max=64)).sum())

    def of(self, mixtures: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The number of each mixture's variant at each place, or -1 at place -1."""
        group, rank, first, _, _ = self._numbering
        return np.where(places < 0, -1, first[places] + rank[mixtures, group[places]])

    @property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """For each variant, a mixture that has it, and its place."""
        return self._numbering[3:]

    @cached_property
    def _numbering(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        # Places that see the same segments form a group, and share the work.
        salts = np.random.default_rng(0).integers(2**64, size=len(self.kept), dtype=np.uint64)
        _, leaders, group = np.unique(self.seen @ salts, return_index=True, return_inverse=True)
        sets = self.seen[leaders]
        sizes = np.diff(sets.indptr)
        bits = csr_array((1 << _ranks(sizes), sets.indices, sets.indptr), sets.shape, np.int32)
        starts = _starts(1 << sizes)
        slots = bits @ self.kept + starts[:, None]
        example = np.full((1 << sizes).sum(), -1, np.int32)
        example[slots] = np.arange(slots.shape[1])
        before = _starts(example >= 0)
        rank = (before[slots] - before[starts, None]).T.copy()
        counts = (rank.max(0) + 1)[group]
        places = np.repeat(np.arange(len(group)), counts)
        mixtures = example[example >= 0][before[starts][group][places] + _ranks(counts)]
        return group, rank, _starts(counts), mixtures, places


def _relation(related: np.ndarray, columns: int) -> csr_array:
    """True in each row at the columns that it lists, leaving out -1."""
    real = related >= 0
    bounds = np.append(0, real.sum(1).cumsum())
    return csr_array((real[real], related[real], bounds), (len(related), columns))


def _starts(counts: np.ndarray) -> np.ndarray:
    starts: np.ndarray = (counts.cumsum() - counts).astype(np.int32)
    return starts


def _ranks(counts: np.ndarray) -> np.ndarray:
    """0, 1, … up to each count in turn."""
    ranks: np.ndarray = np.arange(counts.sum()) - np.repeat(_starts(counts), counts)
    return ranks
