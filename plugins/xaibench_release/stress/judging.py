"""From decisions to what each level costs, and to a verdict on the mild ones."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from xaibench import stats
from xaibench_release.stress.conditions import CONDITIONS

LEAST_PHOTOS = 10
"""With fewer, one photo alone is a tenth of a class, so the class counts only if it is clear."""
_SIGNIFICANCE = 0.05
"""The accepted chance of a false finding; a level here is an amount of change."""
_CHANGES_PER_LOSS = 2
"""Decisions don't hold if this multiple of `max_loss` changes, even where the errors cancel."""
_KEYS = ["condition", "level"]


def class_losses(decisions: pd.DataFrame) -> pd.DataFrame:
    """Per condition, level and class: the share that is right before and after, and the loss.

    The row without a class is of all photos.
    """
    rows = [
        {"condition": condition, "level": level, "class": label, **_loss(part)}
        for (condition, level), photos in decisions.groupby(_KEYS, sort=False)
        for label, part in [*photos.groupby("class"), (None, photos)]
    ]
    return pd.DataFrame(rows)


def _loss(photos: pd.DataFrame) -> dict[str, float]:
    from scipy.stats import binom

    lost = photos["was_right"].astype(int) - photos["is_right"]
    # McNemar's exact test, one-sided, with each group of photos as one draw.
    net = lost.groupby(photos["group"]).sum()
    low, high = stats.mean_interval(lost, photos["group"], bounds=(-1, 1))
    return {
        "n": len(photos),
        "before": photos["was_right"].mean(),
        "after": photos["is_right"].mean(),
        "loss": lost.mean(),
        "low": low,
        "high": high,
        "p": binom.sf((net > 0).sum() - 1, (net != 0).sum(), 0.5),
    }


def judged_levels(
    decisions: pd.DataFrame, losses: pd.DataFrame, mild: Mapping[str, float], max_loss: float
) -> pd.DataFrame:
    """Per condition and level: its figures, its worst class's, and a verdict.

    That is `holds`; or for a large loss `confirmed` if it is significant among all the mild levels
    and classes, `suspected` if only by itself, and else `inconclusive`.
    """

    def is_mild(condition: str, level: float) -> bool:
        severity = CONDITIONS[condition].severity
        return severity(level) <= severity(mild[condition])

    tests = sum(map(is_mild, losses["condition"], losses["level"]))
    by_level, rows = losses.groupby(_KEYS), []
    for (condition, level), photos in decisions.groupby(_KEYS, sort=False):
        worst = _worst(by_level.get_group((condition, level)), max_loss)
        changed, labelled = photos["changed"].mean(), photos[photos["is_labelled"]]
        low, high = stats.grouped_share_interval(photos["changed"], photos["group"])
        is_large = worst["loss"] >= max_loss
        if is_large and worst["p"] <= _SIGNIFICANCE:
            verdict = "confirmed" if worst["p"] <= _SIGNIFICANCE / tests else "suspected"
        elif changed >= _CHANGES_PER_LOSS * max_loss:
            verdict = "suspected" if low >= max_loss else "inconclusive"
        else:
            verdict = "inconclusive" if is_large else "holds"
        row = {"condition": condition, "level": level, "mild": is_mild(condition, level)}
        row |= {"n": len(photos), "changed": changed, "changed_low": low, "changed_high": high}
        row |= {"accuracy_before": labelled["was_right"].mean()}
        row |= {"accuracy": labelled["is_right"].mean(), "class": worst["class"]}
        row |= {key: worst[key] for key in ("before", "after", "loss", "low", "high", "p")}
        rows.append(row | {"verdict": verdict})
    return pd.DataFrame(rows)


def _worst(losses: pd.DataFrame, max_loss: float) -> Any:
    """A large loss that is significant comes before a larger one that may be chance."""
    is_clear = (losses["p"] <= _SIGNIFICANCE) & (losses["loss"] >= max_loss)
    counts = (losses["n"] >= LEAST_PHOTOS) | losses["class"].isna()
    candidates = losses[is_clear] if is_clear.any() else losses[counts]
    return candidates.loc[candidates["loss"].idxmax()]


def holding_range(levels: pd.DataFrame) -> tuple[float, float]:
    """Of one condition: the lowest and highest level up to which every step holds."""
    condition = CONDITIONS[levels["condition"].iloc[0]]
    ordered = levels.sort_values("level", key=lambda column: column.map(condition.severity))
    ends = []
    for side in (ordered["level"] < condition.neutral, ordered["level"] > condition.neutral):
        held = ordered["level"][side][(ordered["verdict"][side] == "holds").cummin()]
        ends.append(held.iloc[-1] if len(held) else condition.neutral)
    return ends[0], ends[1]
