"""Every table of the page, as columns of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from xaibench.report.wording import interval, number

MAX_ROWS = 60


@dataclass
class Column:
    """A heading with its cells."""

    name: str
    texts: list[str]
    numbers: list[float] | None
    """What it is sorted by, unless it holds text."""
    marks: list[list[float]] = field(default_factory=list)
    """To draw intervals: each row's low, mean and high, in per cent of the column's width."""


def columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[Column]:
    """Without those that are empty, and with `low` and `high` as one."""
    made: list[Column] = []
    for name, values in zip(names, zip(*rows, strict=True), strict=False):
        is_numeric = all(v is None or type(v) in (int, float) for v in values)
        numbers = [math.nan if v is None else v for v in values] if is_numeric else None
        if name == "high" and numbers and made and made[-1].name == "low" and made[-1].numbers:
            lows = made[-1].numbers
            made[-1] = Column("interval", list(map(interval, lows, numbers)), lows)
        else:
            made.append(Column(name, list(map(_text, values)), numbers))
    return [column for column in made if column.name == "interval" or set(column.texts) - {"", "–"}]


def _text(value: Any) -> str:
    if value is None or isinstance(value, float):
        return number(math.nan if value is None else value)
    return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)


def by_class(quality: pd.DataFrame) -> list[Column]:
    """A row for each model and class, and a column for each measure."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for one in quality.dropna(subset="label").itertuples():
        text = f"{number(one.value)} ({interval(one.low, one.high)})".removesuffix(" (–)")
        rows.setdefault((one.model, one.label), {})[one.name] = text
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = [[*place, *(row.get(name, "–") for name in names)] for place, row in rows.items()]
    return columns(["model", "class", *names], cells)


def means(summary: pd.DataFrame) -> list[Column]:
    """With the intervals drawn, on an axis that just holds them all."""
    made = columns(list(summary), summary.to_numpy(object).tolist())
    ends = summary[["low", "mean", "high"]].apply(lambda end: end.fillna(summary["mean"]))
    least, most = ends["low"].min(), ends["high"].max()
    placed = (3 + 94 * (ends - least) / (most - least or 1)).round(1)
    next(column for column in made if column.name == "interval").marks = placed.to_numpy().tolist()
    return made
