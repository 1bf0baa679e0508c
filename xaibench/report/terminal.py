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

from xaibench.errors import PLUGIN_ERRORS, reason
from xaibench.wording import disk_space, duration, passed_over

if TYPE_CHECKING:
    import pandas as pd

    from xaibench.contracts import Comparison, Plan, ReportWriter, Run
    from xaibench.contracts.photos import Progress

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)
_SECONDS_BETWEEN_LINES = 10
_MOST_FAILURES = 20  # The manifest holds them all.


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


def show_summary(run: Run, writer: ReportWriter | None) -> None:
    """The writer's summary, and then what decides the exit status and where the results are."""
    if writer:
        show_results(run, writer)
    if unfinished := run.index.get("unfinished"):
        say(unfinished, "yellow")
    for failure in run.failures[:_MOST_FAILURES]:
        say(failure, "red")
    page = run.folder / "report.html"
    where = f"Report: {page}" if page.exists() else f"Results: {run.folder}"
    say(f"Computed {run.manifest['computed']} maps and scores. {where}")


def show_results(results: Run | Comparison, writer: ReportWriter, alarm: str = "yellow") -> None:
    """`alarm` is the colour of bad news."""
    from xaibench.contracts import reporting

    try:
        parts = list(writer.summary(results))
    except PLUGIN_ERRORS as error:
        parts = [reporting.Text(f"The summary failed: {reason(error)}", alarm=True)]
    for part in parts:
        if isinstance(part, reporting.Table):
            show_table(part.name, part.frame.columns, part.frame.to_numpy(object))
        else:
            say(part.text, alarm if part.alarm else "bold" if part.headline else "")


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
