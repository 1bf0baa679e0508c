"""The decision, from tables of scores that are written by hand."""

import numpy as np
import pandas as pd
import pytest

from xaibench_standard.analyses.ranking import tables, wording
from xaibench_standard.analyses.ranking.decision import Decision, MetricRule, Rules

METRICS = {
    "gap": MetricRule("faithfulness", is_preferred=True),
    "curve": MetricRule("faithfulness"),
    "on-mask": MetricRule("localisation"),
    "sameness": MetricRule("randomisation", higher_is_better=False, pass_mark=0.8),
    "change": MetricRule("randomisation"),
}
PHOTOS = 14


def table(**metrics):
    rows = [
        (case, case, explainer, metric.replace("_", "-"), value)
        for metric, scores in metrics.items()
        for explainer, values in scores.items()
        for case, value in enumerate(np.broadcast_to(np.array(values, float), PHOTOS))
    ]
    return pd.DataFrame(rows, columns=["case", "group", "explainer", "metric", "value"])


def decided(by=(), **metrics):
    return Decision(table(**metrics), Rules(METRICS, ("control", "box"), by))


def said(decision):
    return wording.recommendation("net", decision).summary


def test_a_leader_that_does_not_beat_the_control_is_not_recommended():
    decision = decided(gap={"erratic": [9] * 6 + [-3] * 8, "steady": 1, "control": 0})
    assert decision.chosen == ["steady"]
    assert "erratic scores better, but is not shown to beat the control control" in said(decision)


def test_the_preferred_metric_decides_alone_and_is_named():
    others = {"a": 1, "b": 5, "control": 0}
    decision = decided(gap={"a": 2, "b": 1, "control": 0}, curve=others, on_mask=others)
    assert (decision.chosen, decision.deciding) == (["a"], ["gap"])
    assert "on curve and on-mask together" in said(decided(curve=others, on_mask=others))


@pytest.mark.parametrize("by", [(), ("on-mask",)])
def test_no_other_score_makes_up_for_faithfulness(by):
    decision = decided(
        by, curve={"a": 0, "b": 1, "control": 0}, on_mask={"a": 9, "b": 1, "control": 0}
    )
    assert decision.chosen == ["b"]


@pytest.mark.parametrize(
    ("tests", "best"),
    [
        ({"sameness": {"a": 0.7, "b": 0}}, "a"),
        ({"sameness": {"a": 0.9, "b": 0.7}}, "b"),
        ({"sameness": {"b": 0}}, "a"),
        ({"change": {"a": 0, "b": 0.1, "control": 0}}, "b"),
    ],
)
def test_randomisation_is_passed_or_failed_and_earns_nothing(tests, best):
    decision = decided(curve={"a": 2, "b": 1, "control": 0}, **tests)
    assert decision.chosen == [best]
    kinds = [finding.kind for finding in wording.objections("net", decision)]
    assert kinds == (["fails-randomisation"] if best == "b" else [])


def test_randomisation_alone_decides_nothing():
    assert "Add `faithfulness`" in said(decided(sameness={"a": 0, "control": 1}))


@pytest.mark.parametrize(
    ("box", "chosen"),
    [(np.nan, ["a"]), ([5, 5] + [np.nan] * 12, ["a"]), ([5] * 10 + [np.nan] * 4, [])],
)
def test_a_control_counts_where_it_applies(box, chosen):
    assert decided(gap={"a": 1, "control": 0, "box": box}).chosen == chosen


def test_skipping_hard_photos_gains_nothing():
    decision = decided(gap={"picky": [3] * 4 + [np.nan] * 10, "steady": 2, "control": 0})
    assert decision.metrics["gap"].explainers == ["picky", "steady"]
    order, *_ = tables.shown({"net": decision})
    assert order.frame[["explainer", "blank"]].dropna().values.tolist() == [
        ["steady", 0],
        ["picky", 10],
    ]
    assert decision.chosen == ["steady"]


def test_maps_that_fit_any_photo_are_not_recommended():
    scores, swapped = table(gap={"a": 2, "b": 1, "control": 0}), table(gap={"a": 2, "b": 0})
    decision = Decision(scores, Rules(METRICS, ("control",)), swapped)
    assert decision.chosen == ["b"]
    assert "a scores better, but is not shown to beat its own map of another photo" in said(
        decision
    )


def test_it_says_how_many_more_photos_would_tell():
    # The lead is 0.5 with a deviation of 1.04, so a test takes 36 photos at 5%, and 44 at 2.5%.
    leads = [1.5, -0.5] * 7
    for scores in ({"a": leads, "control": 0}, {"a": leads, "b": 0, "control": -9}):
        finding = wording.recommendation("net", decided(gap=scores))
        assert finding.details["more_photos"] == 30
        assert finding.entry == {"sample": {"total": 44}}
        assert "About 30 more photos would tell" in finding.summary
    short = wording.recommendation("net", decided(gap={"a": leads, "control": 0}), evaluated=40)
    assert short.summary.endswith("would tell, but the evaluation set has only 40 in all.")
    assert "unlikely to help" in said(decided(gap={"a": [1, -1] * 7, "control": 0}))


@pytest.mark.parametrize(
    ("scores", "line"),
    [
        ({"gap": {"a": 1, "b": -1, "control": 0}}, "xaibench export . ../overlays --explainer a"),
        ({"gap": {"a": [1.5, -0.5] * 7, "control": 0}}, "sample: {total: 44}"),
        ({"gap": {"occlusion": -1, "control": 0}}, "- rise"),
        ({"sameness": {"a": 0, "control": 1}}, "- removal-gap"),
    ],
)
def test_every_finding_has_a_line_to_copy(scores, line):
    decision = decided(**scores)
    for evaluated in (20, 100):
        findings = [wording.recommendation("net", decision, evaluated)]
        findings += wording.objections("net", decision, evaluated)
        assert {finding.next_step.line for finding in findings} == {line}
