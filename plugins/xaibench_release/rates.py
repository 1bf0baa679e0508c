"""Accuracy, recall and precision on some of a model's predictions."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import pandas as pd

import xaibench
from xaibench.stats import grouped_share_interval

RateName = Literal["accuracy", "recall", "precision"]


@dataclass(frozen=True)
class Rate:
    """The share of `n` photos that a model gets right, with its 95% interval."""

    n: int
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """From predictions with the columns `correct` and `group`."""
        right = rows["correct"].astype(bool)
        value = float(right.mean()) if len(rows) else math.nan
        return cls(len(rows), value, *map(float, grouped_share_interval(right, rows["group"])))

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%}, {self.n} photos)"


def measured_on(
    rows: pd.DataFrame, rate: RateName, label: str | None, task: xaibench.Task
) -> pd.DataFrame:
    """The predictions of which this rate is the share that is `correct`."""
    if rate == "accuracy":
        return rows
    is_true, is_said = (names_class(rows[column], label, task) for column in ("label", "predicted"))
    # Of several labels, only this one has to be right.
    rows = rows.assign(correct=rows["correct"].astype(bool) | (is_true & is_said))
    return rows[is_true if rate == "recall" else is_said]


def names_class(cells: pd.Series, label: str | None, task: xaibench.Task) -> pd.Series:
    """Which of these labels or predictions name a class."""
    named = [isinstance(cell, str) and label in task.classes_in(cell) for cell in cells]
    return pd.Series(named, cells.index, dtype=bool)
