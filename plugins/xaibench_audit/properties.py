"""Whether a file's size, shape or format gives its class away."""

import numpy as np
import pandas as pd

SHUFFLES = 999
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
