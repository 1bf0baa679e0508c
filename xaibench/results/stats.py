"""Means and shares with 95% intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_Z = 1.959963984540054
SUMMARY_COLUMNS = ["n", "left_out", "mean", "sd", "low", "high"]


def mean_interval(values: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float]:
    """Student's t interval. Values of one group, such as photos of one part, count as one draw."""
    from scipy.special import stdtrit

    numbers = np.asarray(values, dtype=float)
    codes = np.arange(len(numbers)) if groups is None else pd.factorize(np.asarray(groups))[0]
    count = len(np.unique(codes))
    if count < 2:
        return math.nan, math.nan
    mean = numbers.mean()
    residuals = np.bincount(codes, weights=numbers - mean)
    error = math.sqrt(count / (count - 1) * (residuals**2).sum()) / len(numbers)
    half_width = stdtrit(count - 1, 0.975) * error
    return float(mean - half_width), float(mean + half_width)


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


def summarise(rows: pd.DataFrame, by: Sequence[str], value: str = "value") -> pd.DataFrame:
    """Per combination of `by`: n, how many were left out, the mean, its spread and its interval.

    Rows without a value are left out. A `group` column, if there is one, widens the interval.
    """
    lines: list[list[Any]] = []
    for labels, part in rows.groupby(list(by), sort=False, dropna=False):
        kept = part[part[value].notna()]
        numbers = kept[value].astype(float)
        interval = mean_interval(numbers, kept.get("group"))
        counts = [len(kept), len(part) - len(kept)]
        lines.append([*labels, *counts, numbers.mean(), numbers.std(), *interval])
    return pd.DataFrame(lines, columns=[*by, *SUMMARY_COLUMNS])


def accuracy(predictions: pd.DataFrame, by: Sequence[str] = ("model",)) -> pd.DataFrame:
    """Per combination of `by`: n, the accuracy and its interval, over the labelled photos.

    With a `group` column, the interval uses the smaller effective n that the groups leave.
    """
    lines = []
    labelled = predictions[predictions["label"].notna()]
    for labels, part in labelled.groupby(list(by), sort=False):
        right = part["label"] == part["predicted"]
        share, count = right.mean(), float(len(part))
        if "group" in part:
            variance = ((right - share).groupby(part["group"]).sum() ** 2).sum() / count**2
            count = (
                min(count, share * (1 - share) / variance) if variance else part["group"].nunique()
            )
        lines.append([*labels, len(part), share, *share_interval(share * count, count)])
    return pd.DataFrame(lines, columns=[*by, "n", "accuracy", "low", "high"])


def class_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Per model and true class: n, precision, recall and F1, over the labelled photos."""
    lines = []
    for model, part in predictions[predictions["label"].notna()].groupby("model", sort=False):
        for label, own in part.groupby("label"):
            hits, called = (own["predicted"] == label).sum(), (part["predicted"] == label).sum()
            rates = [hits / max(called, 1), hits / len(own), 2 * hits / (called + len(own))]
            lines.append([model, label, len(own), *rates])
    return pd.DataFrame(lines, columns=["model", "class", "n", "precision", "recall", "f1"])
