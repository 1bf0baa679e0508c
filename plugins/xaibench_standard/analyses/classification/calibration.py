"""Whether a model's probabilities can be taken at face value."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import Output
from xaibench_standard.analyses.classification import charts

_BINS = 10
# Enough for a steady 95th percentile of the error that chance gives.
_SIMULATIONS = 200


@dataclass(frozen=True)
class Forecasts:
    """The probability that a model gave to a class for each photo, and whether it was that one."""

    subject: str
    probability: np.ndarray
    came_true: np.ndarray

    @classmethod
    def of_predicted_class(cls, predictions: pd.DataFrame) -> Self:
        rows = predictions.dropna(subset="predicted")
        right = rows["predicted"] == rows["label"]
        return cls("the predicted class", rows["confidence"].to_numpy(float), right.to_numpy())

    @property
    def bins(self) -> np.ndarray:
        return np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], self.probability)

    def curve(self) -> pd.DataFrame:
        """Per tenth of the range: the mean probability, and how often the class was the label."""
        photos = pd.DataFrame({"probability": self.probability, "observed": self.came_true})
        by_bin = photos.groupby(self.bins)
        return by_bin.mean().assign(n=by_bin.size())

    def error(self, outcomes: np.ndarray) -> float:
        """The expected calibration error: the bins' mean gap, weighted by their sizes."""
        gaps = np.bincount(self.bins, outcomes - self.probability)
        return float(np.abs(gaps).sum() / len(outcomes))

    def error_by_chance(self, seed: int) -> float:
        """What 95% of perfectly calibrated models stay under. On few photos that is far from 0."""
        random, count = np.random.default_rng(seed), len(self.probability)
        errors = [self.error(random.random(count) < self.probability) for _ in range(_SIMULATIONS)]
        return float(np.quantile(errors, 0.95))


def outputs(forecasts: dict[str, Forecasts], seed: int) -> Iterator[Output]:
    """A sentence per model, a table and a chart."""
    forecasts = {model: one for model, one in forecasts.items() if len(one.probability)}
    rows = []
    for model, one in forecasts.items():
        error, by_chance = one.error(one.came_true), one.error_by_chance(seed)
        rows.append([model, error, by_chance, np.mean((one.probability - one.came_true) ** 2)])
        verdict = "which chance can explain"
        if error > by_chance:
            verdict = "so it can't be taken at face value"
        yield xaibench.Text(
            f"The probability that {model} gives to {one.subject} is off by {100 * error:.1f} "
            f"points on average (the expected calibration error), {verdict}: a calibrated model "
            f"would show up to {100 * by_chance:.1f} on this many photos."
        )
    if rows:
        table = pd.DataFrame(rows, columns=["model", "error", "error_by_chance", "brier"])
        yield xaibench.Table("calibration", table, in_report=False)
        curves = {model: (one.subject, one.curve()) for model, one in forecasts.items()}
        caption = "Calibration, with 95% intervals. A calibrated model lies on the diagonal."
        yield xaibench.Figure("calibration", charts.reliability(curves), caption)
