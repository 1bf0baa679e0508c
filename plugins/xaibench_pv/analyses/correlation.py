"""Whether, class by class, the more accurate models have the more faithful maps."""

import math
from typing import Any

import pandas as pd

from xaibench.plot import subplots
from xaibench.stats import class_scores

LEAST_MODELS = 3
"""Any two points lie on a line."""


def class_points(predictions: pd.DataFrame, gaps: pd.DataFrame) -> pd.DataFrame:
    """Per class and model: the accuracy on all its evaluation photos, and the mean gap."""
    accuracy = class_scores(predictions).rename(columns={"recall": "accuracy", "n": "predicted"})
    means = gaps.dropna(subset=["label", "value"]).groupby(["model", "label"])["value"]
    means = means.agg(gap="mean", explained="size").rename_axis(["model", "class"]).reset_index()
    return accuracy.merge(means)[["class", "model", "accuracy", "predicted", "gap", "explained"]]


def correlations(points: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for label, rows in points.groupby("class"):
        pair, note = rows[["accuracy", "gap"]], ""
        if len(rows) < LEAST_MODELS:
            note = f"needs {LEAST_MODELS} models"
        elif (pair.nunique() == 1).any():
            note = "all models are equal in accuracy or gap"
        both = [
            math.nan if note else pair.corr(method).iloc[0, 1] for method in ("pearson", "spearman")
        ]
        lines.append([label, len(rows), *both, sum(both) / 2, note])
    return pd.DataFrame(
        lines, columns=["class", "models", "pearson", "spearman", "consistency", "note"]
    )


def scatter_plots(points: pd.DataFrame) -> Any:
    by_class, models = points.groupby("class"), list(points["model"].unique())
    columns = min(3, len(by_class))
    figure, axes = subplots(-(-len(by_class) // columns), columns, (3, 2.4), sharey=True)
    for panel in axes.flat[len(by_class) :]:
        panel.remove()
    marks = {}
    for panel, (label, rows) in zip(axes.flat, by_class, strict=False):
        panel.axhline(0, color="#bbbbbb", linewidth=0.8)
        for row in rows.itertuples():
            place = models.index(row.model)
            style = {"color": f"C{place}", "marker": "osD^vPX*"[place % 8]}
            marks[row.model] = panel.scatter(row.accuracy, row.gap, **style)
        panel.set(title=label, xlabel="accuracy on the class")
    for panel in axes[:, 0]:
        panel.set_ylabel("mean gap")
    figure.legend(marks.values(), marks, loc="outside right upper")
    return figure
