"""Accuracy, recall and precision on some of a model's predictions."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import pandas as pd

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


def measured_on(rows: pd.DataFrame, rate: RateName, label: str | None) -> pd.DataFrame:
    """The predictions of which this rate is the share that is right."""
    if rate == "accuracy":
        return rows
    return rows[rows["label" if rate == "recall" else "predicted"] == label]
