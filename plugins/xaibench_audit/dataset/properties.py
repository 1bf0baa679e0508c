"""Whether a file's size, shape or format gives its class away."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import NextStep

SHUFFLES = 999
SHARES = ("balanced_accuracy", "shuffled")
"""The columns that a table shows in per cent."""
_LEAST_GAIN, _LEVEL = 0.1, 0.01
"""A class is given away from this gain in balanced accuracy over shuffles, and up to this p."""
_BINS = 6


def predictive_properties(files: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Per class and property: the balanced accuracy of the best rule, and of shuffled labels'.

    `files` has a row per independent photo, with label, width, height and format. `p` is the share
    of shuffles in which any class and property stands out as far, so it covers all the tests.
    """
    labels, classes = pd.factorize(files["label"], sort=True)
    width, height = files["width"].astype(int), files["height"].astype(int)
    aspect = (width / height).round(2)
    cells = {
        "size": _cells(width.astype(str) + "×" + height.astype(str), (width * height) ** 0.5),
        "aspect": _cells(aspect.astype(str), aspect),
        "format": files["format"].fillna("none"),
    }
    coded = [pd.factorize(column) for column in cells.values()]
    random = np.random.default_rng(seed)
    orders = (random.permutation(labels) if turn else labels for turn in range(1 + SHUFFLES))
    accuracy = np.array(
        [[0.5 + _excess(order, codes).clip(0).sum(1) / 2 for codes, _ in coded] for order in orders]
    )
    chance = accuracy[1:].mean(0)
    standing = (accuracy - accuracy.mean(0)) / (accuracy.std(0) + 1e-6)
    p = (standing.max((1, 2))[:, None, None] >= standing[0]).mean(0)
    rows = [
        [label, name, values[excess.argmax()], *(part[k, c] for part in (accuracy[0], chance, p))]
        for k, (name, (codes, values)) in enumerate(zip(cells, coded, strict=True))
        for c, (label, excess) in enumerate(zip(classes, _excess(labels, codes), strict=True))
    ]
    columns = ["class", "property", "typical", "balanced_accuracy", "shuffled", "p"]
    return pd.DataFrame(rows, columns=columns).sort_values("p", kind="stable")


def property_findings(properties: pd.DataFrame) -> Iterator[xaibench.Finding]:
    gain = properties["balanced_accuracy"] - properties["shuffled"]
    telling = properties.assign(gain=gain)[(properties["p"] <= _LEVEL) & (gain >= _LEAST_GAIN)]
    for row in telling.sort_values("gain", ascending=False).to_dict("records"):
        summary = (
            f"The file's {row['property']} alone tells {row['class']} (often {row['typical']}) "
            f"from the rest with a balanced accuracy of {row['balanced_accuracy']:.0%}, against "
            f"{row['shuffled']:.0%} for shuffled labels. Its photos may have a source of their own."
        )
        yield xaibench.Finding(
            "file-property",
            "confirmed",
            summary,
            label=row["class"],
            effect=row["gain"],
            details={"property": row["property"], "p": row["p"]},
            next_step=NextStep.gating(
                "Take and store the photos of all classes alike.", "file-property"
            ),
            alarm=True,
        )


def property_table(properties: pd.DataFrame, in_report: bool) -> xaibench.Table:
    caption = (
        "How well one file property tells a class from the rest, beside the mean of "
        f"{SHUFFLES} shuffles of the labels. p is corrected for the number of tests."
    )
    return xaibench.Table("file-properties", properties, caption, in_report, SHARES)


def _cells(exact: pd.Series, amount: pd.Series) -> pd.Series:
    """Common values stand alone; the others are binned by amount, and named by their range."""
    common = exact.map(exact.value_counts()) >= max(3, len(exact) / 50)
    rare = exact[amount[~common].sort_values().index]
    bins = (amount[~common].rank(method="min", pct=True) * _BINS * 0.999).astype(int)
    ranges = rare.groupby(bins).transform(lambda part: f"{part.iloc[0]} to {part.iloc[-1]}")
    return exact.where(common, ranges)


def _excess(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Classes × cells: the share of a class in each cell, less that of the other classes."""
    shape = (labels.max() + 1, cells.max() + 1)
    own = np.bincount(labels * shape[1] + cells, minlength=shape[0] * shape[1]).reshape(shape)
    others = own.sum(0) - own
    return own / own.sum(1, keepdims=True) - others / others.sum(1, keepdims=True)
