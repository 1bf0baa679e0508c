"""What a plan will cost: measured on one photo where that is quick, else from declared passes."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from xaibench.case import plain_torch
from xaibench.errors import PLUGIN_ERRORS, InputError
from xaibench.examination import Bench, Examination, MemoryShelf, Task
from xaibench.images import Photo
from xaibench.photos import Facts
from xaibench.plan import Plan
from xaibench.split import shuffled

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
        reads = len(plan.items) * (1 + plan.settings.split.keep_groups) + len(split.evaluation)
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
            steps += (
                [(step, len(sample) * seconds) for step, seconds in trial.per_photo()]
                if sample
                else []
            )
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
        self._spare = _ALL_TRIALS / len(plan.models)

    def per_photo(self) -> Iterator[tuple[str, float]]:
        per_map, tried = {}, []
        for name, explainer in self._bench.explainers.items():
            declared = explainer.component.passes(self._size) * self.one_pass
            measured = self._measured(declared, name)
            tried += [name] if measured else []
            per_map[name] = measured[0] if measured else declared
            yield name, per_map[name]
        for name, metric in self._bench.metrics.items():
            scored = metric.explainers or ()
            own = metric.component.passes(self._size, 0)
            maps = metric.component.passes(self._size, 1) - own
            example = next((explainer for explainer in scored if explainer in tried), None)
            measured = None
            if example and not maps:
                measured = self._measured(own * self.one_pass, example, name)
            first, further = measured or (own * self.one_pass,) * 2
            explaining = maps * sum(per_map[explainer] for explainer in scored)
            yield name, first + further * (len(scored) - 1) + explaining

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
        self._spare -= sum(timings[1:]) * 2
        return min(timings[0], timings[-1]), min(timings)
