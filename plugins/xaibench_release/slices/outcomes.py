"""Which of a model's predictions count as mistakes, for any task."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

import xaibench

ALL = "all photos"
"""The one stratum of photos that have no labels but their masks."""
_RIGHT_SHARE = 0.75
"""Where a task has only larger and smaller errors, the worst quarter are the mistakes."""
_NEGLIGIBLE = 0.05
"""An error up to this is never a mistake. That of a useless answer is about 1."""


class Outcomes:
    """One model's judged predictions, with the columns image, label, predicted, correct, group."""

    def __init__(self, rows: pd.DataFrame, are_classes: bool = True, criterion: str = "") -> None:
        self.rows = rows
        self.are_classes = are_classes
        """False where `label` only sorts the photos, as the ranges of a regression do."""
        self.criterion = criterion
        """What counts as right, where the task itself doesn't say."""
        self.wrong = ~rows["correct"].to_numpy(bool)
        self.labels, self.predicted, self.groups = (
            pd.factorize(rows[column], use_na_sentinel=False)[0]
            for column in ("label", "predicted", "group")
        )

    def inside(self, images: Iterable[str]) -> np.ndarray:
        return np.asarray(self.rows["image"].isin(images))

    def only(self, kept: np.ndarray) -> "Outcomes":
        return Outcomes(self.rows[kept], self.are_classes, self.criterion)


def strata(evidence: xaibench.Evidence, rows: pd.DataFrame) -> pd.Series:
    """What stands for each photo's class: for a classifier, its label."""
    return rows["image"].map({name: item.drawn_as for name, item in evidence.photos.items.items()})


def outcomes_of(evidence: xaibench.Evidence, model: str) -> Outcomes | None:
    """None if no prediction can be judged."""
    rows, task = evidence.grouped(evidence.predictions), evidence.models[model].task
    rows = rows[rows["model"] == model]
    rows = rows.assign(truth=rows["label"], said=rows["predicted"], label=strata(evidence, rows))
    if rows["correct"].notna().any():
        rows = rows.dropna(subset="correct")
        are_classes = bool((rows["label"] == rows["truth"]).all())
        # Numbers would give each photo a stratum of its own.
        is_number = not (are_classes or task.has_probabilities)
        return Outcomes(rows.assign(predicted=ALL) if is_number else rows, are_classes)
    if not (predictions := evidence.predictions_of(model)):
        return None
    scaled = task.scaled_to(predictions)
    errors = {one.item.name: scaled.error(one) for one in predictions}
    rows = rows.assign(error=rows["image"].map(errors).astype(float)).dropna(subset="error")
    if rows.empty:
        return None
    # Where over a quarter tie for the largest error, those are the mistakes.
    lesser = rows["error"][rows["error"] < rows["error"].max()]
    most = min(rows["error"].quantile(_RIGHT_SHARE), lesser.max() if len(lesser) else 0)
    most = max(most, _NEGLIGIBLE)
    rows = rows.assign(
        correct=rows["error"] <= most,
        label=rows["label"].fillna(ALL),
        predicted=ALL,
        confidence=np.nan,
    )
    criterion = f"a photo counts as right if its {task.error_name} is at most {most:.2g}"
    return Outcomes(rows, are_classes=False, criterion=criterion)
