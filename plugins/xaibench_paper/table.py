"""A run's means as LaTeX tables: a row per explainer, and a column per metric."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from xaibench_paper.escaping import escaped

# More don't fit the width of a page.
_MOST_COLUMNS = 4
# From here on, a column is written with powers of ten.
_LARGE = 10_000
# An interval that is narrower than this share of its end is only float rounding.
_ROUNDING = 1e-9
_ARROWS = {"higher": r"$\uparrow$", "lower": r"$\downarrow$"}
# With booktabs loaded, these lines change nothing.
_RULES = [rf"\providecommand{{\{rule}}}{{\hline}}" for rule in ("toprule", "midrule", "bottomrule")]


@dataclass(frozen=True)
class ScoreTables:
    """What the tables need to know besides the means."""

    better: dict[str, str]
    """By metric, in the order of the columns: higher or lower."""
    controls: set[str]
    digits: int
    repeats: int
    unit: str
    """What n counts, such as "photos"."""

    def source(self, summary: pd.DataFrame) -> str:
        """From the rows of `summary()`. It can be given to \\input as it is."""
        lines = list(_RULES)
        for model, rows in summary.groupby("model", sort=False):
            metrics = [metric for metric in self.better if metric in set(rows["metric"])]
            count = math.ceil(len(metrics) / _MOST_COLUMNS)
            width = math.ceil(len(metrics) / count)
            for start in range(0, len(metrics), width):
                shown = metrics[start : start + width]
                lines += self._table(model, rows[rows["metric"].isin(shown)], shown)
        return "\n".join(lines) + "\n"

    def _table(self, model: str, rows: pd.DataFrame, metrics: list[str]) -> Iterator[str]:
        count = int(rows["n"].max())
        columns = [self._cells(rows[rows["metric"] == name], name, count) for name in metrics]
        yield from ("", r"\begin{table}", r"\centering\small\setlength{\tabcolsep}{3pt}")
        yield rf"\caption{{{self._caption(model, rows, count)}}}\smallskip"
        yield from (rf"\begin{{tabular}}{{@{{}}l{'c' * len(metrics)}@{{}}}}", r"\toprule")
        yield _row("Explainer", [f"{escaped(m)} {_ARROWS[self.better[m]]}" for m in metrics])
        for are_controls in (False, True):
            names = [n for n in rows["explainer"].unique() if (n in self.controls) == are_controls]
            if names:
                yield r"\midrule"
            for name in names:
                cells = [column.get(name, ("--", "")) for column in columns]
                means, intervals = zip(*cells, strict=True)
                yield _row(escaped(name) + (" (control)" if are_controls else ""), means)
                if any(intervals):
                    yield _row("", intervals)
        yield from (r"\bottomrule", r"\end{tabular}", r"\end{table}")

    def _caption(self, model: str, rows: pd.DataFrame, count: int) -> str:
        parts = [f"{escaped(model)}: means over $n = {count}$ {self.unit},"]
        parts.append(r"with 95\% intervals.")
        if self.repeats > 1:
            parts.append(f"Each score is averaged over {self.repeats} seeds.")
        if rows["n"].between(1, count - 1).any():
            parts.append("Where fewer have a value, $n$ is given.")
        return " ".join([*parts, "The best mean of each column is in bold."])

    def _cells(self, rows: pd.DataFrame, metric: str, count: int) -> dict[str, tuple[str, str]]:
        """By explainer: the mean, and the line below it. Means that print alike are all bold."""
        rows = rows.dropna(subset="mean")
        largest = rows["mean"].abs().max()
        # Fixed decimals would leave such a column with one digit or none.
        is_tiny = 0 < largest < 10 ** (1 - self.digits) / 2 and self.digits > 1
        style = ".2e" if largest >= _LARGE or is_tiny else f".{self.digits}f"
        best = rows["mean"].max() if self.better[metric] == "higher" else rows["mean"].min()
        cells = {}
        for row in rows.itertuples():
            mean = _number(row.mean, style)
            if mean == _number(best, style):
                mean = rf"\mathbf{{{mean}}}"
            cells[row.explainer] = f"${mean}$", _interval(row, style, count)
        return cells


def _interval(row: Any, style: str, count: int) -> str:
    parts = []
    # As in the report, values that are all the same have no interval.
    if row.high - row.low > _ROUNDING * abs(row.high):
        parts.append(f"$[{_number(row.low, style)}, {_number(row.high, style)}]$")
    if row.n < count:
        parts.append(f"$n = {row.n}$")
    return rf"{{\scriptsize {', '.join(parts)}}}" if parts else ""


def _number(value: float, style: str) -> str:
    digits, _, exponent = format(value, f"z{style}").partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits


def _row(heading: str, cells: Any) -> str:
    return " & ".join([heading, *cells]) + r" \\"
