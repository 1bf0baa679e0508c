"""A two-class model, read as catching the defect, and its two kinds of mistake."""

import math
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench_standard.analyses.classification.calibration import Forecasts
from xaibench_standard.analyses.classification.defect_names import defect_among
from xaibench_standard.analyses.classification.shares import Share

_DEFAULT_THRESHOLD = 0.5
# Stands in for infinite log-odds, which scikit-learn refuses.
_LARGEST = 1e300


@dataclass(frozen=True)
class Point:
    """The two kinds of mistake at one threshold."""

    threshold: float
    origin: str
    """Where the threshold comes from."""
    escapes: Share
    false_rejects: Share

    @classmethod
    def of(cls, threshold: float, origin: str, photos: pd.DataFrame, flagged: pd.Series) -> Self:
        positive, groups = photos["positive"], photos["group"]
        escapes = Share.among(~flagged[positive], groups[positive])
        return cls(threshold, origin, escapes, Share.among(flagged[~positive], groups[~positive]))

    @property
    def precision(self) -> float:
        caught = self.escapes.count - self.escapes.hits
        flagged = caught + self.false_rejects.hits
        return caught / flagged if flagged else math.nan


@dataclass(frozen=True)
class Detector:
    """A two-class model, read as catching its positive class."""

    model: str
    classes: list[str]
    positive: str
    """The defect; where that isn't known, the second class."""
    knows_defect: bool
    threshold: float | None
    photos: pd.DataFrame
    """The labelled evaluation photos, with the columns of `with_scores` and `flagged`."""

    @classmethod
    def of(
        cls, evidence: xaibench.Evidence, name: str, rows: pd.DataFrame, defect: str | None
    ) -> Self:
        model = evidence.models[name]
        defect = defect or defect_among(model.classes)
        positive = defect or model.classes[1]
        logits = [
            evidence.outputs(name, image) if has_outputs else torch.full((2,), math.nan)
            for image, has_outputs in zip(rows["image"], rows["predicted"].notna(), strict=True)
        ]
        photos = with_scores(rows, torch.stack(logits), model.classes, positive)
        # A photo without a prediction counts as a mistake, as it does for accuracy.
        photos["flagged"] = photos["positive"] == (rows["predicted"] == rows["label"])
        return cls(name, model.classes, positive, bool(defect), model.task.threshold, photos)

    @property
    def is_second(self) -> bool:
        return self.positive == self.classes[1]

    @property
    def negative(self) -> str:
        return self.classes[0] if self.is_second else self.classes[1]

    @property
    def scored(self) -> pd.DataFrame:
        return self.photos.dropna(subset="log_odds")

    def forecasts(self) -> Forecasts:
        second = self.scored["probability"].to_numpy()
        chance = second if self.is_second else 1 - second
        return Forecasts(self.positive, chance, self.scored["positive"].to_numpy())

    def in_use(self) -> Point:
        origin = "default" if self.threshold is None else "spec"
        threshold = self.threshold or _DEFAULT_THRESHOLD
        return Point.of(threshold, origin, self.photos, self.photos["flagged"])

    def mistakes(self, point: Point) -> str:
        """Both kinds, as the predicate of a sentence about the model."""
        escapes = point.escapes.in_words(self.positive)
        false_rejects = point.false_rejects.in_words(self.negative)
        if self.knows_defect:
            return f"lets {escapes} escape, and falsely rejects {false_rejects}"
        return f"takes {escapes} for {self.negative}, and {false_rejects} for {self.positive}"


def with_scores(
    rows: pd.DataFrame, logits: Tensor, classes: list[str], positive: str
) -> pd.DataFrame:
    """With `positive`, the `log_odds` of that class, and the second class's `probability`."""
    logits, index = logits.double(), classes.index(positive)
    # Log-odds still rank photos whose probabilities round to 1. A logit may be minus infinity.
    log_odds = (logits[:, index] - logits[:, 1 - index]).nan_to_num(math.nan, _LARGEST, -_LARGEST)
    return rows[["image", "group"]].assign(
        positive=rows["label"] == positive,
        log_odds=log_odds.numpy(),
        probability=logits.softmax(1)[:, 1].numpy(),
    )
