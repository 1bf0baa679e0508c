"""A decision in words and findings, for a reader who has to choose."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import NextStep
from xaibench.errors import counted, yaml_line
from xaibench_standard.analyses.ranking import advice
from xaibench_standard.analyses.ranking.decision import OTHER_PHOTO, Decision, Objection
from xaibench_standard.metrics.blindness import ModelBlindness

BEST, WEAK, DISAGREEMENT = "best-explainer", "no-better-than-control", "metrics-disagree"
FAILED_TEST = "fails-randomisation"
_TOO_CLOSE = "They are too close for more photos to tell."


def recommendation(model: str, decision: Decision, evaluated: float = math.inf) -> xaibench.Finding:
    """`evaluated` is the number of photos that a sample can be drawn from."""
    chosen, more = decision.chosen, advice.more_photos(decision)
    details: dict[str, Any] = {"explainers": chosen, "metrics": decision.deciding}
    if chosen:
        verdict, sentences = "tied" if chosen[1:] else "confirmed", [*_choice(model, decision)]
    else:
        opening = f"The data can't tell which explainer to use on {model}."
        verdict, sentences = "inconclusive", [opening, *_no_choice(decision)]
    sample = advice.larger_sample(decision, evaluated)
    if more:
        details["more_photos"] = more
        remedy = f", but the evaluation set has only {evaluated:,} in all"
        if sample:
            remedy = f": set `sample: {yaml_line(sample)}`"
        sentences.append(f"About {more:,} more photos would tell{remedy}.")
    return xaibench.Finding(
        BEST,
        verdict,
        " ".join([*sentences, *_untested(decision)]),
        model,
        details=details,
        entry={"sample": sample} if sample else None,
        next_step=advice.after_answer(decision, evaluated),
    )


def objections(
    model: str, decision: Decision, evaluated: float = math.inf
) -> Iterator[xaibench.Finding]:
    """A finding for each explainer that fails a test or doesn't beat the controls."""
    step = advice.after_objection(decision, evaluated)
    for name, objection in decision.objections.items():
        summary = f"On {model}, {name} {reason(objection)}."
        if objection.kind == "failed-test":
            details = {"explainer": name, "tests": objection.names}
            yield xaibench.Finding(
                FAILED_TEST, "confirmed", summary, model, details=details, next_step=step
            )
        elif objection.kind != "unscored" and not decision.has_too_little_data:
            details = {"explainer": name, "controls": objection.names}
            verdict = "confirmed" if objection.kind == "worse" else "suspected"
            yield xaibench.Finding(WEAK, verdict, summary, model, details=details, next_step=step)


def reason(objection: Objection) -> str:
    """A clause that follows the explainer's name."""
    names = objection.names
    if objection.kind == "unscored":
        return "has no score on faithfulness"
    if ModelBlindness.name in names:
        return "ignores the model: a random network gets the same map"
    if objection.kind == "failed-test":
        return f"fails the {_joined(names, 'and')} {_plural('test', len(names))}"
    how = "is worse than" if objection.kind == "worse" else "is not shown to beat"
    if names == [OTHER_PHOTO]:
        return f"{how} {OTHER_PHOTO}"
    return f"{how} the {_joined(names, 'and')} {_plural('control', len(names))}"


def standing(name: str, decision: Decision) -> str:
    """What became of an explainer, for its row of the table."""
    if name in decision.rules.controls:
        return "control"
    if name in decision.chosen:
        return "recommended"
    if name in decision.objections:
        return reason(decision.objections[name])
    return f"is worse than {decision.chosen[0]}" if decision.chosen else "undecided"


def reversals(model: str, decision: Decision) -> pd.DataFrame:
    """Two explainers that one metric tells apart one way round, and another the other way."""
    contests = [one for name, one in decision.metrics.items() if name not in decision.set_aside]
    rows = [
        (model, one.name, winner, other.name, loser)
        for one, other in itertools.combinations(contests, 2)
        for winner, loser in sorted(one.wins)
        if (loser, winner) in other.wins and not {winner, loser} & set(one.controls)
    ]
    columns = ["model", "metric", "prefers", "other_metric", "other_prefers"]
    return pd.DataFrame(rows, columns=columns)


def disagreement(model: str, decision: Decision) -> Iterator[xaibench.Finding]:
    by_metrics = reversals(model, decision).groupby(["metric", "other_metric"], sort=False)
    if len(by_metrics):
        worst = max((rows for _, rows in by_metrics), key=len)
        _, metric, winner, other, loser = worst.iloc[0]
        summary = (
            f"On {model}, {counted(len(by_metrics), 'pair')} of metrics put explainers in "
            f"opposite orders. For example, {metric} prefers {winner} to {loser}, and {other} "
            "the reverse."
        )
        text = "If one of them is what matters to you, give `ranking` its name, as in:"
        step = NextStep(text, f"by: {yaml_line([metric])}")
        yield xaibench.Finding(DISAGREEMENT, "confirmed", summary, model, next_step=step)


def _choice(model: str, decision: Decision) -> Iterator[str]:
    assert decision.overall is not None
    best, *tied = chosen = decision.chosen
    explainers, basis = decision.overall.explainers, _basis(decision.deciding, decision)
    yield f"Use {_joined(chosen, 'or')} on {model}."
    if explainers[0] != best:
        yield f"{explainers[0]} scores better, but {reason(decision.objections[explainers[0]])}."
        yield f"Of those that pass every check, {best} is best on {basis}."
    elif tied:
        yield f"{best} is best on {basis}."
    elif not explainers[1:]:
        yield f"It is the only explainer scored on {basis}."
    elif all((best, other) in decision.overall.wins for other in explainers[1:]):
        yield f"It beats every other explainer on {basis}."
    else:
        yield f"It is best on {basis}."
    if decision.has_controls:
        who = "Each of them" if tied else "It"
        is_elsewhere = decision.faithfulness and decision.faithfulness != decision.deciding
        where = f" on {_joined(decision.faithfulness, 'and')}" if is_elsewhere else ""
        yield f"{who} beats every control{where}."
    if tied:
        yield f"The lead of {best} over {_joined(tied, 'and')} could be chance."
        if not advice.more_photos(decision):
            yield _TOO_CLOSE


def _no_choice(decision: Decision) -> Iterator[str]:
    overall, contest = decision.overall, decision.against_controls
    if overall is None or contest is None:
        if not decision.compares_nothing:
            yield "No metric that can decide has a value. Add `faithfulness` to the metrics."
        else:
            yield "No metric scored two explainers."
            if not decision.rules.controls:
                yield "Add `controls` to the explainers."
    elif not overall.explainers:
        yield "Only controls were scored."
    elif decision.has_too_little_data:
        yield f"There is too little data ({_sample(decision)})."
        yield f"It takes at least {contest.fewest_groups} independent photos."
    elif decision.sound:
        yield f"None stands out on {_basis(decision.deciding, decision)}."
        if not advice.more_photos(decision):
            yield _TOO_CLOSE
    else:
        basis = _basis(decision.faithfulness or decision.deciding, decision)
        yield f"None passes every check on {basis}."
        name, objection = min(decision.objections.items(), key=lambda one: one[1].groups_needed)
        yield f"{name} {reason(objection)}."
        if not advice.more_photos(decision):
            yield "More photos are unlikely to help. Try other explainers."


def _untested(decision: Decision) -> Iterator[str]:
    if decision.set_aside:
        names = _joined(decision.set_aside, "and")
        yield f"Left aside, as an anomaly model takes a fixed fill for a fault: {names}."
    if decision.overall is None or not decision.sound:
        return
    if not decision.has_controls:
        yield "No control was scored, so even the best may be no better than chance."
        if not decision.rules.controls:
            yield "Add `controls` to the explainers."
    if not decision.faithfulness:
        yield "Faithfulness wasn't measured. Add `faithfulness` to the metrics."
    tested = set(decision.tests["explainer"])
    if untested := [name for name in decision.chosen if name not in tested]:
        question = f"Whether {_joined(untested, 'or')} depends on the model"
        if decision.preferred:
            yield f"{question} could not be tested."
        elif decision.faithfulness:
            yield f"{question} wasn't tested. Add `removal-gap` to the metrics."


def _basis(metrics: list[str], decision: Decision) -> str:
    together = " together" if metrics[1:] else ""
    return f"{_joined(metrics, 'and', most=8)}{together} ({_sample(decision)})"


def _sample(decision: Decision) -> str:
    assert decision.overall is not None
    photos, groups = decision.photos, decision.overall.group_count
    in_groups = f" in {counted(groups, 'group')}" if groups < photos else ""
    return counted(photos, "photo") + in_groups


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def _joined(names: list[str], word: str, most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
