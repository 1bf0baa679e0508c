"""What the report shows of one search for weak slices: the answer, the tables and the figures."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import pandas as pd

import xaibench
from xaibench.contracts import Cell, Gap, Output
from xaibench.errors import counted
from xaibench_release.rates import Rate
from xaibench_release.slices import figures, wording
from xaibench_release.slices.columns import (
    LEAST_PHOTOS,
    Slice,
    members_file,
)
from xaibench_release.slices.outcomes import Outcomes
from xaibench_release.slices.weakness import SliceTest

_MOSTLY_WRONG = 0.5
"""A rate that is shown to be under this is marked, even if the slice isn't shown to be weak."""


@dataclass(frozen=True)
class Search:
    """What was tried on one model, and what was found."""

    outcomes: Outcomes
    listed: list[Slice]
    """Those that the table shows, and that limits apply to."""
    tried: list[SliceTest]
    weak: list[SliceTest]


def answer(model: str, search: Search) -> Iterator[Output]:
    if not search.tried:
        reason = f"no slice has {LEAST_PHOTOS} photos of a class, and as many outside it"
        yield xaibench.Text(f"That is unknown for {model}, as {reason}.", headline=True)
        yield Gap("weak-slice", reason, "Evaluate more photos", model)
        return
    others = len({one.slice for one in search.tried} - set(search.listed))
    tried = counted(len(search.listed), "slice")
    if weak := len({one.slice for one in search.weak}):
        text = f"No. {model} is weak on {weak} of {tried}."
    else:
        text = f"None of {tried} is shown to be weak for {model}"
        text += f", nor are {others} other groups that were tried." if others else "."
    below = [one for one in search.tried if one.gap > 0 and one.slice in search.listed]
    worst = min(search.weak or below, key=lambda one: one.own.high, default=None)
    alarm = bool(search.weak or (worst and worst.own.high < _MOSTLY_WRONG))
    if worst:
        yield replace(wording.key_figure(model, worst, "Worst slice"), alarm=alarm)
    if worst and alarm and not search.weak:
        text += f" But where {worst.slice}, its {wording.rate_of(worst)} is only {worst.own}."
    yield xaibench.Text(text, headline=True, alarm=alarm)
    for test in search.weak:
        yield wording.weak_slice(model, test)


def tables_and_figures(
    evidence: xaibench.Evidence, searches: dict[str, Search]
) -> Iterator[Output]:
    """The figures, the table, and each slice's photos."""
    table = pd.DataFrame(
        [row for model, search in searches.items() for row in _rows(model, search)],
        columns=["model", "column", "value", "class", "n", "accuracy", "low", "high", "weak"],
    )
    for model, rows in table.groupby("model", sort=False):
        caption = (
            f"{model} by slice, with 95% intervals. A share leads to its photos. A low recall may "
            "rest on very few, so the worst slice is the one whose interval ends lowest."
        )
        if (outcomes := searches[model].outcomes).criterion:
            yield wording.mistakes(model, outcomes)
        yield _overview(model, searches[model], caption)
        chart = figures.chart(rows, outcomes.are_classes)
        yield xaibench.Figure(f"slices/{model}", chart, in_report=False)
        if weak := searches[model].weak:
            caption = f"Photos of the slices on which {model} is weak, its mistakes first."
            grid = figures.pictures(evidence, model, weak)
            yield xaibench.Figure(f"slices/{model}-weak", grid, caption, photographic=True)
    yield wording.TERMS
    yield xaibench.Table("slices", table, in_report=False)
    yield members_file({model: search.listed for model, search in searches.items()})


def _overview(model: str, search: Search, caption: str) -> xaibench.Table:
    """A row for each slice, weak ones first: its accuracy and, for a few classes, their recalls."""
    weak, outcomes = {(str(one.slice), one.label) for one in search.weak}, search.outcomes
    names = {name for name, _ in weak}
    classes = sorted(set(outcomes.rows["label"].dropna())) if outcomes.are_classes else []
    recalls = {
        f"recall of {name}": name for name in classes if len(classes) <= figures.MOST_CLASSES
    }
    lines, cells = [], {}
    for place, one in enumerate(sorted(search.listed, key=lambda one: str(one) not in names)):
        rows = outcomes.rows[outcomes.inside(one.images)]
        parts = {column: rows[rows["label"] == name] for column, name in recalls.items()}
        lines.append(
            [str(one), *astuple(Rate.of(rows)), *(Rate.of(p).value for p in parts.values())]
        )
        cells[place, "slice"] = Cell(alarm=str(one) in names)
        for column, part in {"accuracy": rows, **parts}.items():
            label = recalls.get(column)
            photos = wording.photos_of(model, one, label, part["image"]) if len(part) else None
            is_bad = (str(one), label) in weak or Rate.of(part).high < _MOSTLY_WRONG
            cells[place, column] = Cell(photos, is_bad)
    table = pd.DataFrame(lines, columns=["slice", "n", "accuracy", "low", "high", *recalls])
    shares = ["accuracy", *recalls]
    return xaibench.Table(f"slices/{model}", table, caption, shares=shares, cells=cells)


def _rows(model: str, search: Search) -> Iterator[list[object]]:
    """For each slice, one over all classes and one for each."""
    weak = {(one.slice.column, one.slice.value, one.label) for one in search.weak}
    for one in search.listed:
        rows = search.outcomes.rows[search.outcomes.inside(one.images)]
        for label, part in [(None, rows), *rows.groupby("label")]:
            place = (one.column, one.value, label)
            yield [model, *place, *astuple(Rate.of(part)), place in weak]
