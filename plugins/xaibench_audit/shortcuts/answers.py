"""The audit's part of the report: the answer, the review of each class, and the tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, get_args

import pandas as pd

import xaibench
from xaibench.contracts import Output
from xaibench.errors import listing
from xaibench_audit.shortcuts import reporting
from xaibench_audit.shortcuts.cue import RAISED, Verdict
from xaibench_audit.shortcuts.entries import Entry
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.trial import ROUND, Result
from xaibench_audit.wording import counted

_SHOWN_PER_CLASS, _SHOWN_IN_ALL = 3, 18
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
    claim: str

    @classmethod
    def of(cls, pool: Pool, result: Result) -> Self:
        label, claim = pool.model.classes[result.label], reporting.claim(pool, result)
        return cls(label, result.cue.entry, result.verdict, result.added.effect, claim)


def answer(
    model_id: str, outcomes: list[Outcome], tested_on: dict[str, int], left_out: list[str]
) -> xaibench.Text:
    """For the first screen. `tested_on` counts the other photos of each audited class."""
    results = sorted(outcomes, key=lambda one: (get_args(Verdict).index(one.verdict), -one.effect))
    counts = Counter(result.verdict for result in results)
    tally = f"{counted(len(results), 'possible cue')} in {len(tested_on)} of its classes"
    tallies = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    if results and results[0].verdict in RAISED:
        sentences = [_OPENINGS[results[0].verdict], results[0].claim]
        sentences.append(f"Of {tally}: {tallies}.")
    else:
        sentences = [
            f"{model_id} was tried on {tally}, and none is confirmed, suspected or unreviewed"
            f"{f' ({tallies})' if tallies else ''}. Cues of other kinds may remain."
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
    return xaibench.Text(" ".join(sentences), headline=True, alarm=counts["confirmed"] > 0)


def review(pool: Pool, results: list[Result], limit: float) -> Iterator[Output]:
    """Each finding, and pictures of what each class's decision rests on."""
    shown: Counter[int] = Counter()
    for rank, result in enumerate(results, 1):
        yield (finding := reporting.finding(pool, result, limit))
        if result.is_large:
            shown[result.label] += 1
            yield xaibench.Figure(
                f"shortcuts/{pool.name}-{rank}-{result.verdict}",
                reporting.pictures(pool, result),
                f"{result.verdict.capitalize()}: {finding.summary}",
                in_report=shown[result.label] <= _SHOWN_PER_CLASS and rank <= _SHOWN_IN_ALL,
                photographic=True,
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
        "The effect is the share of n photos that a cue draws to the class, less its control's "
        f"share, with a 95% interval. It is large if the whole interval is above {limit:.0%}, and "
        "cleared if all of it is below. Paste an entry into the analysis's `accepted` if it is "
        "the fault, and into `irrelevant` if it must not matter."
    )
    yield xaibench.Table("shortcuts", table, caption)
    yield xaibench.Table("shortcut-candidates", table.iloc[:, :4], in_report=False)
