"""What the missing jobs will cost in time and disk space.

Explainers and metrics are tried on one photo where that is quick. The rest declare their passes.
"""

import functools
import math
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from xaibench.contracts.task import Target
from xaibench.data.split import choose_sample, shuffled
from xaibench.engine.explaining import CaseFacts, CaseJobs, ModelContext, Request
from xaibench.engine.folder import STORE, check_usable
from xaibench.engine.jobs import Job
from xaibench.engine.pipeline import Pipeline
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.store import Store, compact
from xaibench.errors import PLUGIN_ERRORS, InputError, Undefined
from xaibench.image import Photo
from xaibench.isolation import plain_torch
from xaibench.report.wording import disk_space

_LONGEST_TRIAL, _ALL_TRIALS = 6.0, 30.0
# Fixed costs as measured on two cores; they matter only in the smallest runs.
_START_AND_REPORT, _PER_ANALYSIS = 5.0, 1.0
# A result's row in the store, and its lines in the index and the CSV files.
_ROW_BYTES = 1200


def missing_jobs(setup: Setup, folder: Path) -> list[Job]:
    """The jobs that a run into this folder would compute."""
    check_usable(folder)
    has_store = (folder / STORE / "results.sqlite").is_file()
    with closing(Store(folder / STORE if has_store else None)) as store:
        scheduler = Scheduler(store, setup.resolver, dry_run=True)
        Pipeline(setup, scheduler).run()
    return scheduler.missing


def estimate(setup: Setup, folder: Path, tries_all: bool = False) -> pd.DataFrame:
    """Per model and step: the missing jobs, their seconds and their bytes."""
    with setup.resolver.activated(), plain_torch():
        jobs = missing_jobs(setup, folder)
        photo, reading = _a_photo(setup)
        rows = [["", "starting and reporting", 0, _START_AND_REPORT, 0]]
        for name, model in setup.predictors.items():
            trial = _Trial(setup, name, photo, math.inf if tries_all else _LONGEST_TRIAL)
            own = [job for job in jobs if job.step.model == name]
            requests = Counter(_ids(job.subject) for job in own if isinstance(job.subject, Request))
            for step, count in Counter(j.step for j in own if j.step.passes).items():
                seconds = count * (step.passes * trial.one_pass + step.photos * reading)
                rows.append([name, step.name, count, seconds, count * _ROW_BYTES])
            rows += [[name, *row] for row in trial.costs(requests)]
            for step in (job.step for job in jobs if job.step.passes and not job.step.model):
                rows.append([name, step.name, 1, step.passes * trial.one_pass, 0])
            model.release()
    for step, count in Counter(job.step for job in jobs if not job.step.model).items():
        seconds = count * step.photos * reading if step.photos else _PER_ANALYSIS
        rows.append(["", step.name, count, seconds, count * (step.photos * _ROW_BYTES + step.size)])
    return pd.DataFrame(rows, columns=["model", "step", "jobs", "seconds", "bytes"])


def free_space(folder: Path) -> int:
    return shutil.disk_usage(next(one for one in (folder, *folder.parents) if one.exists())).free


def check_space(setup: Setup, folder: Path) -> None:
    """Refuse a run whose results won't fit. They are measured only if full-size maps wouldn't."""
    plan, free = setup.plan, free_space(folder)
    labels = {name: plan.items[name].label for name in plan.split.evaluation}
    cases = len(choose_sample(labels, set(), plan.sample.model_copy(update={"only": None}), 0))
    per_map = sum(_largest_map(size) for size in plan.model_sizes.values())
    if cases * len(plan.explainers) * per_map > free:
        costs = estimate(setup, folder, tries_all=True).sort_values("bytes")
        if (needed := costs["bytes"].sum()) > free:
            raise InputError(
                f"The results need about {disk_space(needed)}, of which {costs['step'].iloc[-1]} "
                f"takes {disk_space(costs['bytes'].iloc[-1])}, and {folder} has {disk_space(free)} "
                "free. Explain fewer photos with `sample`, choose another --out, or free space "
                "with `xaibench clean`."
            )


def _largest_map(size: tuple[int, int]) -> int:
    return 3 * 4 * math.prod(size) + _ROW_BYTES


def _ids(request: Request) -> tuple[str, str]:
    return request.explainer.id, request.metric.id if request.metric else ""


def _seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _a_photo(setup: Setup) -> tuple[Photo, float]:
    """One to try things on, with a mask if any has one; and the usual time to read one."""
    plan, photos, times = setup.plan, list[Photo](), []
    for name in shuffled(plan.split.evaluation)[:8]:
        with suppress(*PLUGIN_ERRORS):
            times.append(
                _seconds(lambda item: photos.append(plan.dataset.read(item)), plan.items[name])
            )
            photos[:] = [max(photos, key=lambda one: one.mask is not None and bool(one.mask.any()))]
    if not photos:
        raise InputError(f"None of the first photos can be read, such as {name}.")
    return photos[0], statistics.median(times)


class _Trial:
    """Runs one model's explainers and metrics on one photo, into a store in memory."""

    def __init__(self, setup: Setup, name: str, photo: Photo, longest: float) -> None:
        model, plan = setup.predictors[name], setup.plan
        self._photo, self._size = model.preprocessing.fit(photo), model.preprocessing.size
        image = self._photo.image

        def copies(count: int) -> Any:
            return image.expand(count, -1, -1, -1)

        self.one_pass = model.seconds_per_pass()
        self._shared = ModelContext(
            name, model, "", plan.explainers, plan.metrics, 0, setup.resolver, copies
        )
        target = Target(0)
        with suppress(Undefined):
            target = model.first_target(model(copies(1))[0])
        self._case_facts = CaseFacts("", "", "", target.index, target)
        self._scheduler = Scheduler(Store(), setup.resolver)
        self._work_so_far: dict[Any, Any] = {}
        self._longest, self._spare = longest, max(longest, _ALL_TRIALS / len(plan.models))
        self._sizes: dict[tuple[str, str], int] = {}
        self._gives_map: dict[str, bool] = {}

    def costs(self, counts: Counter[tuple[str, str]]) -> list[list[Any]]:
        """For each explainer and metric: its id, and its jobs' number, seconds and bytes."""
        rows, per_map = [], {}
        for name in dict.fromkeys(explainer for explainer, _ in counts):
            declared = self._passes(name) * self.one_pass
            per_map[name] = (self._measured(declared, name, "") or [declared])[0]
            size = self._sizes.get((name, ""), _largest_map(self._size))
            if count := counts[name, ""]:
                rows.append([name, count, count * per_map[name], count * size])
        for name in self._shared.metrics:
            if scored := {e: count for (e, metric), count in counts.items() if metric == name}:
                seconds = max(scored.values()) * self._per_photo(
                    name, {e: per_map[e] for e in scored}
                )
                size = max(
                    (n for ids, n in self._sizes.items() if ids[1] == name), default=_ROW_BYTES
                )
                rows.append([name, sum(scored.values()), seconds, sum(scored.values()) * size])
        return rows

    def _passes(self, explainer: str) -> float:
        return self._shared.explainers[explainer].component.passes(self._size)

    def _per_photo(self, metric: str, per_map: dict[str, float]) -> float:
        """The seconds that a metric takes on all these explainers' maps of one photo."""
        passes = functools.partial(self._shared.metrics[metric].component.passes, self._size)
        scored = [name for name in per_map if self._gives_map.get(name, True)]
        costs = {name: passes(per_map[name] / self.one_pass) for name in scored}
        explains_again, total = passes(1) > passes(0), sum(costs.values())
        # What a control costs says nothing of what explaining again does.
        fit = [
            e for e in scored if e in self._gives_map and (self._passes(e) or not explains_again)
        ]
        example = min(fit, key=costs.__getitem__, default=None)
        times = example and self._measured(costs[example] * self.one_pass, example, metric)
        if not (example and times):
            return total * self.one_pass
        if explains_again:
            return total * times[0] / costs[example]
        return times[0] + times[1] * (len(costs) - 1)

    def _measured(self, expected: float, explainer: str, metric: str) -> tuple[float, float] | None:
        """A first call on a photo and a further one. None if that would take too long, or fails."""
        if expected > min(self._longest, self._spare):
            return None
        before, store, timings = self._work_so_far, self._scheduler.store, []
        # The first call pays for imports and set-up, and the second finds the work that it shared.
        for shares_work in (False, True, False):
            self._scheduler = Scheduler(store.in_memory(), self._shared.resolver)
            case = CaseJobs(self._shared, self._case_facts, lambda: self._photo, self._scheduler)
            case.inputs.shared.update(self._work_so_far if shares_work else before)
            job = next(job for job in case.jobs if _ids(job.subject) == (explainer, metric))
            self._scheduler.find(job.map_job or job)
            timings.append(_seconds(self._scheduler.compute, [job]))
            self._work_so_far = case.inputs.shared
            if job.outcome is None or job.outcome.key is None:
                return None
            record = self._scheduler.store.get(job.outcome.key)
            if self._longest == math.inf or (
                shares_work and self._work_so_far.keys() == before.keys()
            ):
                break
        assert record is not None
        self._gives_map.setdefault(explainer, job.is_ok)
        arrays = compact(record.arrays)[0] or b""
        self._sizes[explainer, metric] = len(record.text) + len(arrays) + _ROW_BYTES
        self._spare -= sum(timings[1:]) * 2
        return min(timings[0], timings[-1]), min(timings)
