"""What the missing jobs will cost in time and disk space."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd

from xaibench.data.split import planned_sample
from xaibench.engine.explaining import Request
from xaibench.engine.folder import STORE, check_usable
from xaibench.engine.jobs import Job
from xaibench.engine.pipeline import run_pipeline
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.store import Store
from xaibench.engine.trial import ROW_BYTES, Cost, Trial, largest_map, trial_photo
from xaibench.errors import InputError
from xaibench.isolation import plain_torch
from xaibench.wording import disk_space

# In seconds, as measured on two cores. They matter only in the smallest runs.
_START_AND_REPORT, _PER_ANALYSIS = 5.0, 1.0


def missing_jobs(setup: Setup, folder: Path) -> list[Job]:
    """The jobs that a run into this folder would compute."""
    check_usable(folder)
    has_store = (folder / STORE / "results.sqlite").is_file()
    with closing(Store(folder / STORE if has_store else None)) as store:
        scheduler = Scheduler(store, setup.resolver, dry_run=True)
        run_pipeline(setup, scheduler)
    return scheduler.missing


def estimate(setup: Setup, folder: Path, sizes_only: bool = False) -> pd.DataFrame:
    """Per model and step: the missing jobs, their seconds and their bytes."""
    costs = [Cost("", "starting and reporting", 0, _START_AND_REPORT, 0)]
    with setup.resolver.activated(), plain_torch():
        jobs = missing_jobs(setup, folder)
        photo, seconds_per_read = trial_photo(setup.plan)
        for name, model in setup.predictors.items():
            trial = Trial(setup, name, photo, sizes_only)
            costs += _model_costs(name, jobs, trial, seconds_per_read)
            model.release()
    # An analysis that runs the models is listed with each of them.
    shared = (job.step for job in jobs if not job.step.model and not job.step.passes)
    for step, count in Counter(shared).items():
        seconds = count * step.photos * seconds_per_read if step.photos else _PER_ANALYSIS
        size = count * (step.photos * ROW_BYTES + step.size)
        costs.append(Cost("", step.name, count, seconds, size))
    return pd.DataFrame(costs)


def _model_costs(
    model: str, jobs: list[Job], trial: Trial, seconds_per_read: float
) -> Iterator[Cost]:
    """Maps and scores are tried. Training, predictions and analyses declare their passes."""
    own = [job for job in jobs if job.step.model == model]
    for step, count in Counter(job.step for job in own if job.step.passes).items():
        seconds = step.passes * trial.seconds_per_pass + step.photos * seconds_per_read
        yield Cost(model, step.name, count, count * seconds, count * ROW_BYTES)
    yield from trial.costs(Counter(j.subject.place for j in own if isinstance(j.subject, Request)))
    for step in (job.step for job in jobs if job.step.passes and not job.step.model):
        yield Cost(model, step.name, 1, step.passes * trial.seconds_per_pass, 0)


def free_space(folder: Path) -> int:
    return shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists())).free


def check_space(setup: Setup, folder: Path) -> None:
    """Refuse a run whose results won't fit. They are measured only if full-size maps wouldn't."""
    plan, free = setup.plan, free_space(folder)
    photos = planned_sample(plan, plan.split.evaluation, None, setup.settings.seed)
    cases = len(photos) * setup.settings.repeats
    per_map = sum(largest_map(size) for size in plan.model_sizes.values())
    if cases * len(plan.explainers) * per_map > free:
        costs = estimate(setup, folder, sizes_only=True).sort_values("bytes")
        if (needed := costs["bytes"].sum()) > free:
            raise InputError(
                f"The results need about {disk_space(needed)}, of which {costs['step'].iloc[-1]} "
                f"takes {disk_space(costs['bytes'].iloc[-1])}, and {folder} has {disk_space(free)} "
                "free. Explain fewer photos with `sample`, choose another --out, or free space "
                "with `xaibench clean`."
            )
