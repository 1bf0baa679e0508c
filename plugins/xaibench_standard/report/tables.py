"""Every table of the page, as columns of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from xaibench.contracts import LOW_RECALL
from xaibench_standard.report.wording import interval, number

MAX_ROWS = 60
# In per cent of a column's width, so that a mark at either end is drawn whole.
_MARGIN = 3
_HEADINGS = {"n": "photos"}


@dataclass
class Column:
    """A heading with its cells."""

    name: str
    texts: list[str]
    numbers: list[float] | None = None
    """What it is sorted by, unless it holds text."""
    marks: list[list[float]] = field(default_factory=list)
    """To draw intervals: each row's low, mean and high, in per cent of the column's width."""
    cells: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By row: the fields of a `Cell`."""

    @property
    def heading(self) -> str:
        """A name with spaces is a phrase already, and may hold a class's name."""
        plain = self.name.replace("_", " ") if self.name.isidentifier() else self.name
        return _HEADINGS.get(self.name, plain)


def columns(
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
    shares: Sequence[str] = (),
    cells: Sequence[dict[str, Any]] = (),
) -> list[Column]:
    """Without those that are empty, and with `low` and `high` as one."""
    made: list[Column] = []
    for name, values in zip(names, zip(*rows, strict=True), strict=False):
        is_numeric = all(v is None or type(v) in (int, float) for v in values)
        numbers = [math.nan if v is None else v for v in values] if is_numeric else None
        if name == "high" and numbers and made and made[-1].name == "low" and made[-1].numbers:
            lows = made.pop().numbers or []
            means = made[-1].numbers if made and made[-1].name in shares else None
            made.append(_intervals(lows, numbers, means))
        else:
            texts = map(_share, numbers) if numbers and name in shares else map(_text, values)
            own = {cell["row"]: cell for cell in cells if cell["column"] == name}
            made.append(Column(name, list(texts), numbers, cells=own))
    return [column for column in made if _says_something(column)]


def _says_something(column: Column) -> bool:
    if column.name == "left_out":
        return set(column.texts) != {"0"}
    return column.name == "interval" or bool(set(column.texts) - {"", "–"})


def _intervals(lows: list[float], highs: list[float], shares: list[float] | None) -> Column:
    """Those of shares are also drawn, from 0 to 100%."""
    if shares is None:
        return Column("interval", list(map(interval, lows, highs)), lows)
    texts = [interval(low, high, _share) for low, high in zip(lows, highs, strict=True)]
    ends = pd.DataFrame({"low": lows, "mean": shares, "high": highs}).clip(0, 1)
    return Column("interval", texts, lows, _marks(ends, 0, 1))


def _marks(ends: pd.DataFrame, least: float, most: float) -> list[list[float]]:
    filled = ends.apply(lambda end: end.fillna(ends["mean"]))
    places = _MARGIN + (100 - 2 * _MARGIN) * (filled - least) / (most - least or 1)
    return list(places.round(1).to_numpy().tolist())


def _share(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.1%}"


def _text(value: Any) -> str:
    if value is None or isinstance(value, float):
        return number(math.nan if value is None else value)
    return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)


def by_class(quality: pd.DataFrame) -> list[Column]:
    """A row for each model and class, and a column for each measure."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    cells = []
    for one in quality.dropna(subset="label").itertuples():
        text = f"{number(one.value)} ({interval(one.low, one.high)})".removesuffix(" (–)")
        rows.setdefault(place := (one.model, one.label), {})[one.name] = text
        if one.name == "recall" and one.value < LOW_RECALL:
            cells.append({"row": list(rows).index(place), "column": one.name, "alarm": True})
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    texts = [[*place, *(row.get(name, "–") for name in names)] for place, row in rows.items()]
    return columns(["model", "class", *names], texts, cells=cells)


def overall(quality: pd.DataFrame) -> list[Column]:
    rows = quality.loc[quality["label"].isna(), ["model", "name", "value", "low", "high"]]
    lines = [
        # Counts are stored as floats too.
        (model, name, int(value) if value > 1 and value % 1 == 0 else value, *ends)
        for model, name, value, *ends in rows.to_numpy(object).tolist()
    ]
    return columns(["model", "measure", "value", "low", "high"], lines)


def means(summary: pd.DataFrame) -> list[Column]:
    """With the intervals drawn, on an axis that just holds them all."""
    made = columns(list(summary), summary.to_numpy(object).tolist())
    ends = summary[["low", "mean", "high"]].astype(float)
    marks = _marks(ends, ends.min().min(), ends.max().max())
    next(column for column in made if column.name == "interval").marks = marks
    return made
