"""What the terminal shows of a run, and of a comparison of two."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from xaibench import Table, Text
from xaibench.contracts import Comparison, Run
from xaibench.wording import passed_over
from xaibench_standard.report.wording import foremost, interval, number, with_class_names

# How many of each are printed. The files hold them all.
_MOST_SKIPPED, _MOST_CHANGES = 5, 15


def of_run(run: Run) -> Iterator[Text | Table]:
    yield from _quality(run)
    for model, statements in run.manifest.get("verified", {}).items():
        yield from (Text(f"{model}: {statement}") for statement in statements)
    for model, part in run.summary().groupby("model", sort=False):
        headings = ["", "mean", "95% interval", "n", "left out"]
        yield _table(f"Scores of {model}", headings, _score_rows(run, part))
    for section in run.index["sections"]:
        yield from _answer(run, section)
    yield from (Text(line, alarm=True) for line in _left_out(run))


def of_comparison(comparison: Comparison) -> Iterator[Text | Table]:
    yield from (Text(line, alarm=line in comparison.worse) for line in comparison.statements)
    if len(changed := comparison.changed):
        shown = changed.head(_MOST_CHANGES).fillna("–")
        yield Table(f"Changed predictions ({len(shown)} of {len(changed)})", shown)
    for model, part in comparison.scores.groupby("model", sort=False):
        rows = (
            (f"{r.metric} of {r.explainer}", *_mean_cells(r), r.verdict) for r in part.itertuples()
        )
        yield _table(f"Scores of {model}, B less A", ["", "change", "95% interval", "n", ""], rows)


def _table(title: str, headings: list[str], rows: Iterable[tuple[object, ...]]) -> Table:
    return Table(title, pd.DataFrame(list(rows), columns=headings, dtype=object))


def _mean_cells(row: Any) -> tuple[str, str, int]:
    return number(row.mean), interval(row.low, row.high), row.n


def _quality(run: Run) -> Iterator[Table]:
    def of_class(label: object) -> str:
        return f" of {label}" if isinstance(label, str) else ""

    if len(accuracy := run.accuracy()):
        shares = (
            (r.model, f"{r.accuracy:.1%}", f"{r.low:.1%} to {r.high:.1%}", r.n)
            for r in accuracy.itertuples()
        )
        title = "Accuracy on synthetic data" if run.index["synthetic"] else "Accuracy"
        yield _table(title, ["model", "accuracy", "95% interval", "n"], shares)
    if len(quality := run.quality):
        measures = (
            (r.model, r.name + of_class(r.label), number(r.value), interval(r.low, r.high))
            for r in quality.itertuples()
        )
        yield _table("Quality", ["model", "measure", "value", "95% interval"], measures)


def _score_rows(run: Run, summary: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    for metric, declared in run.index["metrics"].items():
        yield f"{metric} ({declared['better']} is better)", "", "", "", ""
        for row in summary[summary["metric"] == metric].itertuples():
            yield f"  {row.explainer}", *_mean_cells(row), row.left_out


def _answer(run: Run, section: Any) -> Iterator[Text]:
    """An analysis's headlines, and the foremost of its bad news."""
    lines = [block for block in run.blocks(section) if block.get("headline")]
    said = [line["text"] for line in lines]
    shown = [one for one in section["findings"] if one.get("alarm") or one.get("title")]
    lines += [one for one in foremost(shown) if one["summary"] not in said]
    if not lines:
        return
    yield Text(section.get("question") or section["title"], headline=True)
    for line in lines:
        text = with_class_names(line.get("text") or line["summary"], run.class_names)
        yield Text(text, alarm=bool(line.get("alarm")))
        if "text" in line and (step := line.get("next_step")):
            yield Text(" ".join(filter(None, ["Next:", step["text"], step["where"], step["line"]])))
    yield Text("")


def _left_out(run: Run) -> Iterator[str]:
    if skipped := run.manifest["skipped"]:
        yield f"Skipped {len(skipped)} photos (all are in images.csv):"
        yield from (f"  {name}: {skipped[name]}" for name in list(skipped)[:_MOST_SKIPPED])
    if unused := run.manifest.get("passed_over"):
        yield passed_over(unused)
    for section in run.index["sections"]:
        if section["status"] not in ("ok", "failed"):
            yield f"Left out {section['id']}: {section['note']}"
