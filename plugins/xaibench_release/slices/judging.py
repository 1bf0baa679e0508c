"""Which of a model's predictions count as mistakes, for any task."""

import numpy as np
import pandas as pd

import xaibench
from xaibench_release.slices.weakness import Outcomes

ALL = "all photos"
"""The one stratum of photos that have no labels but their masks."""
_RIGHT_SHARE = 0.75
"""Where a task has only larger and smaller errors, the worst quarter are the mistakes."""
_NEGLIGIBLE = 0.05
"""Of an error of 1, which a useless answer has."""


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
