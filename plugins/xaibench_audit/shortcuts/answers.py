"""The audit's part of the report: the answer, the review of each class, and the tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import pandas as pd

import xaibench
from xaibench.contracts import Cell, KeyFigure, Output, Terms
from xaibench.errors import counted, listing
from xaibench_audit.shortcuts import reporting
from xaibench_audit.shortcuts.cue import RAISED, Verdict
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.trial import ROUND, Result

_OPENINGS = {
    "confirmed": "Not always.",
    "suspected": "Perhaps not.",
    "unreviewed": "That needs your review.",
}


@dataclass(frozen=True)
class Outcome:
    """What the answer needs of one result, without the photos that its edits hold."""

    label: str
    entry: Entry
    verdict: Verdict
    effect: float
    figure: KeyFigure

    @classmethod
    def of(cls, pool: Pool, result: Result, limit: float) -> Self:
        label, figures = (
            pool.model.classes[result.label],
            reporting.key_figures(pool, result, limit),
        )
        return cls(label, result.cue.entry, result.verdict, result.added.effect, figures[0])


def answer(
    model_id: str, outcomes: list[Outcome], tested_on: dict[str, int], left_out: list[str]
) -> Iterator[Output]:
    """For the first screen. `tested_on` counts the other photos of each audited class."""
    results = sorted(outcomes, key=lambda one: (get_args(Verdict).index(one.verdict), -one.effect))
    counts = Counter(result.verdict for result in results)
    tally = f"{model_id} was tested on {counted(len(results), 'possible cue')}"
    tallies = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    if is_raised := bool(results) and results[0].verdict in RAISED:
        sentences = [_OPENINGS[results[0].verdict], f"{tally}: {tallies}."]
        name = "Strongest shortcut" if counts["confirmed"] else "Cue to review"
        yield replace(results[0].figure, name=name, model=model_id, alarm=True)
    else:
        sentences = [
            f"{tally} in {len(tested_on)} of its classes, and none is confirmed, suspected or "
            f"unreviewed{f' ({tallies})' if tallies else ''}. Cues of other kinds may remain."
        ]
    if left_out:
        sentences.append(
            "Not audited, as they have too few photos or the classes are too many: "
            f"{listing(left_out, 4)}."
        )
    if (fewest := min(tested_on.values())) < ROUND:
        sentences.append(
            f"With as few as {fewest} photos to test on, only a strong cue can be found."
        )
    yield xaibench.Text(" ".join(sentences), headline=True, alarm=is_raised)


def review(pool: Pool, results: list[Result], limit: float) -> Iterator[Output]:
    """Each finding, with pictures of what each class's decision rests on."""
    pictured: set[int] = set()
    for rank, result in enumerate(results, 1):
        # A class without a large effect still shows its best candidate.
        is_lead = result.verdict == "inconclusive" and result.label not in pictured
        name = ""
        if result.is_large or (is_lead and result.added.effect > 0):
            name = f"shortcuts/{pool.name}-{rank}-{result.verdict}"
            pictured.add(result.label)
        yield reporting.finding(pool, result, limit, name)


def terms(limit: float) -> Terms:
    return Terms(
        {
            "cue": "Something in the photos that goes with a class: a mark, a thing, a look.",
            "shortcut": "A cue that sways the model and is not the fault.",
            "the fault": "What the model is meant to find, such as a crack.",
            "control edit": "An edit of the same kind and size without the cue. It shows what "
            "editing alone does.",
            "effect": "The share of photos that a cue draws to a class, less its control edit's. "
            f"It is large if its whole interval is above {limit:.0%}.",
            "unreviewed": "A cue with a large effect that may be the fault. Only you can tell.",
            "accepted": "The masks or the spec say that it is as it should be.",
            "cleared": f"A cue whose effect is shown to be under {limit:.0%}.",
        }
    )


def rows(pool: Pool, results: list[Result]) -> Iterator[list[Any]]:
    for result in results:
        added, label = result.added, pool.model.classes[result.label]
        figures = [len(added.photos), added.effect, *added.interval]
        line = reporting.line_to_paste(result.cue.entry)
        yield [pool.model_id, label, result.way.description, result.verdict, *figures, line]


def tables(rows: list[list[Any]], limit: float) -> Iterator[Output]:
    columns = ["model", "class", "cue", "verdict", "n", "effect", "low", "high", "entry"]
    table = pd.DataFrame(rows, columns=columns)
    caption = (
        f"All {counted(len(table), 'cue')} that were tested, with 95% intervals. An effect is "
        f"large if its whole interval is above {limit:.0%}. The entry names the cue in a spec."
    )
    raised = table.index[table["verdict"].isin(RAISED)]
    cells = {(row, "verdict"): Cell(alarm=True) for row in raised}
    yield xaibench.Table("shortcuts", table, caption, shares=["effect"], cells=cells)
    yield terms(limit)
    yield xaibench.Table("shortcut-candidates", table.iloc[:, :4], in_report=False)
