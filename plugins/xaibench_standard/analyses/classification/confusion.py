"""Which classes are taken for which, with a way from each count to its photos."""

from collections.abc import Iterator

import pandas as pd

import xaibench
from xaibench.contracts import Cell, Output, PhotoFilter
from xaibench_standard.analyses.classification import charts

_MOST_DRAWN_CLASSES = 30
_MOST_COLUMNS = 12
"""With more classes a matrix is mostly empty and too wide, so the mistakes are listed."""


def outputs(predictions: pd.DataFrame, class_names: dict[str, str]) -> Iterator[Output]:
    counts = predictions.groupby(["model", "label", "predicted"]).size().rename("photos")
    classes = sorted({*predictions["label"], *predictions["predicted"]})
    if len(classes) <= _MOST_COLUMNS:
        for model, rows in predictions.groupby("model", sort=False):
            yield _matrix(model, rows, classes)
    else:
        yield from _mistakes(counts.reset_index())
    yield xaibench.Table("confusion", counts.reset_index(), in_report=False)
    if len(classes) <= _MOST_DRAWN_CLASSES:
        chart = charts.confusion_matrices(predictions, classes, class_names)
        caption = "Photos per true and predicted class, shaded by their row's share."
        yield xaibench.Figure("confusion", chart, caption, len(classes) > _MOST_COLUMNS)


def _matrix(model: str, rows: pd.DataFrame, classes: list[str]) -> xaibench.Table:
    counts = pd.crosstab(rows["label"], rows["predicted"]).reindex(columns=classes, fill_value=0)
    cells = {
        (place, f"called {said}"): Cell(PhotoFilter(model, label, said), shade=count / row.sum())
        for place, (label, row) in enumerate(counts.iterrows())
        for said, count in row.items()
        if count
    }
    table = counts.add_prefix("called ").rename_axis(index="true class").reset_index()
    caption = f"What {model} calls the photos of each class. A count leads to its photos."
    return xaibench.Table(f"confusion/{model}", table, caption, cells=cells)


def _mistakes(counts: pd.DataFrame) -> Iterator[Output]:
    wrong = counts[counts["label"] != counts["predicted"]]
    wrong = wrong.sort_values("photos", ascending=False, kind="stable")
    cells = {
        (place, "photos"): Cell(PhotoFilter(row.model, row.label, row.predicted))
        for place, row in enumerate(wrong.itertuples())
    }
    if cells:
        caption = "The mistakes, commonest first. A count leads to its photos."
        yield xaibench.Table("mistakes", wrong, caption, cells=cells)
