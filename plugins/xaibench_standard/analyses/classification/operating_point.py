"""A two-class model at its threshold: escapes, false rejects, and what another threshold gives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import LOW_RECALL, KeyFigure, NextStep, Output, PhotoFilter
from xaibench.errors import yaml_line
from xaibench_standard.analyses.classification import charts, thresholds
from xaibench_standard.analyses.classification.calibration import Forecasts
from xaibench_standard.analyses.classification.defect_names import defect_among
from xaibench_standard.analyses.classification.shares import Share
from xaibench_standard.training.head import Head

_DEFAULT_THRESHOLD = 0.5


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
    """The labelled evaluation photos, with the columns of `_scored` and `flagged`."""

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
        photos = _scored(rows, torch.stack(logits), model.classes, positive)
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


def _scored(rows: pd.DataFrame, logits: Tensor, classes: list[str], positive: str) -> pd.DataFrame:
    """With `positive`, the `log_odds` of that class, and the second class's `probability`."""
    logits, index = logits.double(), classes.index(positive)
    # Log-odds still rank photos whose probabilities round to 1. A logit may be minus infinity.
    log_odds = (logits[:, index] - logits[:, 1 - index]).nan_to_num(math.nan, 1e300, -1e300)
    return rows[["image", "group"]].assign(
        positive=rows["label"] == positive,
        log_odds=log_odds.numpy(),
        probability=logits.softmax(1)[:, 1].numpy(),
    )


def operating_points(
    evidence: xaibench.Evidence, detectors: list[Detector], recall: float
) -> Iterator[Output]:
    """The headlines, tables and curves of the two-class models."""
    rows, curves = [], []
    for detector in detectors:
        points = [detector.in_use()]
        falls_short = detector.knows_defect and 1 - points[0].escapes.value < recall - 1e-9
        if proposed := _proposal(evidence, detector, recall):
            points.append(proposed)
        step = _next_step(detector, recall, proposed) if falls_short else None
        yield xaibench.Text(_headline(detector, points[0]), True, falls_short, step)
        yield from _key_figures(detector, points[0], falls_short)
        yield xaibench.Text(_advice(detector, recall, proposed))
        yield _comparison(detector, points)
        areas = {}
        if detector.scored["positive"].nunique() == 2:
            curves.append(_curves(detector, points))
            areas = {"roc_auc": curves[-1].auc, "average_precision": curves[-1].average_precision}
        rows += [_row(detector, point) | areas for point in points]
    if rows:
        yield xaibench.Table("operating-point", pd.DataFrame(rows), in_report=False)
    if curves:
        caption = (
            "What every threshold gives on the evaluation photos. ROC AUC and average precision "
            "are the areas under the curves, 1 at best. The dashed lines are what guessing gives."
        )
        yield xaibench.Figure("operating-point", charts.roc_and_precision(curves), caption)


def _headline(detector: Detector, point: Point) -> str:
    setting = f"its threshold of {point.threshold}"
    if detector.threshold is None:
        setting = f"a threshold of {point.threshold}, as the spec sets none"
    sentence = f"At {setting}, {detector.model} {detector.mistakes(point)}."
    if detector.threshold is not None and not detector.is_second:
        sentence += (
            f" The threshold is that of {detector.negative}, the second class: a photo counts as "
            f"{detector.positive} if the probability of that is over {1 - point.threshold:.10g}."
        )
    return sentence


def _key_figures(detector: Detector, point: Point, falls_short: bool) -> Iterator[KeyFigure]:
    """Only where the defect is known, as the two mistakes have no names otherwise."""
    rejects_many = point.false_rejects.value > 1 - LOW_RECALL + 1e-9
    for name, share, label, fate, alarm in (
        ("Escapes", point.escapes, detector.positive, "pass", falls_short),
        ("False rejects", point.false_rejects, detector.negative, "are rejected", rejects_many),
    ):
        if detector.knows_defect and share.count:
            note = f"{share.hits} of {share.count} “{label}” photos {fate}."
            wrong = PhotoFilter(detector.model, label, outcome="wrong") if share.hits else None
            value, ends = f"{share.value:.1%}", (share.low, share.high)
            yield KeyFigure(name, value, note, detector.model, alarm, wrong, ends)


def _next_step(detector: Detector, recall: float, point: Point | None) -> NextStep:
    aim = f"{100 * recall:g}% of the {detector.positive} photos"
    if point is None:
        return NextStep(f"Evaluate more photos, so that a threshold can be found to catch {aim}.")
    return NextStep(
        f"To catch about {aim}, give the model this threshold. It then rejects "
        f"{point.false_rejects.value:.0%} of the {detector.negative} photos.",
        f"threshold: {yaml_line(point.threshold)}",
    )


def _proposal(evidence: xaibench.Evidence, detector: Detector, recall: float) -> Point | None:
    """The threshold for a recall, with what it gives on photos that didn't choose it."""
    photos, is_second = detector.scored, detector.is_second
    validation = _validation_photos(evidence, detector)
    choosing = photos if validation is None else validation
    if (threshold := thresholds.threshold_for(recall, choosing, is_second)) is None:
        return None
    if validation is not None:
        flagged = thresholds.flagged(photos["probability"], threshold, is_second)
        return Point.of(threshold, "validation", photos, flagged)
    flagged = thresholds.flagged_out_of_fold(recall, photos, is_second, evidence.seed)
    return None if flagged is None else Point.of(threshold, "cross-validation", photos, flagged)


def _validation_photos(evidence: xaibench.Evidence, detector: Detector) -> pd.DataFrame | None:
    """None if no photo of the positive class was kept apart from training and evaluation."""
    names = evidence.split.validation
    # That trainer ends by training on the validation photos too.
    if not names or isinstance(evidence.plan.models[detector.model].component.train, Head):
        return None
    model, photos = evidence.models[detector.model], evidence.photos

    def outputs(photo: xaibench.Photo) -> Tensor:
        return model(photo.image[None])[0]

    logits = [photos.cached(name, outputs, preprocessing=model.preprocessing) for name in names]
    rows = pd.DataFrame({"image": names, "label": [photos.items[name].label for name in names]})
    scored = _scored(evidence.grouped(rows), torch.stack(logits), model.classes, detector.positive)
    scored = scored.dropna(subset="probability")
    return scored if scored["positive"].any() else None


def _advice(detector: Detector, recall: float, point: Point | None) -> str:
    aim = f"{100 * recall:g}% of the {detector.positive} photos"
    if point is None:
        advice = (
            f"No threshold is proposed for {detector.model} to catch {aim}: there are too few of "
            "them, or it gives some a probability of 0."
        )
    elif point.origin == "validation":
        advice = (
            f"With `threshold: {point.threshold}`, {detector.model} would catch {aim} in the "
            "validation set. The table gives what it then does on the evaluation set."
        )
    else:
        advice = (
            f"With `threshold: {point.threshold}`, {detector.model} would catch {aim}. No "
            "validation photos were kept apart, so that was chosen on the evaluation set, where it "
            "looks too good. The table gives what it does by cross-validation."
        )
    if not detector.knows_defect:
        advice += f" To catch the other class, give this analysis `defect: {detector.negative}`."
    return advice


def _comparison(detector: Detector, points: list[Point]) -> xaibench.Table:
    kinds = [
        f"{detector.positive} called {detector.negative}",
        f"{detector.negative} called {detector.positive}",
    ]
    rows = [
        (
            f"{point.threshold} ({use})",
            kind,
            f"{one.hits} of {one.count}",
            one.value,
            one.low,
            one.high,
        )
        for use, point in zip(("in use", "proposed"), points, strict=False)
        for kind, one in zip(kinds, (point.escapes, point.false_rejects), strict=True)
    ]
    table = pd.DataFrame(rows, columns=["threshold", "mistake", "photos", "share", "low", "high"])
    caption = f"The two kinds of mistake of {detector.model}, with 95% intervals."
    return xaibench.Table(f"thresholds/{detector.model}", table, caption, shares=["share"])


def _row(detector: Detector, point: Point) -> dict[str, Any]:
    row = {"model": detector.model, "class": detector.positive, "origin": point.origin}
    figures = {"threshold": point.threshold, "precision": point.precision}
    for name, share in (("escapes", point.escapes), ("false_rejects", point.false_rejects)):
        figures |= {name: share.value, f"{name}_low": share.low, f"{name}_high": share.high}
    return {**row, **figures}


def _curves(detector: Detector, points: list[Point]) -> charts.Curves:
    marks = [
        charts.Mark(
            f"{'proposed' if position else 'in use'}: {point.threshold:.4g}",
            1 - point.escapes.value,
            point.false_rejects.value,
            point.precision,
        )
        for position, point in enumerate(points)
    ]
    positive, log_odds = (detector.scored[column] for column in ("positive", "log_odds"))
    return charts.Curves(detector.model, detector.positive, positive, log_odds, marks)
