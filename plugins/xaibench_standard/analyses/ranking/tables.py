"""The ranking's tables."""

from collections.abc import Iterator

import pandas as pd

import xaibench
from xaibench_standard.analyses.ranking import wording
from xaibench_standard.analyses.ranking.contest import Contest
from xaibench_standard.analyses.ranking.decision import OTHER_PHOTO, Decision


def shown(decisions: dict[str, Decision]) -> Iterator[xaibench.Table]:
    """Those for the report: the order with each explainer's fate, and the checks behind it."""
    verdicts = {model: _verdicts(one) for model, one in decisions.items() if one.overall}
    if verdicts:
        measures = dict.fromkeys(_measure(decisions[model]) for model in verdicts)
        caption = (
            f"Best first. {' '.join(measures)} The interval is the mean's, at 95%. Explainers that "
            "share a letter may be equally good. A control is a map that ignores the model."
        )
        yield xaibench.Table("ranking-verdict", _by_model(verdicts), caption)
    checks = {model: _checks(one) for model, one in decisions.items()}
    if any(map(len, checks.values())):
        caption = (
            "Checks that an explainer must pass. They earn no points. In “lead over its own map "
            "of another photo”, its maps are swapped between photos and scored again. The others "
            "test that its map changes when the network or the class does."
        )
        yield xaibench.Table("ranking-checks", _by_model(checks), caption)


def linked(decisions: dict[str, Decision]) -> Iterator[xaibench.Table]:
    """All means and tests, as files."""
    standings, pairs = [], []
    for model, decision in decisions.items():
        overall = {"overall": decision.overall} if decision.overall else {}
        for metric, contest in (overall | decision.metrics).items():
            standings.append(_placed(_standings(contest), model, metric))
            pairs.append(_placed(contest.pairs, model, metric))
    ranking = pd.concat(standings)
    first = ranking[ranking["metric"] == "overall"].drop(columns=["metric", "left_out"])
    if len(first):
        yield xaibench.Table("ranking-overall", first, in_report=False)
    yield xaibench.Table("ranking", ranking, in_report=False)
    yield xaibench.Table("ranking-pairs", pd.concat(pairs), in_report=False)
    reversals = pd.concat(wording.reversals(model, one) for model, one in decisions.items())
    yield xaibench.Table("ranking-disagreements", reversals, in_report=False)


def _verdicts(decision: Decision) -> pd.DataFrame:
    assert decision.overall is not None
    table = decision.overall.standings[["rank", "explainer", "mean", "low", "high", "letters", "n"]]
    if len(decision.deciding) == 1:
        scored = decision.metrics[decision.deciding[0]].values.count()
        blanks = decision.overall.values.count() - scored
        blank = table["explainer"].map(blanks[decision.overall.explainers])
        if blank.sum():
            table = table.assign(blank=blank.astype("Int64"))
    return table.assign(verdict=[wording.standing(name, decision) for name in table["explainer"]])


def _measure(decision: Decision) -> str:
    first, *others = decision.deciding
    if others:
        return f"The mean is the share of comparisons won on {', '.join(decision.deciding)}."
    contest = decision.metrics[first]
    better = "higher" if contest.higher_is_better else "lower"
    measure = f"The mean is that of {first}, where {better} is better."
    if decision.overall is contest:
        return measure
    return f"{measure} A blank or missing map counts as the worst score on its photo."


def _checks(decision: Decision) -> pd.DataFrame:
    rows = []
    for name, contest in decision.other_photo.items():
        lead = (contest.values[name] - contest.values[OTHER_PHOTO]).mean()
        passed = not contest.unbeaten_controls(name)
        rows.append((name, f"lead over {OTHER_PHOTO}", lead, "shown to be above 0", passed))
    for name, test, mean, mark, passed in decision.tests.itertuples(index=False):
        side = "above" if decision.rules.metrics[test].higher_is_better else "below"
        rows.append((name, test, mean, f"{side} {mark:.2g}", passed))
    return pd.DataFrame(rows, columns=["explainer", "check", "mean", "must be", "passed"])


def _standings(contest: Contest) -> pd.DataFrame:
    names = contest.standings["explainer"]
    beats = [
        not contest.unbeaten_controls(name)
        if contest.controls_to_beat and name not in contest.controls
        else None
        for name in names
    ]
    return contest.standings.assign(control=names.isin(contest.controls), beats_controls=beats)


def _by_model(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    filled = {model: table for model, table in tables.items() if len(table)}
    return pd.concat(filled, names=["model"]).reset_index("model")


def _placed(table: pd.DataFrame, model: str, metric: str) -> pd.DataFrame:
    return table.assign(model=model, metric=metric)[["model", "metric", *table]]
