"""Explaining one model's sample: at once, or in rounds while an answer is open and time is left."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from xaibench.contracts.plan import AUTO_SIZES
from xaibench.contracts.records import ResultRow
from xaibench.contracts.task import Target
from xaibench.contracts.workers import Workers
from xaibench.engine.budget import Budget
from xaibench.engine.context import RunContext
from xaibench.engine.explaining import CaseFacts, CaseJobs, ModelContext, compute_cases
from xaibench.engine.models import ModelJobs
from xaibench.engine.remote import compute_on_workers
from xaibench.engine.repeats import pooled
from xaibench.errors import PLUGIN_ERRORS, reason

# Under a budget, the clock is read after this many photos.
_PHOTOS_AT_ONCE = 4

ResultTables = dict[str, list[ResultRow]]
"""The rows of "maps" and of "scores"."""


class Rounds:
    """The maps and scores of one model."""

    def __init__(
        self, model: ModelJobs, shared: ModelContext, context: RunContext, workers: Workers | None
    ) -> None:
        self._model, self._shared, self._context, self._workers = model, shared, context, workers
        self._setup, self._scheduler = context.setup, context.scheduler
        self._cases: list[CaseJobs] = []
        self.explained: list[str] = []
        self.is_cut_short = False

    def run(
        self,
        sample: list[str],
        budget: Budget,
        undecided: Callable[[ResultTables], Collection[str]],
    ) -> None:
        """`undecided` names the explainers that need more photos, given the rows so far."""
        shared, start = self._shared, 0
        for end in AUTO_SIZES if self._setup.plan.sample.auto else [len(sample)]:
            if start:
                if not (sample[start:] and (wanted := undecided(self.rows()))):
                    break
                # A limit may be on the scores of any explainer, so under one none is dropped.
                if not self._setup.requirements:
                    kept = {name: one for name, one in shared.explainers.items() if name in wanted}
                    shared = replace(shared, explainers=kept)
            self._explain(shared, sample[start:end], budget)
            if self.is_cut_short or (self._scheduler.dry_run and self._scheduler.missing):
                break
            start = end
        if self.explained and not self._cases:
            failure = f"Nothing was explained, as {self._model.name} gave no target on any photo."
            self._context.note_failure(failure)

    def rows(self) -> ResultTables:
        """Of the photos that are explained so far, with the repeats pooled."""
        predictions = self._context.index["predictions"]
        said = {row["image"]: row for row in predictions if row["model"] == self._model.name}
        tables: ResultTables = {"maps": [], "scores": []}
        for row in (row for case in self._cases for row in case.rows()):
            if "metric" in row:
                decision = said[row["image"]]
                row["label"], row["predicted"] = decision["label"], decision["predicted"]
                row["confidence"] = decision["confidence"]
            tables["scores" if "metric" in row else "maps"].append(row)
        return {name: pooled(rows, self._setup.settings.repeats) for name, rows in tables.items()}

    def _explain(self, shared: ModelContext, names: list[str], budget: Budget) -> None:
        """The photos come evenly from the classes, so any start of them is a fair sample."""
        scheduler, done = self._scheduler, itertools.count()
        by_photo = {name: list(self._cases_of(shared, name)) for name in names}
        every = [case for cases in by_photo.values() for case in cases]
        unfinished = {case for case in every if scheduler.list_missing(case.jobs)}

        def count_case() -> None:
            scheduler.progress(f"{self._model.name}: explaining", next(done), len(unfinished))

        if unfinished and not scheduler.dry_run:
            count_case()
        finished: list[str] = []
        step = _PHOTOS_AT_ONCE if budget.is_limited else max(1, len(names))
        for part in (names[start : start + step] for start in range(0, len(names), step)):
            cases = [case for name in sorted(part) for case in by_photo[name] if case in unfinished]
            if cases and budget.left <= 0:
                self.is_cut_short = True
                break
            if not scheduler.dry_run:
                self._compute(cases, count_case)
            finished += part
        self.explained += finished
        self._cases += [case for name in sorted(finished) for case in by_photo[name]]
        self._shared.cases[:] = [case for case in self._cases if not case.facts.repeat]

    def _cases_of(self, shared: ModelContext, name: str) -> Iterator[CaseJobs]:
        model, known = self._model.predictor, self._context.photos.descriptions[name]
        read = functools.partial(self._context.photos.read, name, model.preprocessing)
        targets: list[Target] = []
        try:
            label = model.task.label(self._setup.plan.items[name], model.classes)
            targets = self._model.targets(name)
        except PLUGIN_ERRORS as error:
            self._context.note_failure(f"The task failed on {name}: {reason(error)}")
        for target, repeat in itertools.product(targets, range(self._setup.settings.repeats)):
            facts = CaseFacts(name, known["pixels"], known["masks"], label, target, repeat)
            yield CaseJobs(shared, facts, read, self._scheduler)

    def _compute(self, cases: list[CaseJobs], count_case: Callable[[], None]) -> None:
        # One repeat after another, so that each finds the results that drew no random numbers.
        for repeat in range(self._setup.settings.repeats):
            own = [case for case in cases if case.facts.repeat == repeat]
            if own and self._workers:
                compute_on_workers(own, self._workers, self._setup, self._scheduler)
            for rows in self._model.predictor.batches(len(own)):
                compute_cases(own[rows], self._scheduler, count_case)
