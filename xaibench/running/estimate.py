"""What a plan will cost: measured on one photo where that is quick, else from declared passes."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from xaibench.case import plain_torch
from xaibench.errors import PLUGIN_ERRORS, InputError
from xaibench.imaging.images import Photo
from xaibench.planning.photos import Facts
from xaibench.planning.plan import Plan
from xaibench.planning.split import shuffled
from xaibench.running.examination import Bench, Examination, MemoryShelf, Task

_LONGEST_TRIAL = 6.0
_ALL_TRIALS = 30.0
# Fixed costs as measured on two cores; they matter only in the smallest runs.
_START_AND_REPORT = 5.0
_PER_ANALYSIS = 1.0


def estimate(plan: Plan) -> pd.DataFrame:
    """Seconds per model and step, if nothing is stored yet."""
    split, sample = plan.outline()
    seen = len(split.training + split.validation)
    with plan.resolver.activated(), plain_torch():
        photo, reading = _a_photo(plan, sample or split.evaluation)
        # Each photo is read for the survey and for its twins, and most again to be predicted.
        reads = 2 * len(plan.items) + len(split.evaluation)
        fixed = _START_AND_REPORT + _PER_ANALYSIS * len(plan.analyses)
        rows = [("", "reading and reporting", fixed + reads * reading)]
        for name, entry in plan.models.items():
            trial, train = _Trial(plan, name, photo), entry.component.train
            passes = {"training": train.passes(seen) if train else 0}
            passes["predictions"] = len(split.evaluation)
            passes |= {
                n: a.component.passes(plan)
                for n, a in plan.analyses.items()
                if n not in plan.left_out
            }
            steps = [(step, count * trial.one_pass) for step, count in passes.items()]
            if sample:
                steps += [(step, len(sample) * seconds) for step, seconds in trial.per_photo()]
            rows += [(name, step, seconds) for step, seconds in steps if seconds]
            plan.built[name].classifier.release()
    return pd.DataFrame(rows, columns=["model", "step", "seconds"])


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _a_photo(plan: Plan, names: list[str]) -> tuple[Photo, float]:
    """One to try things on, with a mask if any has one; and the usual time to read one."""
    photos: list[Photo] = []
    times = []
    for name in shuffled(names)[:8]:
        with suppress(*PLUGIN_ERRORS):
            times.append(_seconds(lambda: photos.append(plan.dataset.read(plan.items[name]))))  # noqa: B023
            photos[:] = [max(photos, key=lambda one: one.mask is not None and bool(one.mask.any()))]
    if not photos:
        raise InputError(f"None of the first photos can be read, such as {names[0]}.")
    return photos[0], statistics.median(times)


class _Trial:
    def __init__(self, plan: Plan, name: str, photo: Photo) -> None:
        model = plan.built[name].classifier
        self._photo, self._size = model.preprocessing.fit(photo), model.preprocessing.size

        def copies(count: int) -> Any:
            return self._photo.image.expand(count, -1, -1, -1)

        batch = copies(next(model.batches(10**6)).stop)
        self.one_pass = min(_seconds(lambda: model(batch)) for _ in range(3)) / len(batch)
        self._bench = Bench(
            name, model, "", plan.explainers, plan.metrics, plan.resolver, 0, copies, str
        )
        target = int(model(copies(1)).argmax())
        self._task = Task("", Facts("", "", *self._size, None, False), target, target)
        self._shelf = MemoryShelf()
        self._shared: dict[Any, Any] = {}
        self._gives_map: dict[str, bool] = {}
        self._spare = _ALL_TRIALS / len(plan.models)

    def per_photo(self) -> Iterator[tuple[str, float]]:
        per_map = {}
        for name, explainer in self._bench.explainers.items():
            declared = explainer.component.passes(self._size) * self.one_pass
            per_map[name] = (self._measured(declared, name) or [declared])[0]
            yield name, per_map[name]
        for name, metric in self._bench.metrics.items():
            passes = partial(metric.component.passes, self._size)
            scored = [e for e in metric.explainers or () if self._gives_map.get(e, True)]
            costs = {e: passes(per_map[e] / self.one_pass) for e in scored}
            again, total = passes(1) > passes(0), sum(costs.values())
            # What a control costs says nothing of what explaining again does.
            fit = [e for e in scored if e in self._gives_map and not (again and self._is_free(e))]
            example = min(fit, key=costs.__getitem__, default=None)
            times = example and self._measured(costs[example] * self.one_pass, example, name)
            if not (example and times):
                yield name, total * self.one_pass
            elif again:
                yield name, total * times[0] / costs[example]
            else:
                yield name, times[0] + times[1] * (len(costs) - 1)

    def _is_free(self, explainer: str) -> bool:
        return not self._bench.explainers[explainer].component.passes(self._size)

    def _measured(
        self, expected: float, explainer: str, metric: str | None = None
    ) -> tuple[float, float] | None:
        """A first call on a photo and a further one. None if that would take too long, or fails."""
        if expected > min(_LONGEST_TRIAL, self._spare):
            return None
        only = {explainer: self._bench.explainers[explainer]}
        bench = replace(
            self._bench, explainers=only, postponed=frozenset(self._bench.metrics) - {metric}
        )
        stored, shared = dict(self._shelf.records), dict(self._shared)
        timings = []
        # The first call pays for imports and set-up, and the second finds the work that it shared.
        for fresh in (True, False, True):
            self._shelf.records = dict(stored)
            examination = Examination(bench, self._task, self._shelf, lambda: self._photo)
            examination.subject.shared.update(shared if fresh else self._shared)
            timings.append(_seconds(examination.rows))
            self._shared = examination.subject.shared
            if examination.failures:
                return None
            if len(timings) == 2 and self._shared.keys() == shared.keys():
                break
        self._gives_map[explainer] = examination.rows()[0][0]["status"] == "ok"
        self._spare -= sum(timings[1:]) * 2
        return min(timings[0], timings[-1]), min(timings)
