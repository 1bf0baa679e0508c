"""Limits on a task's own measures, such as MAE or mAP."""

import math
import re
import unicodedata
from collections.abc import Iterator

from xaibench.contracts import Plan, Run
from xaibench_release.limits.coverage import (
    Measurement,
    evaluation_pool,
    named_classes,
    photo_gaps,
)
from xaibench_release.limits.settings import Settings


def measure_quality(run: Run, plan: Plan, limit: Settings, model: str) -> Iterator[Measurement]:
    """One of the task's own measures: overall, for the limit's class, or for every class."""
    name, rows = str(limit.quality or limit.rate), run.quality
    rows = rows[(rows["model"] == model) & (rows["name"].map(plain_name) == plain_name(name))]
    predictions = run.predictions[run.predictions["model"] == model]
    photos = evaluation_pool(run.images, plan)
    losses = {
        "were skipped": photos["skipped"].notna(),
        "gave no prediction": predictions["predicted"].isna(),
    }
    measured = predictions.dropna(subset="predicted")["label"]
    gaps = photo_gaps(
        limit, losses, named_classes(plan, photos["label"]), named_classes(plan, measured)
    )
    if limit.label is not None:
        rows = rows[rows["label"] == limit.label]
    elif limit.skip_classes and rows["label"].isna().any():
        gaps.append(f"{name} is of all classes together, so it can't skip any")
    if (rows := rows[~rows["label"].isin(limit.skip_classes)]).empty:
        of_class = "" if limit.label is None else f" for {limit.label}"
        gaps.append("the run has no such figure. Check the labels, and the model's `threshold`")
        yield Measurement(f"the {name} of {model}{of_class}", math.nan, gaps)
    for row in rows.itertuples():
        label = row.label if isinstance(row.label, str) else None
        subject = f"the {row.name} of {model}{f' for {label}' if label else ''}"
        remark = "" if math.isnan(row.low) else f" (95% interval {row.low:.3g} to {row.high:.3g})"
        details = {"model": model, "class": label, "low": row.low, "high": row.high}
        yield Measurement(subject, row.value, gaps, remark, details)


def plain_name(measure: str) -> str:
    """Equal for `R²` and `r2`, and for `mean IoU` and `mean-iou`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", measure)).casefold()
