"""Figures of quality with their 95% intervals. The photos of one group count as one draw."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xaibench.contracts import Measure
from xaibench.stats import grouped_share_interval

_RESAMPLES = 200
# A bootstrap of fewer groups is too sure of itself.
_LEAST_GROUPS = 10


def share(name: str, hits: ArrayLike, groups: ArrayLike, label: str | None = None) -> Measure:
    values = np.asarray(hits, bool)
    value = float(values.mean()) if len(values) else math.nan
    return Measure(name, value, *grouped_share_interval(values, groups), label)


def resampled(
    name: str,
    figure: Callable[[np.ndarray], float],
    groups: Sequence[str] | np.ndarray,
    label: str | None = None,
) -> Measure:
    """By the bootstrap. `figure` takes how often each photo counts, and may give NaN."""
    codes, distinct = pd.factorize(np.asarray(groups))
    value = figure(np.ones(len(codes)))
    if len(distinct) < _LEAST_GROUPS or math.isnan(value):
        return Measure(name, value, label=label)
    chances = np.full(len(distinct), 1 / len(distinct))
    draws = np.random.default_rng(0).multinomial(len(distinct), chances, _RESAMPLES)
    low, high = np.nanquantile([figure(counts[codes]) for counts in draws], [0.025, 0.975])
    return (
        Measure(name, value, low, high, label) if low < high else Measure(name, value, label=label)
    )


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
