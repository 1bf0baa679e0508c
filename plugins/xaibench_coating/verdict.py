"""Which explainer is correct, clean and fast enough for an inspection line?"""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field, NonNegativeFloat

import xaibench
from xaibench.contracts import Gap, NextStep, Output, Parameters, Plan
from xaibench.errors import listing, yaml_line
from xaibench.stats import summarise
from xaibench_coating import drawing
from xaibench_coating.comparison import class_balanced, dominated_by
from xaibench_coating.tables import overlaps, times

SENSITIVITY, NOISE, SPEED = "feature-sensitivity", "noise-susceptibility", "speed"
RANDOMISATION = "model-randomisation"
_CRITERIA = {SENSITIVITY: "most correct", NOISE: "cleanest", SPEED: "fastest"}
# From "Evaluation of Explainable AI methods for Classification Tasks in Visual Inspection", on its
# own photos. We have its noise and speed results in words only.
_PUBLISHED = {
    "gradient": {SENSITIVITY: "1.000", SPEED: "fastest"},
    "deconvnet": {SENSITIVITY: "-0.050", NOISE: "poor", SPEED: "poor"},
    "guided-backprop": {SENSITIVITY: "0.000", NOISE: "least noise"},
}


class Margins(Parameters):
    """Per metric, the largest difference that counts as a tie."""

    sensitivity: NonNegativeFloat = 0.1
    noise: NonNegativeFloat = 0.02
    speed: NonNegativeFloat = 0.1
    randomisation: NonNegativeFloat = 0.1

    def by_metric(self) -> dict[str, float]:
        margins = (self.sensitivity, self.noise, self.speed, self.randomisation)
        return dict(zip((*_CRITERIA, RANDOMISATION), margins, strict=True))


class Verdict(xaibench.Analysis):
    """Explainers side by side on correctness, noise and speed, and which of them are dominated.

    It also shows `model-randomisation` and `iou`, if the spec has them.
    """

    name = "inspection-verdict"
    title = "Explainers for the line"
    question = "Which explainer can be trusted?"
    findings = ("dominated-explainer",)
    margins: Margins = Margins()
    """Ties for sensitivity, noise, speed and randomisation, as in {speed: 0.2}."""
    model_blind: float = Field(0.3, gt=0, le=1)
    """The `model-randomisation` from which a map is said to partly ignore the model."""

    def check(self, plan: Plan) -> None:
        if missing := [metric for metric in _CRITERIA if not plan.scored(metric)]:
            raise xaibench.InputError(f"The verdict needs the metrics {listing(missing)}.")
        for metric in (*_CRITERIA, RANDOMISATION):
            pairs = plan.scored(metric)
            if len(dict(pairs)) < len(pairs):
                ids = listing(dict.fromkeys(metric_id for _, metric_id in pairs))
                raise xaibench.InputError(f"The verdict takes one {metric}, but got {ids}.")

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        entries = evidence.plan.metrics
        scores = evidence.grouped(evidence.scores).assign(id=lambda rows: rows["metric"])
        scores["metric"] = scores["id"].map({key: e.component.name for key, e in entries.items()})
        judged = scores[scores["metric"].isin(list(self.margins.by_metric()))]
        if judged["value"].isna().all():
            raise xaibench.Undefined("no explainer has a score")
        bounds = {entry.component.name: entry.component.bounds for entry in entries.values()}
        summary = class_balanced(judged, bounds=bounds)
        subject = "synthetic photos" if evidence.plan.dataset.is_synthetic() else "photos"
        tables = []
        for model, rows in summary.groupby("model", sort=False):
            means = rows.pivot(index="explainer", columns="metric", values="mean")
            means = means.loc[rows["explainer"].unique(), rows["metric"].unique()]
            beaten = self._beaten(means[list(_CRITERIA)])
            count = judged.loc[judged["model"] == model, "image"].nunique()
            for paragraph in self._answer(f"For {model}, on {count} {subject}:", means, beaten):
                yield xaibench.Text(paragraph, headline=True)
            tables.append(self._side_by_side(evidence, means, beaten).assign(model=model))
            for explainer, better in beaten.items():
                if better:
                    claim = f"{explainer} is dominated by {_joined(better)}."
                    step = NextStep(f"Use {better[0]} in its place.", f"- {yaml_line(better[0])}")
                    kind = self.findings[0]
                    yield xaibench.Finding(kind, "confirmed", claim, model, next_step=step)
            if len(beaten) < max(2, len(means)):
                reason = "not every explainer has all three scores and another to be compared with"
                remedy = "List two or more explainers, and only those that the metrics apply to"
                yield Gap(self.findings[0], reason, remedy, model)
        yield xaibench.Text(_method(judged, subject))
        table = pd.concat(tables).reset_index()
        yield xaibench.Table("verdict", table[["model", *table.columns.drop("model")]], self._key())
        caption = (
            f"The same means over the {subject}, with 95% intervals; speed is one ratio of "
            "medians, whose spread is in the next table. Diamonds are published values."
        )
        published = {
            name: _published(evidence, name).get(SENSITIVITY) for name in table["explainer"]
        }
        chart = drawing.metric_bars(summary, {SENSITIVITY: published}, lower={RANDOMISATION})
        yield xaibench.Figure("verdict", chart, caption)
        yield xaibench.Table("verdict-intervals", summary, in_report=False)
        by_class = summarise(judged, ["model", "explainer", "metric", "label"], bounds=bounds)
        yield xaibench.Table("verdict-by-class", by_class, in_report=False)
        yield from times(evidence, scores[scores["metric"] == SPEED].dropna(subset="value"))
        yield from overlaps(evidence, scores[scores["metric"] == "iou"])
        yield from drawing.faulty_parts(evidence, subject)

    def _beaten(self, means: pd.DataFrame) -> dict[str, list[str]]:
        signs = [-1 if metric == RANDOMISATION else 1 for metric in means]
        return dominated_by(means * signs, self.margins.by_metric())

    def _answer(self, lead: str, means: pd.DataFrame, beaten: dict[str, list[str]]) -> list[str]:
        """Which to use, which is best at what, and which ignore the model."""
        choice, leaders, warning = [], [], ""
        out = [f"{name} (beaten by {_joined(by)})" for name, by in beaten.items() if by]
        left = [name for name, by in beaten.items() if not by]
        if len(beaten) > 1:
            choice.append(f"Rule out {_joined(out)}." if out else "None can be ruled out.")
            choice.append(f"Between {_joined(left)} it is a trade-off." if left[1:] else "")
            choice.append("" if left[1:] else f"Use {left[0]}.")
        if apart := [name for name in means.index if name not in beaten]:
            choice.append(f"Not compared, for want of a score: {_joined(apart)}.")
        for metric, praise in _CRITERIA.items():
            column = means[metric].dropna().sort_values(ascending=False)
            best = column[column >= column.max() - self.margins.by_metric()[metric]]
            if named := _joined(list(best.index)):
                leaders.append(f"{named} {'is' if len(best) == 1 else 'tie as'} {praise}")
        if RANDOMISATION in means:
            blind = means.index[means[RANDOMISATION] >= self.model_blind]
            if named := _joined(list(blind)):
                warning = (
                    f"The maps of {named} stay similar when the network's weights are randomised, "
                    "so much of what they show doesn't come from what the model has learned."
                )
        paragraphs = [f"{lead} {'; '.join(leaders)}.", " ".join(filter(None, choice)), warning]
        return list(filter(None, paragraphs))

    def _side_by_side(
        self, evidence: xaibench.Evidence, means: pd.DataFrame, beaten: dict[str, list[str]]
    ) -> pd.DataFrame:
        def told(by: dict[str, list[str]]) -> list[str]:
            return [_joined(by.get(name, ["not compared"])) or "none" for name in means.index]

        table = pd.DataFrame(index=means.index)
        for metric in _CRITERIA:
            table[metric] = means[metric]
            published = [_published(evidence, name).get(metric) for name in means.index]
            table[f"published {metric}"] = published
        table["dominated by"] = told(beaten)
        if RANDOMISATION in means:
            table[RANDOMISATION] = means[RANDOMISATION]
            table["dominated on all four by"] = told(self._beaten(means))
        return table

    def _key(self) -> str:
        ties = ", ".join(f"{metric} {margin:g}" for metric, margin in self.margins)
        return (
            f"A higher {SENSITIVITY} is more correct, and a higher {NOISE} is cleaner. A lower "
            f"{RANDOMISATION} is better. An explainer is dominated if another is better in "
            f"sensitivity, noise or speed, and worse in none of them (ties: {ties}). Published "
            "results are for the paper's own photos and model."
        )


def _published(evidence: xaibench.Evidence, explainer: str) -> dict[str, str]:
    return _PUBLISHED.get(evidence.plan.explainers[explainer].component.name, {})


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _method(scores: pd.DataFrame, subject: str) -> str:
    sizes = (
        scores.drop_duplicates("image")["label"].fillna("unlabelled").value_counts().sort_index()
    )
    sample = listing(f"{label} {count}" for label, count in sizes.items())
    lacking = int(scores["value"].isna().sum())
    return (
        f"Scores are averaged per class and then over classes. The {subject} explained: {sample}. "
        + (f"{lacking} of {len(scores)} scores have no value and are left out." if lacking else "")
    ).strip()
