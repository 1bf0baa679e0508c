"""`require:`, which makes a run a gate. A limit is met only by what was measured."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any, Self, get_args

import pandas as pd
from pydantic import Field, model_validator

from xaibench import InputError, Task
from xaibench.contracts import Gap, Names, Plan, Requirement, Run, Verdict
from xaibench.errors import check_among, listing
from xaibench_release.rates import Rate, RateName, measured_on, naming, plain_name
from xaibench_release.slices.columns import Slice, metadata_table, slices_of, stored_slices

_WORST = "worst"
_LEAST_PHOTOS_OF_A_SLICE = 10
_MOST_FINDINGS_LISTED = 20


@dataclass(frozen=True)
class Measurement:
    """One figure that a limit bounds."""

    subject: str
    value: float
    gaps: list[str]
    """What the figure leaves out, and how to put that right. Any of these misses the limit."""
    remark: str = ""
    """What follows the figure in its sentence."""
    details: dict[str, Any] = field(default_factory=dict)


class Limit(Requirement):
    """One requirement: a bound on accuracy, recall, precision, a task's own measure of quality, a
    metric's mean, or findings.
    """

    name = "limit"
    accuracy: float | None = Field(None, ge=0, le=1)
    """The least accuracy."""
    recall: float | None = Field(None, ge=0, le=1)
    """The least share of a class's photos that are predicted as it."""
    precision: float | None = Field(None, ge=0, le=1)
    """The least share of a class's predictions that are right."""
    label: str | None = Field(None, alias="class")
    """The class of a recall, a precision or a measure of quality. By default every class."""
    slice: str | None = None
    """`worst` holds every slice with ten photos to the limit; a column's name, those of it."""
    quality: str | None = None
    """A measure of the model's task, such as MAE, AUROC, IoU or mAP, to bound by min or max."""
    metric: str | None = None
    """A metric's id, whose means are bounded by min or max."""
    findings: str | None = None
    """A kind of finding, whose confirmed and suspected ones are counted."""
    min: float | None = None
    """The least value of a quality or of a metric's mean."""
    max: float | None = None
    """The greatest value of those, or the most findings."""
    model: str | None = None
    """The id of the one model that the limit is about. By default all."""
    explainer: str | None = None
    """The explainer whose mean of a metric is bounded. By default all but the controls."""
    skip_classes: Names = []
    """Classes that the limit is not about. Any other class that wasn't measured misses it."""
    max_unmeasured: float = Field(0.02, ge=0, le=1)
    """The share of the photos that may be skipped, or give no prediction or no score."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        subjects = (*get_args(RateName), "quality", "metric", "findings")
        if sum(getattr(self, subject) is not None for subject in subjects) != 1:
            raise ValueError(f"a limit takes exactly one of {listing(subjects)}")
        if (self.metric or self.quality) and self.min is None and self.max is None:
            raise ValueError(f"a limit on {self.quality or 'a metric'} needs min or max")
        if self.rate and (self.min, self.max) != (None, None):
            raise ValueError(f"{self.rate} is itself the least value, and takes no min or max")
        if self.label is not None and self.rate not in ("recall", "precision") and not self.quality:
            raise ValueError("only a limit on recall or precision takes a class, or one on quality")
        if self.label in self.skip_classes:
            raise ValueError("a limit can't skip its own class")
        if self.slice and not self.rate:
            raise ValueError("only a limit on accuracy, recall or precision takes a slice")
        if self.explainer and not self.metric:
            raise ValueError("only a limit on a metric takes an explainer")
        return self

    @property
    def rate(self) -> RateName | None:
        """Which of accuracy, recall and precision it bounds, if any."""
        return next((name for name in get_args(RateName) if getattr(self, name) is not None), None)

    def check(self, plan: Plan) -> None:
        is_spatial = any(task.is_spatial for task in plan.tasks.values())
        if self.rate and not is_spatial and all(one.label is None for one in plan.items.values()):
            raise InputError(f"A limit on {self.rate} needs labels, and the dataset has none.")
        # Masks and YOLO's files name no classes, and a regression's outputs are none.
        own = plan.model_classes.values() if is_spatial or self.quality else ()
        check_among([self.label], chain(plan.classes, *own), "class of the dataset", "class")
        if self.quality:
            measures = {name for task in plan.tasks.values() for name in task.measures}
            if plain_name(self.quality) not in map(plain_name, measures):
                check_among([self.quality], measures, "measure of the model's task", "quality")
        if self.slice:
            columns = list(metadata_table(plan.items))
            check_among([self.slice], [_WORST, *columns], "column to slice by", "slice")
            if not (columns or _slicing_analyses(plan)):
                message = "There are no slices. Add the analysis `slices`, or columns to the table."
                raise InputError(message, ("slice",))
        check_among([self.model], plan.models, "model of this spec", "model")
        check_among([self.metric], plan.metrics, "metric of this spec", "metric")
        scored = plan.metrics[self.metric].explainers or () if self.metric else ()
        check_among([self.explainer], scored, "scored explainer", "explainer")
        kinds = {kind for entry in plan.analyses.values() for kind in entry.component.findings}
        check_among([self.findings], kinds, "finding of its analyses", "findings")

    def judge(self, run: Run, plan: Plan) -> Iterator[Verdict]:
        least = getattr(self, self.rate) if self.rate else self.min
        most = 0 if self.findings and self.min is None and self.max is None else self.max
        bounds = [f"at {w} {b:g}" for w, b in (("least", least), ("most", most)) if b is not None]
        measure = _findings if self.findings else _means if self.metric else _rates
        for measured in measure(run, plan, self):
            value, subject = measured.value, measured.subject
            if self.skip_classes:
                subject += f" (without {listing(self.skip_classes)})"
            within = (least is None or value >= least) and (most is None or value <= most)
            found = "could not be measured" if math.isnan(value) else f"is {value:.4g}"
            rule = f"{subject} must be {' and '.join(bounds)}"
            summary = f"{rule}, and {found}{measured.remark}"
            if measured.gaps:
                summary += f". Not covered: {'. Also, '.join(measured.gaps)}"
            figures = {"value": float(value), "least": least, "most": most, **measured.details}
            details = figures | {"not_covered": measured.gaps}
            yield Verdict(bool(within) and not measured.gaps, summary, rule, details)


def _rates(run: Run, plan: Plan, limit: Limit) -> Iterator[Measurement]:
    for model in _models(plan, limit):
        task = plan.tasks[model]
        if limit.quality or (task.is_spatial and limit.rate != "accuracy" and not limit.slice):
            yield from _quality(run, plan, limit, model)
        else:
            yield _rate(run, plan, limit, model)


def _quality(run: Run, plan: Plan, limit: Limit, model: str) -> Iterator[Measurement]:
    """One of the task's own measures: overall, for the limit's class, or for every class."""
    name, rows = str(limit.quality or limit.rate), run.quality
    rows = rows[(rows["model"] == model) & (rows["name"].map(plain_name) == plain_name(name))]
    predictions = run.predictions[run.predictions["model"] == model]
    photos = _evaluation_pool(run.images, plan)
    losses = {
        "were skipped": photos["skipped"].notna(),
        "gave no prediction": predictions["predicted"].isna(),
    }
    measured = predictions.dropna(subset="predicted")["label"]
    gaps = _photo_gaps(limit, losses, _classes(plan, photos["label"]), _classes(plan, measured))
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


def _rate(run: Run, plan: Plan, limit: Limit, model: str) -> Measurement:
    task = plan.tasks[model]
    photos = _in_scope(run.images, limit).dropna(subset="label")
    rows = run.grouped(_in_scope(run.predictions, limit))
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
        photos = photos[naming(photos["label"], limit.label, task)]
        rows = rows[naming(rows["label"], limit.label, task)]
    losses = {
        "were skipped": _evaluation_pool(photos, plan)["skipped"].notna(),
        "gave no prediction": rows["predicted"].isna(),
    }
    measured = rows.dropna(subset="predicted")["label"]
    expected = _classes(plan, photos["label"])
    if limit.label is not None and limit.rate == "recall":
        expected = expected[expected == limit.label]
    gaps = _photo_gaps(limit, losses, expected, _classes(plan, measured))
    slices: list[Slice | None] = [None]
    if limit.slice:
        slices = list(_slices(run, plan, model, limit.slice))
        gaps += _failed_slicing(run, plan) if limit.slice == _WORST else []
    return _lowest_rate(rows, task, limit, model, classes, slices, gaps)


def _classes(plan: Plan, labels: pd.Series) -> pd.Series:
    """Each class that these labels name."""
    return pd.Series([name for label in labels for name in plan.classes_in(label)], dtype=object)


def _lowest_rate(
    rows: pd.DataFrame,
    task: Task,
    limit: Limit,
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
        subject += " in every slice" if limit.slice == _WORST else f" in every {limit.slice}"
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
    if wanted == _WORST and _slicing_analyses(plan):
        yield from stored_slices(run, model)
        return
    table = metadata_table(plan.items)
    table = table.loc[run.predictions.dropna(subset="correct")["image"].unique()]
    chosen = table if wanted == _WORST else table[[wanted]]
    yield from (one for one in slices_of(chosen) if not one.is_trial)


def _slicing_analyses(plan: Plan) -> list[str]:
    return [entry.id for entry in plan.analyses.values() if entry.component.name == "slices"]


def _failed_slicing(run: Run, plan: Plan) -> list[str]:
    sections = (one for one in run.index["sections"] if one["id"] in _slicing_analyses(plan))
    return [_no_result(one["id"], one["note"]) for one in sections if one["status"] != "ok"]


def _no_result(analysis: str, note: str) -> str:
    return f"{analysis} gave no result ({note.rstrip('.')})"


def _means(run: Run, plan: Plan, limit: Limit) -> Iterator[Measurement]:
    assert limit.metric
    # Controls are meant to score badly, so they count only when named.
    scored = plan.metrics[limit.metric].explainers or ()
    explainers = [name for name in scored if not plan.explainers[name].component.control]
    if limit.explainer:
        explainers = [limit.explainer]
    if not explainers:
        gap = "only controls are scored. Name one with `explainer`"
        yield Measurement(f"the mean {limit.metric}", math.nan, [gap])
    pool = _evaluation_pool(_in_scope(run.images, limit), plan)
    pool = pool.loc[[plan.sample.takes_class(*plan.classes_in(name)) for name in pool["label"]]]
    sample = pool[pool["explained"].astype(bool)]
    # A class that the sample leaves out was left out on purpose, unless its photos were skipped.
    readable = pool.loc[pool["skipped"].isna(), "label"]
    expected = pd.concat([sample["label"], pool["label"][~pool["label"].isin(readable)]])
    scores = _in_scope(run.scores, limit).dropna(subset="value")
    for model in _models(plan, limit):
        for explainer in explainers:
            place = scores[["model", "explainer", "metric"]] == [model, explainer, limit.metric]
            rows = scores[place.all(axis=1)]
            losses = {
                "were skipped": pool["skipped"].notna(),
                "gave no score": ~sample["image"].isin(rows["image"]),
            }
            subject = f"the mean {limit.metric} of {explainer} on {model}"
            gaps = _photo_gaps(
                limit, losses, _classes(plan, expected), _classes(plan, rows["label"])
            )
            yield Measurement(subject, rows["value"].mean(), gaps)


def _findings(run: Run, plan: Plan, limit: Limit) -> Iterator[Measurement]:
    photos, models = _in_scope(run.images, limit), _models(plan, limit)
    skipped = photos["skipped"].notna()
    expected, read = _classes(plan, photos["label"]), _classes(plan, photos["label"][~skipped])
    gaps = _photo_gaps(limit, {"were skipped": skipped}, expected, read)
    gaps += [f"the model {name} failed" for name in models if name not in run.index["models"]]
    counted: list[str] = []
    is_complete = True
    verdicts: dict[str, None] = {}
    for section in run.index["sections"]:
        analysis = plan.analyses[section["id"]].component
        if limit.findings not in analysis.findings:
            continue
        verdicts |= dict.fromkeys(analysis.counted_verdicts)
        if section["status"] != "ok":
            is_complete = False
            gaps.append(_no_result(section["id"], section["note"]))
        counted += [
            finding["summary"]
            for finding in section["findings"]
            if finding["kind"] == limit.findings
            and finding["verdict"] in analysis.counted_verdicts
            and finding.get("model") in (None, *models)
            and finding.get("class") not in limit.skip_classes
        ]
        for gap in (Gap(**fields) for fields in section["gaps"]):
            if gap.kind == limit.findings and gap.model in (None, *models):
                gaps += _analysis_gaps(gap, limit)
    yield Measurement(
        f"the number of {' or '.join(verdicts)} {limit.findings} findings",
        len(counted) if is_complete else math.nan,
        gaps,
        details={"findings": counted[:_MOST_FINDINGS_LISTED]},
    )


def _models(plan: Plan, limit: Limit) -> list[str]:
    return [limit.model] if limit.model else list(plan.models)


def _in_scope(rows: pd.DataFrame, limit: Limit) -> pd.DataFrame:
    return rows[~rows["label"].isin(limit.skip_classes)]


def _evaluation_pool(photos: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """The photos from which the evaluated ones come, including those that were skipped."""
    splits = photos["image"].map({name: item.split for name, item in plan.items.items()})
    for split in ("test", "val"):
        if (splits == split).any():
            return photos[splits == split]
    return photos


def _photo_gaps(
    limit: Limit, losses: dict[str, pd.Series], expected: pd.Series, measured: pd.Series
) -> list[str]:
    """`losses` marks the photos lost at each step in turn. The last two hold photos' classes."""
    gaps = []
    if absent := sorted(set(expected) - {*measured, *limit.skip_classes}):
        gaps.append(f"no photo of {listing(absent)} was measured. {_skipping(absent, limit)}")
    losses = {cause: lost for cause, lost in losses.items() if lost.any()}
    # Rounded, so that exactly the allowed share passes.
    percent = round(100 * (1 - math.prod(1 - lost.mean() for lost in losses.values())), 9)
    if percent > round(100 * limit.max_unmeasured, 9):
        causes = [f"{lost.sum()} of {len(lost)} photos {cause}" for cause, lost in losses.items()]
        gaps.append(
            f"{' and '.join(causes)}, which is over {100 * limit.max_unmeasured:g}%. Put them "
            f"right, or add `max_unmeasured: {math.ceil(percent) / 100:g}` to the limit"
        )
    return gaps


def _analysis_gaps(gap: Gap, limit: Limit) -> Iterator[str]:
    where = f"for {gap.model}, " if gap.model else ""
    if not gap.classes:
        yield f"{where}{gap.reason}. {gap.remedy}, or drop the limit"
    elif left := [name for name in gap.classes if name not in limit.skip_classes]:
        yield f"{where}{listing(left)}: {gap.reason}. {gap.remedy}. {_skipping(left, limit)}"


def _skipping(classes: list[str], limit: Limit) -> str:
    names = listing(map(repr, [*limit.skip_classes, *classes]))
    return f"To do without on purpose, give the limit `skip_classes: [{names}]`"
