"""The chart of results by slice, and pictures of the weak ones."""

from typing import Any

import numpy as np
import pandas as pd

import xaibench
from xaibench.image import to_picture
from xaibench.plot import PALETTE, picture_grid, subplots
from xaibench_release.slices.weakness import SliceTest

_MOST_ROWS = 30
MOST_CLASSES = 4
"""With more, a slice shows only its accuracy, and not each class's recall."""
_MOST_PICTURED = 4
# A pictured slice shows this many photos, with its mistakes first.
_PICTURES, _WRONG_PICTURES = 6, 4
_LONGEST_NAME = 44


def chart(table: pd.DataFrame, are_classes: bool) -> Any:
    """From one model's rows of the table `slices`: each class's recall, or else the accuracy."""
    by_class = table.dropna(subset="class")
    is_by_class = are_classes and by_class["class"].nunique() <= MOST_CLASSES
    shown = by_class if is_by_class else table[table["class"].isna()].assign(**{"class": "all"})
    shown = shown.assign(name=shown["column"] + " = " + shown["value"])
    weak = set((table["column"] + " = " + table["value"])[table["weak"]])
    names = list(shown["name"].unique())
    kept = set(sorted(names, key=lambda name: name not in weak)[:_MOST_ROWS])
    names = [name for name in names if name in kept]
    series = shown[shown["name"].isin(kept)].groupby("class")
    figure, ((panel,),) = subplots(cell=(7, 0.9 + len(names) * (0.16 + 0.05 * len(series))))
    dots = []
    for position, (_, rows) in enumerate(series):
        places = rows["name"].map(names.index) + 0.7 * ((position + 0.5) / len(series) - 0.5)
        colour = PALETTE[position]
        panel.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1)
        dots += panel.plot(rows["accuracy"], places, "o", color=colour, markersize=4)
    columns = shown.drop_duplicates("name").set_index("name")["column"][names].to_numpy()
    for border in np.flatnonzero(columns[1:] != columns[:-1]):
        panel.axhline(border + 0.5, color="#cccccc", linewidth=0.6)
    panel.set_yticks(range(len(names)), map(_shortened, names))
    for name, tick in zip(names, panel.get_yticklabels(), strict=True):
        tick.set_fontweight("bold" if name in weak else "normal")
    panel.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    panel.set_xlabel("recall" if is_by_class else "accuracy")
    panel.grid(axis="x", color="#e5e5e5")
    if is_by_class:
        labels = [str(label) for label, _ in series]
        panel.legend(dots, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def pictures(evidence: xaibench.Evidence, model: str, weak: list[SliceTest]) -> Any:
    """A row for each weak slice, and one of the other photos to tell them from."""
    # A group of alike photos has no description but its pictures.
    shown = sorted(weak, key=lambda one: one.slice.origin != "likeness")
    shown = shown[: max(_MOST_PICTURED, sum(one.slice.origin == "likeness" for one in weak))]
    rows, titles = [], []
    for one in shown:
        members = one.outcomes.rows[one.inside & one.in_class].sample(frac=1, random_state=0)
        right = members["correct"].astype(bool)
        wrong = members[~right].head(max(_WRONG_PICTURES, _PICTURES - right.sum()))
        rows.append(pd.concat([wrong, members[right]]))
        titles.append(one.slice.value if one.slice.origin == "likeness" else str(one.slice))
    everything = shown[0].outcomes.rows
    others = everything[~everything["image"].isin(set().union(*(one.slice.images for one in weak)))]
    if all(one.label for one in shown):
        others = others[others["label"].isin([one.label for one in shown])]
    if len(others):
        rows.append(others.sample(frac=1, random_state=0))
        titles.append("other photos")
    cells: list[list[Any]] = [
        [
            (to_picture(evidence.view(model, row.image).image), f"{row.image}\n{_outcome(row)}")
            for row in part.head(_PICTURES).itertuples()
        ]
        for part in rows
    ]
    return picture_grid(cells, titles, legend=False)


def _outcome(row: Any) -> str:
    if hasattr(row, "error"):
        return f"error {row.error:.2g}"
    truth = row.truth or "nothing"
    return str(truth) if row.correct else f"{truth}, taken for {row.said or 'nothing'}"
