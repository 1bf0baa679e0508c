"""Slices of the photos by what a table says about them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import File, Run

LEAST_PHOTOS = 5
"""Fewer can't be told from chance, however they are predicted."""
EMPTY = "(empty)"
# A column with more numbers or dates than this is cut into ranges.
_MOST_VALUES = 12
# The lowest and the highest share of a number that are tried as slices of their own.
_TAIL = 0.1
_NO_NUMBER = (EMPTY, "na", "n/a", "nan", "null", "none", "-")
_MEMBERS_FILE = re.compile(r"slices/(.*-)?members\.json")

Origin = Literal["column", "property", "likeness"]


@dataclass(frozen=True)
class Slice:
    """The photos that have one value, or one range of values, in a column."""

    column: str
    value: str
    images: frozenset[str]
    origin: Origin = "column"
    is_trial: bool = False
    """Whether it is only tried, and shown and held to limits only if it turns out weak."""

    def __str__(self) -> str:
        return f"{self.column} = {self.value}"


def metadata_table(items: Mapping[str, xaibench.Item]) -> pd.DataFrame:
    """Text, by image. Columns with one value, and row numbers, are left out."""
    table = pd.DataFrame([item.metadata for item in items.values()], index=list(items))
    table = table.fillna("").map(lambda cell: str(cell).strip() or EMPTY)
    return table[[name for name, cells in table.items() if _is_informative(cells)]]


def _is_informative(cells: pd.Series) -> bool:
    numbers = pd.to_numeric(cells, errors="coerce")
    is_count = cells.is_unique and (numbers % 1 == 0).all() and np.ptp(numbers) < 2 * len(cells)
    return cells.nunique() > 1 and not is_count


def categories(cells: pd.Series) -> pd.Series:
    """Each photo's value; for many numbers or dates, the range of its third of the photos."""
    if (amounts := _amounts(cells)) is None:
        return cells
    thirds = np.ceil(3 * amounts.rank(pct=True))
    ranges = {third: _range(cells, part) for third, part in amounts.groupby(thirds)}
    return thirds.map(ranges).reindex(cells.index).fillna(EMPTY)


def slices_of(table: pd.DataFrame, origin: Origin = "column") -> Iterator[Slice]:
    """One for each category of each column, and trials that could show a narrower weakness."""
    for column, cells in table.items():
        parts = [(value, images, False) for value, images in _by_category(cells).items()]
        parts += [(value, images, True) for value, images in _narrower(cells)]
        seen = set()
        for value, images, is_trial in parts:
            if len(images) >= LEAST_PHOTOS and len(images) < len(cells) and value not in seen:
                seen.add(value)
                yield Slice(column, value, frozenset(images), origin, is_trial)


def _by_category(cells: pd.Series) -> dict[str, pd.Index]:
    amounts = _amounts(cells)
    in_order = cells.sort_values().index if amounts is None else amounts.sort_values().index
    values = categories(cells)[in_order.append(cells.index.difference(in_order))]
    return {value: part.index for value, part in values.groupby(values, sort=False)}


def _narrower(cells: pd.Series) -> Iterator[tuple[str, pd.Index]]:
    """The lowest and highest tenth; and each value that many photos share, as a lot's number."""
    if (amounts := _amounts(cells)) is None:
        return
    for ascending in (True, False):
        tenth = amounts[amounts.rank(method="max", ascending=ascending, pct=True) <= _TAIL]
        if len(tenth):
            yield _range(cells, tenth), tenth.index
    if cells.nunique() <= len(cells) / (2 * LEAST_PHOTOS):
        yield from ((value, part.index) for value, part in cells.groupby(cells))


def _amounts(cells: pd.Series) -> pd.Series | None:
    """The cells that aren't empty, if they are many different numbers or dates."""
    given = cells[~cells.str.casefold().isin(_NO_NUMBER)]
    if given.nunique() <= _MOST_VALUES:
        return None
    amounts = pd.to_numeric(given.str.replace(",", "."), errors="coerce")
    if amounts.isna().any():
        amounts = pd.to_datetime(given, errors="coerce", format="ISO8601", utc=True)
    return None if amounts.isna().any() else amounts


def _range(cells: pd.Series, amounts: pd.Series) -> str:
    first, last = cells[amounts.idxmin()], cells[amounts.idxmax()]
    return str(first) if first == last else f"{first} to {last}"


def members_file(by_model: Mapping[str, Iterable[Slice]]) -> File:
    """Which photos each slice holds, for limits and comparisons."""
    listed = {
        model: [asdict(one) | {"images": sorted(one.images)} for one in slices]
        for model, slices in by_model.items()
    }
    return File("slices/members.json", json.dumps(listed).encode())


def stored_slices(run: Run, model: str) -> list[Slice]:
    """Those that the run's `slices` analyses list for a model."""
    files = [content for name, content in run.files.items() if _MEMBERS_FILE.fullmatch(name)]
    listed = (fields for content in files for fields in json.loads(content).get(model, []))
    slices = (Slice(**fields | {"images": frozenset(fields["images"])}) for fields in listed)
    return list(dict.fromkeys(slices))
