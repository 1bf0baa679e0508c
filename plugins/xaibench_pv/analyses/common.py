"""What the study's analyses share: finding their inputs under any ids, and per-class charts."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.errors import counted, listing
from xaibench.plot import draw_bars, draw_matrix, subplots
from xaibench.stats import summarise
from xaibench_pv.published import published_column

MOST_CLASSES = 12
"""A figure with a column or panel for each class shows the first so many."""


class ExplainerSummary(xaibench.Analysis):
    """Runs once for each entry of one explainer that any of its metrics scores."""

    explainer_name: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
        """`explainer` is the entry's id."""

    def check(self, plan: Plan) -> None:
        if not self._explainers(plan):
            scored = f", scored by {' or '.join(self.metric_names)}" if self.metric_names else ""
            raise xaibench.InputError(
                f"'{self.name}' needs the explainer {self.explainer_name}{scored}."
            )

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        maps, explainers = evidence.maps, self._explainers(evidence.plan)
        for explainer in explainers:
            if not ((maps["explainer"] == explainer) & (maps["status"] == "ok")).any():
                yield xaibench.Text(f"There is no map by {explainer} to summarise.")
                continue
            for output in self.outputs(evidence, explainer):
                if len(explainers) > 1 and isinstance(output, xaibench.Table | xaibench.Figure):
                    name, caption = f"{explainer}-{output.name}", f"{explainer}: {output.caption}"
                    output = replace(output, name=name, caption=caption)
                yield output

    def metrics(self, plan: Plan, explainer: str, *names: str) -> list[str]:
        """The ids of the named metrics that score this explainer."""
        pairs = [pair for name in names or self.metric_names for pair in plan.scored(name)]
        return [metric for scored, metric in pairs if scored == explainer]

    def _explainers(self, plan: Plan) -> list[str]:
        return [
            entry.id
            for entry in plan.explainers.values()
            if entry.component.name == self.explainer_name
            and (not self.metric_names or self.metrics(plan, entry.id))
        ]


def with_class(rows: pd.DataFrame) -> pd.DataFrame:
    """With a `class` column: the label, or the prediction for an unlabelled photo."""
    return rows.assign(**{"class": rows["label"].fillna(rows["predicted"])})


def scores_with_controls(evidence: xaibench.Evidence, explainer: str, metric: str) -> pd.DataFrame:
    controls = [e.id for e in evidence.plan.explainers.values() if e.component.control]
    scores = evidence.scores
    chosen = (scores["metric"] == metric) & scores["explainer"].isin([explainer, *controls])
    return with_class(evidence.grouped(scores[chosen]))


def explained(evidence: xaibench.Evidence, explainer: str) -> pd.DataFrame:
    """The predictions that have a map by this explainer."""
    maps = evidence.maps
    made = maps[(maps["explainer"] == explainer) & (maps["status"] == "ok")]
    return with_class(made.merge(evidence.predictions, on=["model", "image"]))


def metric_outputs(
    evidence: xaibench.Evidence,
    rows: pd.DataFrame,
    explainer: str,
    metric: str,
    label: str,
    stem: str,
) -> Iterator[Output]:
    """One metric per model and per model and class, beside its controls and the paper."""
    component = evidence.plan.metrics[metric].component
    by_model = summarise(rows, ["model", "explainer"], bounds=component.bounds)
    own = by_model["explainer"] == explainer
    for column, figure in (("mean", component.name), ("sd", f"{component.name}_sd")):
        values = published_column(evidence.plan, by_model["model"], figure).where(own)
        if values.notna().any():
            by_model[f"published_{column}"] = values
    meaning = f"{label}. {component.summary()} {component.better.capitalize()} is better."
    if not own.all():
        controls = listing(by_model["explainer"][~own].unique())
        meaning += f" Beside {explainer} stands what a control gets: {controls}."
    yield xaibench.Table(stem, by_model, f"{meaning} Intervals are at 95%.")

    by_class = summarise(
        rows.sort_values("class", kind="stable"),
        ["class", "model", "explainer"],
        bounds=component.bounds,
    )
    yield xaibench.Table(f"{stem}-by-class", by_class, in_report=False)
    if rows["value"].notna().any():
        figure = _bars_and_matrix(by_model, by_class[by_class["explainer"] == explainer], metric)
        most = counted(int(by_class["n"].max()), "photo")
        caption = f"The same by model, and by class with at most {most} each."
        yield xaibench.Figure(stem, figure, caption)


def _bars_and_matrix(by_model: pd.DataFrame, by_class: pd.DataFrame, metric: str) -> Any:
    figure, ((models, matrix), (wide, spare)) = subplots(2, 2, (4.7, 2.5))
    spare.remove()
    wide.set_subplotspec(wide.get_gridspec()[1, :])
    models.set_prop_cycle(color=["#8c8c8c", "#d4d4d4", "#b0b0b0"])  # colours mean models below
    draw_bars(models, by_model, "model", "explainer")
    models.set(ylabel=metric)
    draw_matrix(matrix, class_by_model(by_class, "mean"))
    draw_bars(wide, by_class, "class", "model")
    wide.set(ylabel=metric)
    return figure


def class_by_model(rows: pd.DataFrame, value: str, how: str = "mean") -> pd.DataFrame:
    table = rows.groupby(["class", "model"])[value].agg(how).unstack()
    return table[rows["model"].unique()]


def short_name(image: str) -> str:
    return image.rpartition("/")[2]
