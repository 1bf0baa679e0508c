"""The verdict's arithmetic: means over classes, and which explainers another one beats."""

from collections.abc import Mapping

import pandas as pd

from xaibench.stats import summarise


def class_balanced(
    scores: pd.DataFrame,
    value: str = "value",
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> pd.DataFrame:
    """`summarise` per model, explainer and metric, but with the mean of the classes' means."""
    by = ["model", "explainer", "metric"]
    rows = scores.assign(label=scores["label"].fillna(scores["predicted"]))
    in_class = rows.groupby([*by, "label"])[value].transform("count")
    rows = rows.assign(weight=(1 / in_class).where(rows[value].notna()))
    weights = rows["weight"] / rows.groupby(by)["weight"].transform("mean")
    means = rows.assign(weighted=weights * rows[value]).groupby(by)["weighted"].transform("mean")
    # Each photo's influence on the weighted mean: they average to it, and give its interval.
    influences = rows.assign(influence=means + weights * (rows[value] - means))
    return summarise(influences, by, "influence", bounds or (None, None)).drop(columns="sd")


def dominated_by(merits: pd.DataFrame, margins: Mapping[str, float]) -> dict[str, list[str]]:
    """Per explainer, those that are better on one column and worse on none.

    Rows are explainers, and higher is better. A difference within its column's margin is a tie.
    An explainer that lacks a value is compared with no other.
    """
    complete = merits.dropna()
    margin = pd.Series({column: margins[column] for column in merits})
    beaten = {}
    for explainer, own in complete.iterrows():
        lead = complete - own
        beats = (lead > margin).any(axis=1) & (lead >= -margin).all(axis=1)
        beaten[explainer] = list(complete.index[beats])
    return beaten
