"""What the report shows of a two-class model: its mistakes at the threshold, and its curves."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import LOW_RECALL, KeyFigure, Output, PhotoFilter
from xaibench_standard.analyses.classification import charts, proposal
from xaibench_standard.analyses.classification.detector import Detector, Point
from xaibench_standard.analyses.classification.shares import Share
from xaibench_standard.analyses.classification.thresholds import Aim


def operating_points(
    evidence: xaibench.Evidence, detectors: list[Detector], aim: Aim
) -> Iterator[Output]:
    """The headlines, tables and curves of the two-class models."""
    rows, curves = [], []
    for detector in detectors:
        points = [detector.in_use()]
        falls_short = detector.knows_defect and _falls_short(points[0].escapes, aim.recall)
        if proposed := proposal.propose(evidence, detector, aim):
            points.append(proposed.point)
        step = proposal.next_step(detector, aim, proposed) if falls_short else None
        headline = _headline(detector, points[0])
        yield xaibench.Text(headline, headline=True, alarm=falls_short, next_step=step)
        yield from _key_figures(detector, points[0], falls_short)
        yield xaibench.Text(proposal.advice(detector, aim, proposed))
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
    rejects_many = _falls_short(point.false_rejects, LOW_RECALL)
    for name, share, label, fate, alarm in (
        ("Escapes", point.escapes, detector.positive, "pass", falls_short),
        ("False rejects", point.false_rejects, detector.negative, "are rejected", rejects_many),
    ):
        if detector.knows_defect and share.count:
            note = f"{share.hits} of {share.count} “{label}” photos {fate}."
            wrong = PhotoFilter(detector.model, label, outcome="wrong") if share.hits else None
            value, ends = f"{share.value:.1%}", (share.low, share.high)
            yield KeyFigure(name, value, note, detector.model, alarm, wrong, ends)


def _falls_short(mistakes: Share, recall: float) -> bool:
    """Rounded, so that exactly that recall is enough."""
    return round(1 - mistakes.value - recall, 9) < 0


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
