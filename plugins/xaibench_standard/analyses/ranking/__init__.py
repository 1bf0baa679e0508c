"""Which explainer to use on each model."""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.errors import nearest
from xaibench_standard.analyses.ranking import charts
from xaibench_standard.analyses.ranking.contest import Contest, by_metric, together
from xaibench_standard.analyses.ranking.verdict import BEST, DISAGREEMENT, WEAK, Verdict

# A map that is merely sparse, stable or quick wins the other categories.
_DECIDING = ("faithfulness", "localisation", "randomisation")
_FEWEST_TO_CORRELATE = 3


class Ranking(xaibench.Analysis):
    """Ranks the explainers on each model, with intervals and paired tests, and says which to use.

    Differences that the data can't show are ties. Photos of one group count as one draw.
    """

    name = "ranking"
    title = "Ranking of the explainers"
    question = "Which explainer can be trusted?"
    findings = (BEST, WEAK, DISAGREEMENT)
    by: list[str] = []
    """The metrics or categories that decide. By default faithfulness, localisation and
    randomisation; or all metrics, if the run has none of these."""
    level: float = Field(0.05, ge=0.001, le=0.2)
    """The accepted chance of calling any two equal explainers different, per model and metric."""

    def check(self, plan: Plan) -> None:
        if not plan.metrics:
            raise xaibench.NotApplicable("the spec has no metrics")
        known = {name for entry in plan.metrics.values() for name in _names(plan, entry.id)}
        for name in self.by:
            if name not in known:
                message = f"'{name}' is no metric or category of this spec."
                raise xaibench.InputError(f"{message} {nearest(name, known)}", ("by",))

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        scores = evidence.grouped(evidence.scores)
        if scores["value"].isna().all():
            raise xaibench.NotApplicable("no score has a value")
        by_model = scores.groupby("model", sort=False)
        verdicts = [self._verdict(evidence.plan, rows, evidence.seed) for _, rows in by_model]
        for verdict in verdicts:
            finding = verdict.recommendation()
            yield xaibench.Text(finding.summary, headline=True)
            yield from (finding, *verdict.weak_explainers(), *verdict.disagreement())
        verdicts = [verdict for verdict in verdicts if verdict.metrics]
        caption = (
            "Means with 95% bootstrap intervals, which allow for skew and so can be wider than the "
            "score table's. The number is the rank: 1 plus how many are shown to be better by "
            "paired tests with Holm's correction; = marks a tie. In “overall”, two explainers are "
            "compared on each photo and deciding metric; categories count equally."
        )
        for verdict in verdicts:
            yield xaibench.Figure(f"ranking/{verdict.model}", charts.intervals(verdict), caption)
        yield from _tables(verdicts)
        yield from _agreement(verdicts)

    def _verdict(self, plan: Plan, rows: pd.DataFrame, seed: int) -> Verdict:
        groups = rows.groupby("image")["group"].first()
        metrics = []
        for name, own in rows.dropna(subset="value").groupby("metric", sort=False):
            values = own.pivot_table("value", "image", "explainer")  # the mean of its targets
            values = values.reindex(index=groups.index, columns=list(plan.explainers))
            higher = plan.metrics[name].component.better == "higher"
            metrics.append(by_metric(name, values, higher, groups.to_numpy(), self.level, seed))
        deciding: dict[str, list[Contest]] = {}
        for contest in self._deciding(plan, [c for c in metrics if c.values.shape[1] > 1]):
            category = plan.metrics[contest.name].component.category
            deciding.setdefault(category or contest.name, []).append(contest)
        names = list(plan.explainers)
        return Verdict(
            rows["model"].iloc[0],
            metrics,
            [together(category, [part], names) for category, part in deciding.items()],
            together("overall", list(deciding.values()), names) if deciding else None,
            [name for name in names if plan.explainers[name].component.control],
        )

    def _deciding(self, plan: Plan, contests: list[Contest]) -> list[Contest]:
        if self.by:
            return [contest for contest in contests if _names(plan, contest.name) & set(self.by)]
        telling = [c for c in contests if plan.metrics[c.name].component.category in _DECIDING]
        return telling or contests


def _names(plan: Plan, metric: str) -> set[str]:
    """What `by` may call a metric."""
    entry = plan.metrics[metric]
    return {entry.id, *entry.aliases, entry.component.category or entry.id}


def _tables(verdicts: list[Verdict]) -> Iterator[xaibench.Table]:
    standings, pairs = [], []
    for verdict in verdicts:
        for contest in verdict.contests:
            table = contest.standings.copy()
            tested = any(control in contest.values for control in verdict.controls)
            table["control"] = table["explainer"].isin(verdict.controls)
            table["beats_controls"] = [
                not contest.unbeaten(name, verdict.controls) if tested and not control else None
                for name, control in zip(table["explainer"], table["control"], strict=True)
            ]
            standings.append(_placed(table, verdict, contest))
            pairs.append(_placed(contest.pairs, verdict, contest))
    ranking = pd.concat(standings)
    overall = ranking[ranking["metric"] == "overall"].drop(columns=["metric", "left_out"])
    if overall["groups"].equals(overall["n"]):
        overall = overall.drop(columns="groups")
    if len(overall):
        caption = "Overall: the share of comparisons won, with its 95% interval."
        yield xaibench.Table("ranking-overall", overall, caption)
    yield xaibench.Table("ranking", ranking, in_report=False)
    yield xaibench.Table("ranking-pairs", pd.concat(pairs), in_report=False)


def _placed(table: pd.DataFrame, verdict: Verdict, contest: Contest) -> pd.DataFrame:
    return table.assign(model=verdict.model, metric=contest.name)[["model", "metric", *table]]


def _agreement(verdicts: list[Verdict]) -> Iterator[Output]:
    reversals = pd.concat(verdict.reversals() for verdict in verdicts)
    yield xaibench.Table("ranking-disagreements", reversals, in_report=False)
    caption = (
        "Do the metrics agree? Kendall's τ between their orders of the explainers, controls left "
        "out: 1 is the same order, −1 the opposite. It describes the means and is no test."
    )
    for verdict in verdicts:
        means = {
            c.name: c.values.mean() * (1 if c.higher_is_better else -1) for c in verdict.metrics
        }
        table = pd.DataFrame(means).drop(index=verdict.controls, errors="ignore")
        table = table.loc[:, (table.count() >= _FEWEST_TO_CORRELATE) & (table.nunique() > 1)]
        if table.shape[1] > 1:
            figure = charts.agreement(verdict.model, table.corr("kendall", _FEWEST_TO_CORRELATE))
            telling = len(table) > _FEWEST_TO_CORRELATE  # three allow only ±1 and ±⅓
            yield xaibench.Figure(f"ranking/{verdict.model}-agreement", figure, caption, telling)
