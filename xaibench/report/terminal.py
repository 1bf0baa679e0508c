"""What the command line shows: progress and summaries. Users' text is never markup."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xaibench.wording import (
    disk_space,
    duration,
    foremost,
    interval,
    number,
    passed_over,
    with_class_names,
)

if TYPE_CHECKING:
    import pandas as pd

    from xaibench.contracts import Comparison, Plan, Run
    from xaibench.contracts.photos import Progress
    from xaibench.contracts.records import Section

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
_SECONDS_BETWEEN_LINES = 10
# How many of each are printed. The files hold them all.
_MOST_SKIPPED, _MOST_FAILURES, _MOST_CHANGES = 5, 20, 15


def say(text: str, style: str = "", console: Console = out) -> None:
    """Print without folding lines, so that paths and commands can be copied."""
    console.print(_printable(text, style, console), soft_wrap=True)


def _printable(text: object, style: str = "", console: Console = out) -> Text:
    """With escapes for what the console can't encode, as when Windows redirects it to a file."""
    encoding = console.encoding
    return Text(str(text).encode(encoding, "backslashreplace").decode(encoding), style)


def show_table(title: str, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(
        title=_printable(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for heading in headings:
        table.add_column(_printable(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    out.print(table)


@contextmanager
def progress_display(enabled: bool) -> Iterator[Progress]:
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left"),
        progress.TimeRemainingColumn(),
        console=err,
        disable=not (enabled and err.is_terminal),
        speed_estimate_period=3600,
        refresh_per_second=2,
    )
    steps: dict[str, progress.TaskID] = {}
    last_line = time.monotonic()

    def show(step: str, done: int, total: int) -> None:
        nonlocal last_line
        if is_new := step not in steps:
            steps[step] = display.add_task(step)
        display.update(steps[step], completed=done, total=total, visible=total > 0)
        is_due = done < total and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
        if enabled and not err.is_terminal and (is_new or is_due):
            left = display.tasks[steps[step]].time_remaining
            counts = f": {done:,} of {total:,}" if total > 1 else ""
            say(step + counts + (f", about {duration(left)} left" if left else ""), console=err)
            last_line = time.monotonic()

    with display:
        yield show


def show_summary(run: Run) -> None:
    _show_quality(run)
    for model, statements in run.manifest.get("verified", {}).items():
        for statement in statements:
            say(f"{model}: {statement}")
    for model, part in run.summary().groupby("model", sort=False):
        headings = ["", "mean", "95% interval", "n", "left out"]
        show_table(f"Scores of {model}", headings, _score_rows(run, part))
    for section in run.index["sections"]:
        _show_answer(run, section)
    _show_left_out(run)
    for failure in run.failures[:_MOST_FAILURES]:
        say(failure, "red")
    page = run.folder / "report.html"
    where = f"Report: {page}" if page.exists() else f"Results: {run.folder}"
    say(f"Computed {run.manifest['computed']} maps and scores. {where}")


def _show_quality(run: Run) -> None:
    def of_class(label: object) -> str:
        return f" of {label}" if isinstance(label, str) else ""

    if len(accuracy := run.accuracy()):
        rows: list[tuple[object, ...]] = [
            (r.model, f"{r.accuracy:.1%}", f"{r.low:.1%} to {r.high:.1%}", r.n)
            for r in accuracy.itertuples()
        ]
        title = "Accuracy on synthetic data" if run.index["synthetic"] else "Accuracy"
        show_table(title, ["model", "accuracy", "95% interval", "n"], rows)
    if len(quality := run.quality):
        rows = [
            (r.model, r.name + of_class(r.label), number(r.value), interval(r.low, r.high))
            for r in quality.itertuples()
        ]
        show_table("Quality", ["model", "measure", "value", "95% interval"], rows)


def _show_left_out(run: Run) -> None:
    if skipped := run.manifest["skipped"]:
        say(f"Skipped {len(skipped)} photos (all are in images.csv):", "yellow")
        for name in list(skipped)[:_MOST_SKIPPED]:
            say(f"  {name}: {skipped[name]}", "yellow")
    if unused := run.manifest.get("passed_over"):
        say(passed_over(unused), "yellow")
    for section in run.index["sections"]:
        if section["status"] not in ("ok", "failed"):
            say(f"Left out {section['id']}: {section['note']}", "yellow")
    if unfinished := run.index.get("unfinished"):
        say(unfinished, "yellow")


def _show_answer(run: Run, section: Section) -> None:
    """An analysis's headlines, and the foremost of its bad news."""
    lines = [block for block in run.blocks(section) if block.get("headline")]
    said = [line["text"] for line in lines]
    shown = [one for one in section["findings"] if one.get("alarm") or one.get("title")]
    lines += [one for one in foremost(shown) if one["summary"] not in said]
    if not lines:
        return
    say(section.get("question") or section["title"], "bold")
    for line in lines:
        text = line.get("text") or line["summary"]
        say(with_class_names(text, run.class_names), "yellow" if line.get("alarm") else "")
        if "text" in line and (step := line.get("next_step")):
            say(" ".join(filter(None, ["Next:", step["text"], step["where"], step["line"]])))
    say("")


def _score_rows(run: Run, summary: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    for metric, declared in run.index["metrics"].items():
        yield (f"{metric} ({declared['better']} is better)",)
        for row in summary[summary["metric"] == metric].itertuples():
            yield (
                f"  {row.explainer}",
                number(row.mean),
                interval(row.low, row.high),
                row.n,
                row.left_out,
            )


def show_estimate(plan: Plan, costs: pd.DataFrame, device: object) -> None:
    say(
        f"{len(plan.items)} photos in {len(plan.classes)} classes; "
        f"{len(plan.split.evaluation)} evaluated ({plan.split.method})."
    )
    if unused := plan.dataset.passed_over():
        say(passed_over(unused), "yellow")
    rows = [
        (row.model, row.step, row.jobs or "", duration(row.seconds), disk_space(row.bytes))
        for row in costs.itertuples()
    ]
    show_table(f"What is left to do, on {device}", ["model", "step", "jobs", "time", "disk"], rows)
    entries = (*plan.models.values(), *plan.analyses.values())
    if weights := sorted({name for entry in entries for name in entry.component.downloads()}):
        say(f"Published weights that it asks for, unless they are cached: {', '.join(weights)}.")
    time, disk = duration(costs["seconds"].sum()), disk_space(costs["bytes"].sum())
    say(f"The spec is valid. It takes about {time}, and up to {disk} on disk.")


def show_comparison(comparison: Comparison, file: object) -> None:
    for line in comparison.statements:
        say(line, "red" if line in comparison.worse else "")
    if len(changed := comparison.changed):
        title = f"Changed predictions ({min(len(changed), _MOST_CHANGES)} of {len(changed)})"
        show_table(title, changed.columns, changed.head(_MOST_CHANGES).fillna("–").to_numpy())
        say(f"All are in {file}.")
    for model, part in comparison.scores.groupby("model", sort=False):
        rows = [
            (
                f"{r.metric} of {r.explainer}",
                number(r.mean),
                interval(r.low, r.high),
                r.n,
                r.verdict,
            )
            for r in part.itertuples()
        ]
        show_table(f"Scores of {model}, B less A", ["", "change", "95% interval", "n", ""], rows)
