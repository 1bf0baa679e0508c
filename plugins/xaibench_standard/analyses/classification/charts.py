"""The figures of the classification analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xaibench.plot import PALETTE, draw_matrix, subplots
from xaibench.stats import share_interval

_UNIT_RANGE = (-0.02, 1.02)
_CHANCE_LINE = {"color": "#bbbbbb", "linewidth": 0.8, "linestyle": "--"}


@dataclass(frozen=True)
class Mark:
    """One threshold on the curves."""

    name: str
    recall: float
    false_rejects: float
    precision: float


@dataclass(frozen=True)
class Curves:
    """What a two-class model's curves are drawn from."""

    model: str
    label: str
    positive: pd.Series
    score: pd.Series
    marks: list[Mark]

    @property
    def auc(self) -> float:
        from sklearn.metrics import roc_auc_score

        return float(roc_auc_score(self.positive, self.score))

    @property
    def average_precision(self) -> float:
        from sklearn.metrics import average_precision_score

        return float(average_precision_score(self.positive, self.score))


def roc_and_precision(models: list[Curves]) -> Any:
    """A row per model: its ROC curve and its precision-recall curve."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    figure, axes = subplots(len(models), 2, (3.6, 3.2))
    for (left, right), one in zip(axes, models, strict=True):
        recall_label = f"recall of {one.label}"
        left.plot([0, 1], [0, 1], **_CHANCE_LINE)
        left.plot(*roc_curve(one.positive, one.score)[:2])
        left.set(xlabel=f"share of the others taken for {one.label}", ylabel=recall_label)
        left.set_title(f"{one.model}: ROC AUC {one.auc:.3f}")
        precision, recall, _ = precision_recall_curve(one.positive, one.score)
        right.axhline(one.positive.mean(), **_CHANCE_LINE)
        right.plot(recall, precision, drawstyle="steps-post")
        right.set(xlabel=recall_label, ylabel="precision")
        right.set_title(f"average precision {one.average_precision:.3f}")
        for mark, shape, colour in zip(one.marks, "oD", PALETTE[1:], strict=False):
            left.plot(mark.false_rejects, mark.recall, shape, color=colour, label=mark.name)
            right.plot(mark.recall, mark.precision, shape, color=colour)
        left.legend(loc="lower right", title="threshold")
        for panel in (left, right):
            panel.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    return figure


def reliability(curves: dict[str, tuple[str, pd.DataFrame]]) -> Any:
    """A panel per model, from what its probabilities are of, and `Forecasts.curve`."""
    figure, panels = _panels(len(curves), 3)
    for panel, (model, (subject, bins)) in zip(panels, curves.items(), strict=True):
        ends = np.array(list(map(share_interval, bins["observed"] * bins["n"], bins["n"])))
        panel.plot([0, 1], [0, 1], **_CHANCE_LINE)
        panel.vlines(bins["probability"], *ends.T, linewidth=0.8)
        panel.plot(bins["probability"], bins["observed"], "o", markersize=4)
        panel.set(title=model, xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
        panel.set(xlabel=f"probability of {subject}", ylabel="share with that label")
    return figure


def confusion_matrices(
    predictions: pd.DataFrame, names: list[str], readable: dict[str, str]
) -> Any:
    by_model = predictions.groupby("model", sort=False)
    figure, panels = _panels(len(by_model), (2.7 if readable else 1.7) + 0.3 * len(names))
    for panel, (model, rows) in zip(panels, by_model, strict=True):
        counts = pd.crosstab(rows["label"], rows["predicted"])
        counts = counts.reindex(columns=names, fill_value=0)
        counts = counts.rename(index=readable, columns=readable)
        draw_matrix(
            panel, counts, "{:.0f}", shades=counts.div(counts.sum(axis=1), axis=0), limits=(0, 1)
        )
        panel.set(title=model, xlabel="predicted", ylabel="true class")
    return figure


def _panels(count: int, side: float) -> tuple[Any, list[Any]]:
    """Square ones, three to a row."""
    columns = min(3, count)
    figure, axes = subplots(-(-count // columns), columns, (side, side))
    for panel in axes.flat[count:]:
        panel.remove()
    return figure, list(axes.flat[:count])
