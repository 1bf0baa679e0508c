"""Pooling repeats over seeds, so that every table keeps one row per photo."""

import statistics
from collections.abc import Sequence

from xaibench.contracts.records import Repeat, ResultRow


def pooled(rows: list[ResultRow], repeats: int) -> list[ResultRow]:
    """Each repeat has the same rows in the same order. Pooling takes their `repeat` off."""
    by_repeat: list[list[ResultRow]] = [[] for _ in range(repeats)]
    for row in rows:
        by_repeat[row.pop("repeat")].append(row)
    return rows if repeats == 1 else list(map(_as_one, zip(*by_repeat, strict=True)))


def _as_one(rows: Sequence[ResultRow]) -> ResultRow:
    """A failure in any repeat shows. Otherwise it is the first map, or the mean score."""
    done = {number: row for number, row in enumerate(rows) if row["status"] == "ok"}
    failed = [row for row in rows if row["status"] == "failed"]
    one = [*failed, *done.values(), *rows][0]
    if one["status"] == "ok" and "metric" in one:
        one["repeats"] = [
            Repeat(repeat=number, value=row["value"], key=row["key"])
            for number, row in done.items()
        ]
        one["value"] = statistics.mean(row["value"] for row in done.values())
        if len(done) < len(rows):
            counted = f"{len(done)} of {len(rows)} repeats have a value"
            one["note"] = "; ".join(filter(None, [one["note"], counted]))
    return one
