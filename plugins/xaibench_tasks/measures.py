"""Figures of quality with their 95% intervals. The photos of one group count as one draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xaibench.contracts import Measure
from xaibench.keys import seed_from
from xaibench.stats import Bounds, grouped_share_interval, mean_interval

_RESAMPLES = 200
# A bootstrap of fewer groups is too sure of itself.
_LEAST_GROUPS = 10


@dataclass(frozen=True)
class ResampledMeasure(Measure):
    """A figure that `compare` can pair with that of another run, without the photos."""

    resamples: tuple[float, ...] = ()
    """Its value in each of the bootstrap's resamples."""
    groups: int = 0
    """How many groups of photos it rests on."""


class Bootstrap:
    """Resamples of the evaluated photos, by the Poisson bootstrap.

    How often a group is drawn depends on its name alone. So two runs on the same photos have the
    same resamples, and the differences of their figures show what chance can explain.
    """

    def __init__(self, groups: Sequence[str]) -> None:
        self._groups, names = pd.factorize(np.asarray(groups))
        generators = (np.random.default_rng(seed_from(str(name))) for name in names)
        drawn = np.column_stack([generator.poisson(1, _RESAMPLES) for generator in generators])
        self.weights = np.vstack([np.ones(len(names)), drawn])[:, self._groups]
        """Samples × photos: how often each photo counts. The first row is the photos as given."""

    def ratios(self, parts: ArrayLike, wholes: ArrayLike) -> np.ndarray:
        """Per sample: the sum of the photos' parts over that of their wholes."""
        return divided(self.weights @ np.asarray(parts), self.weights @ np.asarray(wholes))

    def means(self, values: np.ndarray) -> np.ndarray:
        """Per sample: the mean of the photos' values."""
        return self.ratios(values, np.ones(len(values)))

    def measure(
        self,
        name: str,
        values: np.ndarray,
        label: str | None = None,
        used: np.ndarray | None = None,
        interval: tuple[float, float] | None = None,
    ) -> Measure:
        """From a value for each sample. `used` marks the photos that it rests on, if not all."""
        value, resamples = values[0], values[1:]
        groups = len(np.unique(self._groups if used is None else self._groups[used]))
        if interval is None and groups >= _LEAST_GROUPS and not np.isnan(value):
            low, high = np.nanquantile(resamples, [0.025, 0.975])
            interval = (low, high) if low < high else None
        low, high = interval or (np.nan, np.nan)
        # Rounded, as a run stores them as text.
        stored = tuple(float(f"{one:.6g}") for one in resamples)
        return ResampledMeasure(name, value, low, high, label, stored, groups)

    def mean(
        self, name: str, values: np.ndarray, label: str | None, bounds: Bounds = (None, None)
    ) -> Measure:
        """The mean of one value per photo, with Student's interval."""
        interval = mean_interval(values, self._groups, bounds)
        return self.measure(name, self.means(values), label, interval=interval)

    def share(
        self, name: str, hits: np.ndarray, counts: np.ndarray, label: str | None = None
    ) -> Measure:
        """From each photo's number of hits and of tries, with Wilson's interval."""
        hits, counts = hits.astype(int), counts.astype(int)
        tries = [n < hit for hit, count in zip(hits, counts, strict=True) for n in range(count)]
        interval = grouped_share_interval(tries, np.repeat(self._groups, counts))
        return self.measure(name, self.ratios(hits, counts), label, counts > 0, interval)


def divided(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """NaN where the whole is 0."""
    return np.asarray(parts / np.where(wholes == 0, np.nan, wholes))


def totals_by_score(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Samples × distinct scores, the highest first: the summed weights of the photos with each."""
    order = np.argsort(-scores)
    starts = np.unique(-scores[order], return_index=True)[1]
    return np.asarray(np.add.reduceat(weights[:, order], starts, axis=1))


def class_mean(by_class: Sequence[np.ndarray]) -> np.ndarray:
    """Per sample: the mean over the classes that have a value in it."""
    values = np.reshape(by_class, (-1, 1 + _RESAMPLES))
    return divided(np.nansum(values, axis=0), np.isfinite(values).sum(0))
