"""Intervals and paired tests for columns of scores. NaN is a missing score; a group is one draw."""

import math

import numpy as np
import pandas as pd

from xaibench.stats import mean_interval

FEWEST_GROUPS = 5
"""Below this, resampling says nothing about the spread."""
_RESAMPLES = 2000
_FLIPS_AT_ONCE = 2048


def group_totals(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per group and column, the sum and the number of values."""
    grouped = pd.DataFrame(values).groupby(groups)
    return grouped.sum().to_numpy(float), grouped.count().to_numpy(float)


def bootstrap_intervals(
    values: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's 95% studentised bootstrap interval for its mean, resampling whole groups.

    Studentising keeps the coverage on few, skewed scores, where plain percentiles are too narrow.
    Neither side is narrower than Student's, which keeps it on scores with few distinct values.
    """
    table = pd.DataFrame(values)
    means = table.mean().to_numpy()
    sums, counts = group_totals(values - means, groups)
    draws = random.multinomial(len(sums), np.full(len(sums), 1 / len(sums)), _RESAMPLES)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = (draws @ sums) / (draws @ counts)
        squares = draws @ sums**2 - 2 * shifts * (draws @ (sums * counts))
        spreads = np.sqrt((squares + shifts**2 * (draws @ counts**2)).clip(min=0))
        pivots = np.sort(np.nan_to_num((draws @ sums) / spreads, posinf=1e12, neginf=-1e12), axis=0)
        error = np.sqrt((sums**2).sum(0)) / counts.sum(0)
    tail = round(0.025 * _RESAMPLES) - 1
    scored = (counts > 0).sum(0)
    reach = np.array([pivots[-1 - tail], -pivots[tail]]) * error
    for column, known in enumerate(~np.isnan(values).T):
        low, high = mean_interval(values[known, column], groups[known])
        reach[:, column] = np.fmax(reach[:, column], (high - low) / 2)
    ends = means + reach * [[-1], [1]]
    # A resample of equal values has no spread, and would put an end at infinity.
    ends = ends.clip(table.min().to_numpy(), table.max().to_numpy())
    low, high = np.where(scored >= FEWEST_GROUPS, ends, np.nan)
    return low, high


def sign_flip_tests(sums: np.ndarray, flips: int, random: np.random.Generator) -> np.ndarray:
    """Two-sided p-values for columns of paired differences, summed per group.

    If two explainers are interchangeable, each group's sum is as likely to have the other sign.
    Every pattern of signs is tried if there are at most `flips`; otherwise that many at random.
    """
    exact = 2 ** len(sums) <= flips
    total = 2 ** len(sums) if exact else flips
    reach = np.abs(sums.sum(0)) - 1e-9 * np.abs(sums).sum(0)
    hits = np.zeros(sums.shape[1])
    for start in range(0, total, _FLIPS_AT_ONCE):
        numbers = np.arange(start, min(start + _FLIPS_AT_ONCE, total))
        if exact:
            bits = (numbers[:, None] >> np.arange(len(sums))) & 1
        else:
            bits = random.integers(2, size=(len(numbers), len(sums)))
        hits += (np.abs((2.0 * bits - 1) @ sums) >= reach).sum(0)
    return hits / total if exact else (hits + 1) / (total + 1)


def groups_needed(pairs: int, level: float) -> int:
    """The fewest groups with which even a clean sweep passes the corrected test."""
    return math.ceil(math.log2(2 * max(pairs, 1) / level))
