"""The verdict's further tables: seconds per map, and overlap with the masks."""

from collections.abc import Iterator

import pandas as pd

import xaibench
from xaibench.contracts import Output
from xaibench_coating.comparison import class_balanced


def _with_details(evidence: xaibench.Evidence, scores: pd.DataFrame) -> pd.DataFrame:
    """The scores beside what their metric kept with them."""
    places = scores.dropna(subset="value")[["model", "explainer", "id", "image"]]
    kept = [evidence.details(*place) for place in places.itertuples(index=False)]
    return scores.join(pd.DataFrame(kept, index=places.index))


def times(evidence: xaibench.Evidence, speeds: pd.DataFrame) -> Iterator[Output]:
    if speeds.empty:
        return
    timed = _with_details(evidence, speeds)
    timed["network"] = timed["plain"].map({True: "plain", False: "tuned where possible"})
    seconds = timed.groupby(["model", "explainer", "network"], sort=False)["seconds"]
    table = seconds.agg(n="size", median_seconds="median", shortest="min", longest="max")
    hardware = next(iter(evidence.models.values())).hardware
    caption = f"Seconds for one map on {hardware}, to hold against the line's cycle time."
    if timed["plain"].all():
        caption += " All were timed on the plain network, without xaibench's speed-ups."
    else:
        caption += " The tuned network speeds up only the explainers that leave its layers alone."
    yield xaibench.Table("verdict-seconds", table.reset_index(), caption)


def overlaps(evidence: xaibench.Evidence, scores: pd.DataFrame) -> Iterator[Output]:
    if scores["value"].isna().all():
        return
    rows = _with_details(evidence, scores).assign(metric=scores["id"])
    table = class_balanced(rows, bounds=dict.fromkeys(rows["metric"], (0, 1))).rename(
        columns={"mean": "iou"}
    )
    table["best possible"] = class_balanced(rows, "best")["mean"]
    table["share of best"] = table["iou"] / table["best possible"]
    caption = (
        "Overlap of the hottest pixels with the fault's mask, beside the most that any map could "
        "score on those masks. A fault that is smaller than the hottest area keeps both low."
    )
    yield xaibench.Table("verdict-iou", table, caption)
    columns = ["model", "explainer", "metric", "image", "label", "value", "best", "status"]
    yield xaibench.Table("verdict-iou-by-photo", rows[columns], in_report=False)
