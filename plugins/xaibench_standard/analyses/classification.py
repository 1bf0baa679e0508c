"""How well each model classifies."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.plot import draw_matrix, subplots
from xaibench.stats import class_scores

_MOST_DRAWN_CLASSES = 30


class Classification(xaibench.Analysis):
    """Accuracy, macro-F1, per-class precision, recall and F1, and confusion matrices."""

    name = "classification"
    title = "Classification"

    def check(self, plan: Plan) -> None:
        if not plan.classes:
            raise xaibench.NotApplicable("the dataset has no labels")

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        predictions = evidence.predictions.dropna(subset="label").fillna({"predicted": "none"})
        if predictions.empty:
            raise xaibench.NotApplicable("no evaluation photo has a label")
        classes = class_scores(predictions)
        macro = classes.groupby("model", sort=False)["f1"].mean().rename("macro_f1")
        yield xaibench.Table(
            "classification", evidence.accuracy().join(macro, on="model"), in_report=False
        )
        figures = ", ".join(f"{value:.3f} for {model}" for model, value in macro.items())
        yield xaibench.Text(f"Macro-F1, the unweighted mean of the classes' F1, is {figures}.")
        never = " Precision is 0 for a class that is never predicted."
        caption = "Per class." + (never if (classes["precision"] == 0).any() else "")
        yield xaibench.Table("classification-by-class", classes, caption)

        counts = predictions.groupby(["model", "label", "predicted"]).size().rename("photos")
        yield xaibench.Table("confusion", counts.reset_index(), in_report=False)
        names = sorted({*predictions["label"], *predictions["predicted"]})
        if len(names) <= _MOST_DRAWN_CLASSES:
            caption = "Confusion: photos per true and predicted class, shaded by their row's share."
            yield xaibench.Figure("confusion", _matrices(predictions, names), caption)


def _matrices(predictions: pd.DataFrame, names: list[str]) -> Any:
    by_model = predictions.groupby("model", sort=False)
    columns, side = min(3, len(by_model)), 1.7 + 0.3 * len(names)
    figure, axes = subplots(-(-len(by_model) // columns), columns, (side, side))
    for panel in axes.flat[len(by_model) :]:
        panel.remove()
    for panel, (model, rows) in zip(axes.flat, by_model, strict=False):
        counts = pd.crosstab(rows["label"], rows["predicted"])
        counts = counts.reindex(columns=names, fill_value=0)
        draw_matrix(
            panel, counts, "{:.0f}", shades=counts.div(counts.sum(axis=1), axis=0), limits=(0, 1)
        )
        panel.set(title=model, xlabel="predicted", ylabel="true class")
    return figure
