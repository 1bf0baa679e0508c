"""The sentences, findings and chart of the stress test."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import Cell, NextStep
from xaibench.errors import listing
from xaibench.plot import PALETTE
from xaibench_release.stress.conditions import CONDITIONS, Condition
from xaibench_release.stress.judging import holding_range

KIND = "fragile"
_GRAVEST_FIRST = ["confirmed", "suspected", "inconclusive"]
_MOST_LINES = 6
"""With more classes than this, the chart shows only the worst at each level."""
_GUIDE = "#555555"
_REMEDY = "Train with such changes, or keep it steadier on the line."


def findings(
    model: str, levels: pd.DataFrame, decisions: pd.DataFrame, max_loss: float
) -> Iterator[xaibench.Finding]:
    """One for each condition with a mild level that doesn't hold, about the worst of them."""
    failing = levels[levels["mild"] & (levels["verdict"] != "holds")]
    failing = failing.assign(weight=failing["verdict"].map(_GRAVEST_FIRST.index))
    failing = failing.sort_values(["weight", "loss"], ascending=[True, False])
    for row in failing.drop_duplicates("condition").to_dict("records"):
        condition = CONDITIONS[row["condition"]]
        by_class = row["loss"] >= max_loss
        label = row["class"] if by_class and pd.notna(row["class"]) else None
        photos = decisions[
            (decisions["condition"] == condition.name) & (decisions["level"] == row["level"])
        ]
        photos = photos[photos["class"] == label] if label else photos
        lost = photos["was_right"] & ~photos["is_right"] if by_class else photos["changed"]
        ends = holding_range(levels[levels["condition"] == condition.name])
        advice, step = _REMEDY, NextStep.gating(_REMEDY, KIND)
        if row["verdict"] == "inconclusive":
            advice = f"On {len(photos)} photos that may be chance."
            more = f"photos: {2 * levels['n'].max()}"
            step = NextStep("Add evaluation photos, and have `stress` try more of them.", more)
        cost = _cost(row, label, photos["is_labelled"].any(), by_class)
        yield xaibench.Finding(
            KIND,
            row["verdict"],
            f"{condition.name.capitalize()} at {condition.amount(row['level'])} {cost}. {advice}",
            model=model,
            label=label,
            images=photos["image"][lost].tolist(),
            effect=row["loss"] if by_class else row["changed"],
            interval=(row["low"], row["high"])
            if by_class
            else (row["changed_low"], row["changed_high"]),
            details={
                "condition": condition.name,
                "level": row["level"],
                "unit": condition.axis,
                "holds": [float(end) for end in ends],
                **{key: row[key] for key in ("before", "after", "changed", "p")},
            },
            next_step=step,
            alarm=row["verdict"] != "inconclusive",
        )


def _cost(row: dict[str, Any], label: str | None, is_labelled: bool, by_class: bool) -> str:
    if not by_class:
        return f"changes {row['changed']:.0%} of the decisions, for better and for worse"
    photos = f"“{label}” photos" if label else "all photos"
    if not is_labelled:
        return f"changes the decision on {row['loss']:.0%} of {photos}"
    return f"takes the errors on {photos} from {1 - row['before']:.0%} to {1 - row['after']:.0%}"


def conditions_with(found: list[xaibench.Finding], *verdicts: str) -> list[str]:
    return [(one.details or {})["condition"] for one in found if one.verdict in verdicts]


def headline(model: str, levels: pd.DataFrame, found: list[xaibench.Finding]) -> str:
    if not found:
        return (
            f"On {levels['n'].min()} photos, the decisions of {model} hold under mild changes of "
            f"{listing(levels['condition'].unique())}."
        )
    text = f"No mild change is shown to cost {model} much."
    if fragile := conditions_with(found, "confirmed", "suspected"):
        text = f"No. {model} is fragile to {listing(fragile)}."
    if undecided := conditions_with(found, "inconclusive"):
        text += f" The photos are too few to judge the effect of {listing(undecided)}."
    return text


def ranges(model: str, levels: pd.DataFrame, found: list[xaibench.Finding]) -> xaibench.Table:
    fragile = conditions_with(found, "confirmed", "suspected")
    rows = [
        (name, _range(CONDITIONS[name], part) or "not at the smallest step")
        for name, part in levels.groupby("condition", sort=False)
    ]
    cells = {(n, "condition"): Cell(alarm=name in fragile) for n, (name, _) in enumerate(rows)}
    table = pd.DataFrame(rows, columns=["condition", "decisions hold"])
    caption = f"How far each condition may drift before the decisions of {model} do."
    return xaibench.Table(f"stress/{model}", table, caption, cells=cells)


def _range(condition: Condition, levels: pd.DataFrame) -> str:
    low, high = holding_range(levels)
    if low == high:
        return ""
    if condition.is_signed:
        return f"from {condition.number(low)} to {condition.amount(high)}"
    if low < condition.neutral:
        return f"down to {condition.amount(low)}"
    return f"up to {condition.amount(high)}"


def chart(
    levels: pd.DataFrame, losses: pd.DataFrame, mild: Mapping[str, float], max_loss: float
) -> Any:
    """A panel per condition: how far each class's errors rise, against the level."""
    names, lines = levels["condition"].unique(), _lines(levels, losses)
    columns = 4 if len(names) in (4, 7, 8) else min(3, len(names))
    rows = math.ceil(len(names) / columns)
    figure, axes = xaibench.subplots(rows, columns, (2.9, 2.2), sharey=True)
    for panel, name in zip(axes.flat, names, strict=False):
        condition = CONDITIONS[name]
        for colour, line in zip(PALETTE, lines.values(), strict=False):
            rises = line[line["condition"] == name].set_index("level")["loss"]
            rises = 100 * pd.concat([rises, pd.Series({condition.neutral: 0.0})]).sort_index()
            panel.plot(rises.index, rises, marker="o", markersize=3, color=colour)
        ends = holding_range(levels[levels["condition"] == name])
        panel.axvspan(*ends, color=PALETTE[2], alpha=0.13, linewidth=0)
        panel.axhline(100 * max_loss, color=_GUIDE, linestyle="--", linewidth=0.8)
        for level in (-mild[name], mild[name]) if condition.is_signed else (mild[name],):
            panel.axvline(level, color=_GUIDE, linestyle=":", linewidth=1)
        panel.set(title=name, xlabel=condition.axis)
        if condition.neutral:
            panel.invert_xaxis()
    for panel in axes.flat[len(names) :]:
        panel.set_axis_off()
    for panel in axes[:, 0]:
        panel.set_ylabel("rise in errors, points")
    handles = axes[0, 0].lines[: len(lines)]
    figure.legend(handles, list(lines), loc="outside upper center", ncols=columns)
    return figure


def _lines(levels: pd.DataFrame, losses: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each line, by its entry in the legend."""
    if losses["class"].nunique() > _MOST_LINES:
        return {"all photos": losses[losses["class"].isna()], "the worst class": levels}
    return {
        f"{label} (from {1 - rows['before'][rows['n'].idxmax()]:.0%} errors)": rows
        for label, rows in losses.groupby("class")
    }
