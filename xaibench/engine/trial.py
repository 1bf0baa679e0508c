"""Measuring what maps and scores cost, by trying them on one photo where that is quick."""

import functools
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor

from xaibench.contracts.plan import Plan
from xaibench.contracts.task import Target
from xaibench.engine.explaining import CaseFacts, CaseJobs, ModelContext, Place
from xaibench.engine.jobs import Job
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.store import Store, compact
from xaibench.errors import PLUGIN_ERRORS, InputError, Undefined
from xaibench.image import Photo
from xaibench.keys import shuffled

# In seconds: for one component, and for all of them. Those beyond go by their declared passes.
_LONGEST_TRIAL, _ALL_TRIALS = 6.0, 30.0
ROW_BYTES = 1200
"""A result's row in the store, and its lines in the index and the CSV files."""
_PHOTOS_TO_READ = 8


class Cost(NamedTuple):
    """Of one step's missing jobs together."""

    model: str
    step: str
    jobs: int
    seconds: float
    bytes: float


class _Timing(NamedTuple):
    """The seconds of one call."""

    alone: float
    sharing: float
    """Where an earlier call on the same photo has left the work that they share."""


def largest_map(size: tuple[int, int]) -> int:
    """The bytes of a map with three channels of float32, at the model's size."""
    return 3 * 4 * math.prod(size) + ROW_BYTES


def trial_photo(plan: Plan) -> tuple[Photo, float]:
    """One to try things on, with a mask if one of the first has any; and the time to read one."""
    best, times = None, []
    for name in shuffled(plan.split.evaluation)[:_PHOTOS_TO_READ]:
        with suppress(*PLUGIN_ERRORS):
            start = time.perf_counter()
            photo = plan.dataset.read(plan.items[name])
            times.append(time.perf_counter() - start)
            if best is None or _is_marked(photo) > _is_marked(best):
                best = photo
    if best is None:
        raise InputError(f"None of the first photos can be read, such as {name}.")
    return best, statistics.median(times)


def _is_marked(photo: Photo) -> bool:
    return photo.mask is not None and bool(photo.mask.any())


class Trial:
    """Runs one model's explainers and metrics on one photo, into a store in memory.

    With `sizes_only`, every component is run, however slow, and only once.
    """

    def __init__(self, setup: Setup, model_id: str, photo: Photo, sizes_only: bool) -> None:
        model, plan = setup.predictors[model_id], setup.plan
        self._photo, self._size = model.preprocessing.fit(photo), model.preprocessing.size
        image = self._photo.image

        def copies(count: int) -> Tensor:
            return image.expand(count, -1, -1, -1)

        self.seconds_per_pass = model.seconds_per_pass()
        self._shared = ModelContext(
            model_id=model_id,
            model=model,
            model_key="",
            explainers=plan.explainers,
            metrics=plan.metrics,
            seed=0,
            resolver=setup.resolver,
            background=copies,
        )
        target = Target(0)
        with suppress(Undefined):
            target = model.first_target(model(copies(1))[0])
        self._facts = CaseFacts(name="", pixels="", masks="", label=target.index, target=target)
        self._store, self._sizes_only = Store(), sizes_only
        self._seconds_left = max(_LONGEST_TRIAL, _ALL_TRIALS / len(plan.models))
        self._shared_work: dict[Any, Any] = {}
        self._bytes: dict[Place, int] = {}
        self._gives_map: dict[str, bool] = {}
        """For the explainers that have been tried."""

    def costs(self, counts: Counter[Place]) -> Iterator[Cost]:
        """For each explainer and metric, given how many of its jobs are missing."""
        model_id, per_map = self._shared.model_id, {}
        for name in dict.fromkeys(explainer for explainer, _ in counts):
            declared = self._passes(name) * self.seconds_per_pass
            timing = self._measure((name, ""), declared)
            per_map[name] = timing.alone if timing else declared
            size = self._bytes.get((name, ""), largest_map(self._size))
            if count := counts[name, ""]:
                yield Cost(model_id, name, count, count * per_map[name], count * size)
        for name in self._shared.metrics:
            if scored := {one: count for (one, metric), count in counts.items() if metric == name}:
                per_photo = self._seconds_per_photo(name, {one: per_map[one] for one in scored})
                sizes = (size for (_, metric), size in self._bytes.items() if metric == name)
                jobs, seconds = sum(scored.values()), max(scored.values()) * per_photo
                yield Cost(model_id, name, jobs, seconds, jobs * max(sizes, default=ROW_BYTES))

    def _passes(self, explainer: str) -> float:
        return self._shared.explainers[explainer].component.passes(self._size)

    def _seconds_per_photo(self, metric: str, per_map: dict[str, float]) -> float:
        """What a metric takes on all these explainers' maps of one photo. It is tried on one."""
        passes_given = functools.partial(self._shared.metrics[metric].component.passes, self._size)
        explains_again = passes_given(1) > passes_given(0)
        declared = {
            name: passes_given(seconds / self.seconds_per_pass) * self.seconds_per_pass
            for name, seconds in per_map.items()
            if self._gives_map.get(name, True)
        }
        tried = [name for name in declared if name in self._gives_map]
        # A control makes no pass, and so says nothing of what explaining again costs.
        examples = [name for name in tried if self._passes(name) or not explains_again]
        example = min(examples, key=declared.__getitem__, default=None)
        if example is None or not (timing := self._measure((example, metric), declared[example])):
            return sum(declared.values())
        if explains_again:
            return sum(declared.values()) * timing.alone / declared[example]
        return timing.alone + timing.sharing * (len(declared) - 1)

    def _measure(self, place: Place, expected: float) -> _Timing | None:
        """None if that would take too long, or if the job fails."""
        if expected > min(_LONGEST_TRIAL, self._seconds_left) and not self._sizes_only:
            return None
        store, earlier_work, times = self._store, self._shared_work, []
        # The first call pays for imports and set-up. The second finds the work that the first has
        # shared. If there was any, a third shows what a call takes without both.
        for finds_own_work in (False, True, False):
            work = self._shared_work if finds_own_work else earlier_work
            job, seconds = self._compute(place, store.in_memory(), work)
            times.append(seconds)
            key = job.outcome.key if job.outcome else None
            if key is None or (record := self._store.get(key)) is None:
                return None
            has_shared = self._shared_work.keys() != earlier_work.keys()
            if self._sizes_only or (finds_own_work and not has_shared):
                break
        assert record is not None
        self._gives_map.setdefault(place[0], job.is_ok)
        self._bytes[place] = len(record.text) + len(compact(record.arrays)[0] or b"") + ROW_BYTES
        # The later calls count twice, in place of the first with its imports.
        self._seconds_left -= 2 * sum(times[1:])
        return _Timing(alone=min(times[0], times[-1]), sharing=min(times))

    def _compute(self, place: Place, store: Store, work: dict[Any, Any]) -> tuple[Job, float]:
        """The job and its seconds. The next trial starts from what it has stored and shared."""
        scheduler = Scheduler(store, self._shared.resolver)
        case = CaseJobs(self._shared, self._facts, lambda: self._photo, scheduler)
        case.inputs.shared.update(work)
        job = next(job for job in case.jobs if job.subject.place == place)
        scheduler.find(job.map_job or job)
        start = time.perf_counter()
        scheduler.compute([job])
        seconds = time.perf_counter() - start
        self._store, self._shared_work = store, case.inputs.shared
        return job, seconds
