"""How the metrics' scores changed, paired by photo."""

from typing import Any

import pandas as pd

from xaibench import stats
from xaibench.contracts import Run
from xaibench.stats import Bounds
from xaibench_release.comparing.pair import Pair, redefined

_MOST_MISSING = 0.02
"""The share of scores that may be missing, as by default for a limit."""


def changes(pairs: list[Pair]) -> pd.DataFrame:
    """Per model, metric and explainer: the mean of B less A, and a verdict."""
    b, by = pairs[0].b, ["model", "metric", "explainer"]
    paired = pd.concat(map(_differences, pairs), ignore_index=True)
    bounds = {metric: _bounds_of_change(*ends) for metric, ends in b.bounds.items()}
    summary = stats.summarise(paired, by, bounds=bounds)
    summary["verdict"] = [
        _verdict(b, rows, row)
        for (_, rows), row in zip(paired.groupby(by, sort=False), summary.itertuples(), strict=True)
    ]
    return summary


def _differences(pair: Pair) -> pd.DataFrame:
    rows = pair.joined(pair.a.scores, pair.b.scores, ["image", "explainer", "metric"])
    rows = rows[~rows["metric"].isin(redefined(pair.a, pair.b, "metrics"))]
    difference = rows["value"] - rows["value_a"]
    return pair.b.grouped(rows.assign(model=pair.name, value_b=rows["value"], value=difference))


def _bounds_of_change(least: float | None, most: float | None) -> Bounds:
    return (None, None) if least is None or most is None else (least - most, most - least)


def _verdict(run: Run, pairs: pd.DataFrame, row: Any) -> str:
    """`row` sums up the paired scores of one model, metric and explainer."""
    if not (row.low > 0 or row.high < 0):
        return "no clear change"
    wants_higher = run.index["metrics"][row.metric]["better"] == "higher"
    is_better = (row.mean > 0) == wants_higher
    # A model must not win by having no score on the photos where it does badly.
    winner, loser = ("value_b", "value_a") if is_better else ("value_a", "value_b")
    if (pairs[winner].isna() & pairs[loser].notna()).mean() > _MOST_MISSING:
        return f"unclear: {'B' if is_better else 'A'} lacks scores"
    return "better" if is_better else "worse"
