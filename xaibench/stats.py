"""Means and shares with 95% intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Bounds = tuple[float | None, float | None]
"""The least and the greatest possible value, or None."""
_Z = 1.959963984540054  # the normal distribution's 97.5th percentile
SUMMARY_COLUMNS = ["n", "left_out", "mean", "sd", "low", "high"]
_ROUNDING = 1e-6


def mean_interval(
    values: ArrayLike, groups: ArrayLike | None = None, bounds: Bounds = (None, None)
) -> tuple[float, float]:
    """Student's t interval. Values of one group, such as photos of one part, count as one draw.

    It is cut off at `bounds`, the least and the greatest possible value.
    """
    from scipy.special import stdtrit

    numbers = np.asarray(values, dtype=float)
    codes = np.arange(len(numbers)) if groups is None else pd.factorize(np.asarray(groups))[0]
    count = len(np.unique(codes))
    if count < 2:
        return math.nan, math.nan
    mean = numbers.mean()
    residuals = np.bincount(codes, weights=numbers - mean)
    error = math.sqrt(count / (count - 1) * (residuals**2).sum()) / len(numbers)
    # A large group pulls the mean to itself, which shrinks its own residual. So the error is at
    # least that of a weighted mean of the groups' means.
    sizes = np.bincount(codes)
    least_error = (residuals / sizes).std(ddof=1) / math.sqrt(_effective_count(sizes))
    half_width = stdtrit(count - 1, 0.975) * max(error, least_error)
    low, high = mean - half_width, mean + half_width
    least, most = bounds
    # Bounds that the values break belong to another task, as a probability's do in a regression.
    if least is not None and numbers.min() >= least - _ROUNDING:
        low = max(low, min(least, mean))
    if most is not None and numbers.max() <= most + _ROUNDING:
        high = min(high, max(most, mean))
    return float(low), float(high)


def _effective_count(sizes: ArrayLike) -> float:
    """How many independent values a mean over groups of these sizes is worth (Kish)."""
    return float(np.sum(sizes) ** 2 / np.square(sizes).sum())


def grouped_share_interval(hits: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float]:
    """Wilson's interval for the share of true values. A group counts as one draw at most."""
    values = np.asarray(hits, dtype=float)
    if groups is None or not len(values):
        return share_interval(values.sum(), len(values))
    share, codes = values.mean(), pd.factorize(np.asarray(groups))[0]
    count = _effective_count(np.bincount(codes))
    if variance := (np.bincount(codes, weights=values - share) ** 2).sum() / len(values) ** 2:
        count = min(count, share * (1 - share) / variance)
    return share_interval(share * count, count)


def share_interval(hits: float, count: float) -> tuple[float, float]:
    """Wilson's interval for a proportion."""
    if count == 0:
        return math.nan, math.nan
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half_width = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


def holm(p_values: ArrayLike) -> np.ndarray:
    """P-values adjusted so that the chance of any false alarm stays below their level."""
    given = np.asarray(p_values, dtype=float)
    order, adjusted = np.argsort(given), np.empty(len(given))
    adjusted[order] = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1))
    return adjusted.clip(max=1)


def in_turns(photos: pd.DataFrame, by: str, seed: int) -> pd.DataFrame:
    """Shuffled so that the first rows are an even sample of the values of `by`.

    Every `group` has its first photo before any has its second. Adding an `image` leaves the
    others' random order as it was.
    """
    names = [f"{seed}:{name}".encode(errors="surrogatepass") for name in photos["image"]]
    lots = pd.util.hash_array(np.array(names, object))
    mixed = photos.iloc[lots.argsort()]
    mixed = mixed.iloc[mixed.groupby([by, "group"]).cumcount().to_numpy().argsort(kind="stable")]
    return mixed.iloc[mixed.groupby(by).cumcount().to_numpy().argsort(kind="stable")]


def summarise(
    rows: pd.DataFrame,
    by: Sequence[str],
    value: str = "value",
    bounds: Bounds | Mapping[str, Bounds] = (None, None),
) -> pd.DataFrame:
    """Per combination of `by`: n, how many were left out, the mean, its spread and its interval.

    Rows without a value are left out. A `group` column, if there is one, widens the interval.
    It stays within `bounds`: one pair, or if `by` has "metric", one per metric as in `run.bounds`.
    """
    lines: list[list[Any]] = []
    for labels, part in rows.groupby(list(by), sort=False, dropna=False):
        kept = part[part[value].notna()]
        numbers = kept[value].astype(float)
        own = bounds[part["metric"].iloc[0]] if isinstance(bounds, Mapping) else bounds
        interval = mean_interval(numbers, kept.get("group"), own)
        if tuple(own) == (0, 1) and len(kept) > 1 and set(numbers) in ({0}, {1}):
            # Twenty misses have no spread, and yet leave room for hits.
            interval = grouped_share_interval(numbers, kept.get("group"))
        counts = [len(kept), len(part) - len(kept)]
        lines.append([*labels, *counts, numbers.mean(), numbers.std(), *interval])
    return pd.DataFrame(lines, columns=[*by, *SUMMARY_COLUMNS])


def accuracy(predictions: pd.DataFrame, by: Sequence[str] = ("model",)) -> pd.DataFrame:
    """Per combination of `by`: n, the accuracy and its interval, over the photos that are judged.

    With a `group` column, the interval uses the smaller effective n that the groups leave.
    """
    lines = []
    for labels, part in predictions.dropna(subset="correct").groupby(list(by), sort=False):
        right = part["correct"].astype(bool)
        interval = grouped_share_interval(right, part.get("group"))
        lines.append([*labels, len(part), right.mean(), *interval])
    return pd.DataFrame(lines, columns=[*by, "n", "accuracy", "low", "high"])


def class_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Per model and true class: n, precision, recall and F1, over the labelled photos."""
    from sklearn.metrics import precision_recall_fscore_support

    lines = []
    for model, part in predictions.dropna(subset="label").groupby("model", sort=False):
        classes = sorted(set(part["label"]))
        *rates, counts = precision_recall_fscore_support(
            part["label"], part["predicted"].fillna(""), labels=classes, zero_division=0
        )
        lines += [[model, *row] for row in zip(classes, counts, *rates, strict=True)]
    return pd.DataFrame(lines, columns=["model", "class", "n", "precision", "recall", "f1"])
