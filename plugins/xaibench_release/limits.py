"""`require:`, which makes a run a gate. A limit is met only by what was measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
from pydantic import Field, model_validator

from xaibench import InputError
from xaibench.contracts import Gap, Names, Plan, Requirement, Run, Verdict
from xaibench.errors import check_among, listing


@dataclass(frozen=True)
class Measurement:
    """One figure that a limit bounds."""

    subject: str
    value: float
    gaps: list[str]
    """What the figure leaves out, and how to put that right. Any of these misses the limit."""


class Limit(Requirement):
    """One requirement: a bound on accuracy, on a metric's mean, or on the number of findings."""

    name = "limit"
    accuracy: float | None = Field(None, ge=0, le=1)
    """The least accuracy."""
    metric: str | None = None
    findings: str | None = None
    """A kind of finding, whose confirmed and suspected ones are counted."""
    min: float | None = None
    max: float | None = None
    model: str | None = None
    explainer: str | None = None
    skip_classes: Names = []
    """Classes that the limit is not about. Any other class that wasn't measured misses it."""
    max_unmeasured: float = Field(0.02, ge=0, le=1)
    """The share of the photos that may be skipped, or give no prediction or no score."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if [self.accuracy, self.metric, self.findings].count(None) != 2:
            raise ValueError("a limit takes exactly one of accuracy, metric and findings")
        if self.metric and self.min is None and self.max is None:
            raise ValueError("a limit on a metric needs min or max")
        if self.accuracy is not None and (self.min, self.max) != (None, None):
            raise ValueError("accuracy is itself the least value, and takes no min or max")
        if self.explainer and not self.metric:
            raise ValueError("only a limit on a metric takes an explainer")
        return self

    def check(self, plan: Plan) -> None:
        if self.accuracy is not None and not plan.classes:
            raise InputError("A limit on accuracy needs labels, and the dataset has none.")
        check_among([self.model], plan.models, "model of this spec", "model")
        check_among([self.metric], plan.metrics, "metric of this spec", "metric")
        scored = plan.metrics[self.metric].explainers or () if self.metric else ()
        check_among([self.explainer], scored, "scored explainer", "explainer")
        kinds = {kind for entry in plan.analyses.values() for kind in entry.component.findings}
        check_among([self.findings], kinds, "finding of its analyses", "findings")

    def judge(self, run: Run, plan: Plan) -> Iterator[Verdict]:
        least = self.min if self.accuracy is None else self.accuracy
        most = 0 if self.findings and self.min is None and self.max is None else self.max
        bounds = [f"at {w} {b:g}" for w, b in (("least", least), ("most", most)) if b is not None]
        measure = _findings if self.findings else _means if self.metric else _accuracies
        for measured in measure(run, plan, self):
            value, subject = measured.value, measured.subject
            if self.skip_classes:
                subject += f" (without {listing(self.skip_classes)})"
            within = (least is None or value >= least) and (most is None or value <= most)
            found = "could not be measured" if math.isnan(value) else f"is {value:.4g}"
            summary = f"{subject} must be {' and '.join(bounds)}, and {found}"
            if measured.gaps:
                summary += f". Not covered: {'. Also, '.join(measured.gaps)}"
            yield Verdict(bool(within) and not measured.gaps, summary)


def _accuracies(run: Run, plan: Plan, limit: Limit) -> Iterator[Measurement]:
    photos = _in_scope(run.images, limit).dropna(subset="label")
    predictions = _in_scope(run.predictions, limit).dropna(subset="label")
    for model in _models(plan, limit):
        rows = predictions[predictions["model"] == model]
        predicted = rows.dropna(subset="predicted")
        losses = {
            "were skipped": _evaluation_pool(photos, plan)["skipped"].notna(),
            "gave no prediction": rows["predicted"].isna(),
        }
        gaps = _photo_gaps(limit, losses, photos["label"], predicted["label"])
        accuracy = rows["correct"].astype(float).mean()
        yield Measurement(f"the accuracy of {model}", accuracy, gaps)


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
    pool = pool[pool["label"].map(plan.sample.takes_class).astype(bool)]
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
            gaps = _photo_gaps(limit, losses, expected, rows["label"])
            yield Measurement(subject, rows["value"].mean(), gaps)


def _findings(run: Run, plan: Plan, limit: Limit) -> Iterator[Measurement]:
    photos, models = _in_scope(run.images, limit), _models(plan, limit)
    skipped = photos["skipped"].notna()
    gaps = _photo_gaps(limit, {"were skipped": skipped}, photos["label"], photos["label"][~skipped])
    gaps += [f"the model {name} failed" for name in models if name not in run.index["models"]]
    count = 0.0
    verdicts: dict[str, None] = {}
    for section in run.index["sections"]:
        analysis = plan.analyses[section["id"]].component
        if limit.findings not in analysis.findings:
            continue
        verdicts |= dict.fromkeys(analysis.counted_verdicts)
        if section["status"] != "ok":
            count = math.nan
            gaps.append(f"{section['id']} gave no result ({section['note'].rstrip('.')})")
        count += sum(
            finding["kind"] == limit.findings
            and finding["verdict"] in analysis.counted_verdicts
            and finding.get("model") in (None, *models)
            and finding.get("class") not in limit.skip_classes
            for finding in section["findings"]
        )
        for gap in (Gap(**fields) for fields in section["gaps"]):
            if gap.kind == limit.findings and gap.model in (None, *models):
                gaps += _analysis_gaps(gap, limit)
    yield Measurement(
        f"the number of {' or '.join(verdicts)} {limit.findings} findings", count, gaps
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
    if absent := sorted(set(expected.dropna()) - set(measured)):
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
