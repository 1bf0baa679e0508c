"""Limits on accuracy, recall and precision, on all photos or on each slice."""

import math
from collections.abc import Iterator
from dataclasses import asdict

import pandas as pd

from xaibench import Task
from xaibench.contracts import Plan, Run
from xaibench.errors import listing
from xaibench_release.limits.coverage import (
    Measurement,
    evaluation_pool,
    in_scope,
    named_classes,
    no_result,
    photo_gaps,
)
from xaibench_release.limits.quality import measure_quality
from xaibench_release.limits.settings import WORST, Settings
from xaibench_release.rates import Rate, measured_on, names_class
from xaibench_release.slices.columns import Slice, metadata_table, slices_of, stored_slices

# With fewer, one mistake more or less moves a rate by over ten points.
_LEAST_PHOTOS_OF_A_SLICE = 10


def measure_rates(run: Run, plan: Plan, limit: Settings) -> Iterator[Measurement]:
    for model in limit.models(plan):
        task = plan.tasks[model]
        if limit.quality or (task.is_spatial and limit.rate != "accuracy" and not limit.slice):
            yield from measure_quality(run, plan, limit, model)
        else:
            yield _measure_rate(run, plan, limit, model)


def _measure_rate(run: Run, plan: Plan, limit: Settings, model: str) -> Measurement:
    task = plan.tasks[model]
    photos = in_scope(run.images, limit).dropna(subset="label")
    rows = run.grouped(in_scope(run.predictions, limit))
    rows = rows[rows["model"] == model]
    if len(rows) and rows["correct"].isna().all() and task.name != "classification":
        gap = f"in {task.name} this model has no right and wrong photos. Limit its `quality`"
        return Measurement(f"the {limit.rate} of {model}", math.nan, [gap])
    rows = rows.dropna(subset="correct")
    classes: list[str | None] = [limit.label]
    if limit.label is None and limit.rate != "accuracy":
        classes = [name for name in plan.classes if name not in limit.skip_classes]
    if limit.label is not None and limit.rate == "recall":
        # Its own lost photos must not hide among those of a larger class.
        photos = photos[names_class(photos["label"], limit.label, task)]
        rows = rows[names_class(rows["label"], limit.label, task)]
    losses = {
        "were skipped": evaluation_pool(photos, plan)["skipped"].notna(),
        "gave no prediction": rows["predicted"].isna(),
    }
    measured = rows.dropna(subset="predicted")["label"]
    expected = named_classes(plan, photos["label"])
    if limit.label is not None and limit.rate == "recall":
        expected = expected[expected == limit.label]
    gaps = photo_gaps(limit, losses, expected, named_classes(plan, measured))
    slices: list[Slice | None] = [None]
    if limit.slice:
        slices = list(_slices(run, plan, model, limit.slice))
        gaps += _failed_slicing(run, plan) if limit.slice == WORST else []
    return _lowest_rate(rows, task, limit, model, classes, slices, gaps)


def _lowest_rate(
    rows: pd.DataFrame,
    task: Task,
    limit: Settings,
    model: str,
    classes: list[str | None],
    slices: list[Slice | None],
    gaps: list[str],
) -> Measurement:
    """Over these classes and slices. None stands for all classes together, or for all photos."""
    assert limit.rate
    subject = f"the {limit.rate} of {model}"
    if limit.rate != "accuracy":
        subject += f" for {'every class' if limit.label is None else limit.label}"
    if limit.slice:
        subject += " in every slice" if limit.slice == WORST else f" in every {limit.slice}"
    least = _LEAST_PHOTOS_OF_A_SLICE if limit.slice else 1
    rates, too_small = {}, []
    for one in slices:
        inside = rows if one is None else rows[rows["image"].isin(one.images)]
        for label in classes:
            if len(measured := measured_on(inside, limit.rate, label, task)) >= least:
                rates[one, label] = Rate.of(measured)
            elif one and one.origin == "column":
                too_small.append(str(one))
    unmeasured = [label for label in classes if label not in {label for _, label in rates}]
    if unmeasured and limit.slice:
        of_class = "" if limit.rate == "accuracy" else f" for {listing(unmeasured)}"
        gaps = [*gaps, f"no slice has {least} photos to measure it on{of_class}. Add photos"]
    elif unmeasured and limit.rate == "precision":
        gaps = [*gaps, f"no photo is predicted as {listing(unmeasured)}"]
    if not rates:
        return Measurement(subject, math.nan, gaps)
    (worst, label), rate = min(rates.items(), key=lambda pair: pair[1].value)
    remark = f" for {label}" if len(classes) > 1 else ""
    if worst:
        remark += f" where {worst}"
    if limit.rate != "accuracy" or worst:
        remark += f" ({rate.n} photos; 95% interval {rate.low:.2f} to {rate.high:.2f})"
    if too_small:
        remark += f". Too few photos to judge: {listing(dict.fromkeys(too_small), 5)}"
    details = asdict(rate) | {"model": model, "class": label, "slice": worst and str(worst)}
    return Measurement(subject, rate.value, gaps, remark, details)


def _slices(run: Run, plan: Plan, model: str, wanted: str) -> Iterator[Slice]:
    """Those of the analysis `slices`; without it, or for one column, those of the table."""
    if wanted == WORST and slicing_analyses(plan):
        yield from stored_slices(run, model)
        return
    table = metadata_table(plan.items)
    table = table.loc[run.predictions.dropna(subset="correct")["image"].unique()]
    chosen = table if wanted == WORST else table[[wanted]]
    yield from (one for one in slices_of(chosen) if not one.is_trial)


def slicing_analyses(plan: Plan) -> list[str]:
    return [entry.id for entry in plan.analyses.values() if entry.component.name == "slices"]


def _failed_slicing(run: Run, plan: Plan) -> list[str]:
    sections = (one for one in run.index["sections"] if one["id"] in slicing_analyses(plan))
    return [no_result(one["id"], one["note"]) for one in sections if one["status"] != "ok"]
