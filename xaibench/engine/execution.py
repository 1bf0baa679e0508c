"""Running a spec into its folder."""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from pathlib import Path

from xaibench.contracts.analysis import Verdict
from xaibench.contracts.photos import Progress
from xaibench.contracts.records import Index
from xaibench.contracts.results import Run
from xaibench.contracts.workers import Workers
from xaibench.engine import folder as run_folder
from xaibench.engine.budget import Budget
from xaibench.engine.estimate import check_space
from xaibench.engine.files import write_json
from xaibench.engine.interim import InterimReport
from xaibench.engine.journal import Journal
from xaibench.engine.manifest import describe_start
from xaibench.engine.pipeline import run_pipeline
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.store import Store
from xaibench.errors import PLUGIN_ERRORS, InputError, reason
from xaibench.isolation import plain_torch
from xaibench.sources.digests import versions_in_use


def execute(
    setup: Setup,
    out: str | Path | None,
    progress: Progress,
    workers: int | None = None,
    cluster: str | None = None,
    budget: Budget | None = None,
) -> Run:
    """Run the spec, computing only what the folder doesn't hold."""
    folder = setup.folder(out)
    with run_folder.claimed(folder), setup.resolver.activated(), plain_torch():
        check_space(setup, folder)
        with _connected(setup, workers, cluster) as connection:
            index, used = _compute(setup, folder, progress, connection, budget)
        run = run_folder.stored_run(folder, index)
        _judge(run, setup)
        if "unfinished" not in index:
            write_json(folder / run_folder.USED, sorted(used), indent=None)
        write_json(folder / run_folder.INDEX, index, indent=None)
        progress("Writing the report", 0, 1)
        run_folder.write_outputs(run, setup.report_writer)
        progress("Writing the report", 1, 1)
    return run


def _compute(
    setup: Setup, folder: Path, progress: Progress, workers: Workers | None, budget: Budget | None
) -> tuple[Index, set[str]]:
    """Gives the index, and the keys of the results that the run has used."""
    start = describe_start(setup)
    run_folder.mark_started(folder, start)
    with (
        closing(Store(folder / run_folder.STORE, writable=True)) as store,
        closing(Journal(folder / run_folder.STORE)) as journal,
    ):
        interim = InterimReport(setup.report_writer, folder, start, store.load)

        def on_progress(step: str, done: int, total: int) -> None:
            progress(step, done, total)
            interim.write_if_due()

        scheduler = Scheduler(store, setup.resolver, on_progress, journal)
        index = run_pipeline(setup, scheduler, workers, budget, interim.publish)
    index["manifest"] = start | index["manifest"]
    return index, scheduler.used


def _connected(
    setup: Setup, workers: int | None, cluster: str | None
) -> AbstractContextManager[Workers | None]:
    if workers and cluster:
        raise InputError("Choose either --workers or --cluster.")
    if not (workers or cluster):
        return nullcontext()
    for entry in (*setup.plan.explainers.values(), *setup.plan.metrics.values()):
        _ = entry.key  # Making a key adds its libraries to `versions_in_use`.
    options = {"count": workers, "address": cluster, "versions": dict(versions_in_use)}
    connection: AbstractContextManager[Workers] = setup.resolver.registry.call(
        "xaibench_workers", "run on workers", **options
    )
    return connection


def _judge(run: Run, setup: Setup) -> None:
    for requirement in setup.requirements:
        try:
            judged = requirement.judge(run, setup.plan)
            verdicts = [asdict(verdict) | {"met": bool(verdict.met)} for verdict in judged]
        except PLUGIN_ERRORS as error:
            verdicts = [{"met": False, "summary": f"a requirement failed: {reason(error)}"}]
        run.index["requirements"] += verdicts
    if setup.requirements and "unfinished" in run.index:
        summary = "the budget was spent before the run ended"
        run.index["requirements"].append(asdict(Verdict(False, summary, "the run ends")))
