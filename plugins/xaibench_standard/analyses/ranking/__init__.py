"""Which explainer to use on each model."""

from collections.abc import Iterator
from functools import partial

from pydantic import Field

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.errors import nearest
from xaibench_standard.analyses.ranking import charts, experiments, stopping, tables, wording
from xaibench_standard.analyses.ranking.decision import FAITHFULNESS, Decision, MetricRule, Rules
from xaibench_standard.metrics.blindness import ModelBlindness
from xaibench_standard.metrics.removal import RemovalGap


class Ranking(xaibench.Analysis):
    """Orders the explainers on each model by their mean scores, and says which to use.

    A recommended explainer beats every control on faithfulness and passes every randomisation
    test. Differences that the data can't show are ties. Photos of one group count as one draw.
    """

    name = "ranking"
    title = "Ranking of the explainers"
    question = "Which explainer can be trusted?"
    findings = (wording.BEST, wording.WEAK, wording.FAILED_TEST, wording.DISAGREEMENT)
    by: list[str] = []
    """The metrics or categories that decide. By default `removal-gap`; without it, faithfulness
    and localisation; without those, all metrics but the randomisation tests."""
    level: float = Field(0.05, ge=0.001, le=0.2)
    """The accepted chance of any false difference or false win over the controls, per model and
    metric."""

    def check(self, plan: Plan) -> None:
        if not plan.metrics:
            raise xaibench.NotApplicable("the spec has no metrics")
        known = {name for entry in plan.metrics.values() for name in _names(plan, entry.id)}
        for name in self.by:
            if name not in known:
                message = f"'{name}' is no metric or category of this spec."
                raise xaibench.InputError(f"{message} {nearest(name, known)}", ("by",))

    def undecided(self, evidence: xaibench.Evidence) -> list[str]:
        decisions = self._decisions(evidence).values()
        return [name for decision in decisions for name in stopping.undecided(decision)]

    def _decisions(self, evidence: xaibench.Evidence) -> dict[str, Decision]:
        scores = evidence.grouped(evidence.scores)
        if scores["value"].isna().all():
            raise xaibench.NotApplicable("no score has a value")
        scores["case"] = scores.groupby(["model", "explainer", "metric"]).cumcount()
        decisions = {}
        for model, rows in scores.groupby("model", sort=False):
            decision = Decision(rows, self._rules(evidence.plan, model, evidence.seed))
            decisions[model] = experiments.checked(decision, partial(evidence.score, model))
        return decisions

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        decisions = self._decisions(evidence)
        evaluated = len(evidence.split.evaluation)
        for model, decision in decisions.items():
            finding = wording.recommendation(model, decision, evaluated)
            yield xaibench.Text(finding.summary, headline=True, next_step=finding.next_step)
            yield finding
            yield from wording.objections(model, decision, evaluated)
            yield from wording.disagreement(model, decision)
        decisions = {model: decision for model, decision in decisions.items() if decision.metrics}
        yield from tables.shown(decisions)
        yield from tables.linked(decisions)
        for model, decision in decisions.items():
            yield from charts.figures(model, decision)

    def passes(self, plan: Plan) -> float:
        return experiments.passes(plan)

    def _rules(self, plan: Plan, model: str, seed: int) -> Rules:
        task = plan.tasks[model]
        metrics = {name: _rule(entry.component, task) for name, entry in plan.metrics.items()}
        return Rules(
            metrics={ModelBlindness.name: _rule(ModelBlindness(), task)} | metrics,
            controls=tuple(name for name, one in plan.explainers.items() if one.component.control),
            by=tuple(name for name in metrics if _names(plan, name) & set(self.by)),
            level=stopping.level_per_look(self.level) if plan.sample.auto else self.level,
            seed=seed,
        )


def _rule(metric: xaibench.Metric, task: xaibench.Task) -> MetricRule:
    # To an anomaly model, a fixed fill is a fault of its own.
    chooses_its_fill = isinstance(metric, RemovalGap) and metric.fill == "neutral"
    has_fixed_fill = metric.category == FAITHFULNESS and "sensitivity" not in metric.needs
    has_fixed_fill &= not chooses_its_fill
    return MetricRule(
        category=metric.category,
        higher_is_better=metric.better == "higher",
        bounds=metric.bounds,
        is_preferred=isinstance(metric, RemovalGap),
        pass_mark=metric.pass_mark,
        misleads=has_fixed_fill and task.name == "anomaly",
    )


def _names(plan: Plan, metric: str) -> set[str]:
    """What `by` may call a metric."""
    entry = plan.metrics[metric]
    return {entry.id, *entry.aliases, entry.component.category or entry.id}
