"""Listing the jobs that the store lacks, and computing them."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from xaibench.contracts.photos import Progress
from xaibench.contracts.records import NO_MAP
from xaibench.contracts.speed import slices
from xaibench.engine.budget import Budget, OutOfTime
from xaibench.engine.jobs import Job, Outcome, Step
from xaibench.engine.journal import Journal
from xaibench.engine.packing import pack
from xaibench.engine.store import Store, StoredResult
from xaibench.errors import PLUGIN_ERRORS, NotApplicable, NotFinite, Undefined, reason
from xaibench.isolation import plain_torch
from xaibench.keys import digest, note_read, recording
from xaibench.sources.loading import place_in_users_code
from xaibench.spec.resolver import Resolver


def unknown() -> str:
    """Stands for an input that isn't there yet, and equals no other."""
    return uuid.uuid4().hex


class Scheduler:
    """Gives each job its outcome. With `dry_run`, it collects the missing ones instead."""

    def __init__(
        self,
        store: Store,
        resolver: Resolver,
        progress: Progress | None = None,
        journal: Journal | None = None,
        dry_run: bool = False,
    ) -> None:
        self.store, self.dry_run = store, dry_run
        self._resolver, self._progress, self._journal = resolver, progress, journal or Journal()
        self.missing: list[Job] = []
        self.computed: Counter[Step] = Counter()
        self.used: set[str] = set()
        """The keys of the results that this run has found or made."""
        self.model_keys: WeakKeyDictionary[object, str] = WeakKeyDictionary()
        """By predictor, so that `fingerprint.model_key` works each out once."""
        self._running: list[tuple[Job, set[str]]] = []
        """The innermost last, each with the keys of the results that it has asked for."""
        self._checking: list[Job] = []
        """Those whose stored reads are being compared. Two scores may have read each other."""
        self._budget = Budget()

    @contextmanager
    def within(self, budget: Budget) -> Iterator[None]:
        """A running job that reports its progress after the budget's end gets `OutOfTime`."""
        self._budget = budget
        try:
            yield
        finally:
            self._budget = Budget()

    def progress(self, step: str, done: int, total: int) -> None:
        """Show how far a step is, and end a running job whose time is up."""
        if self._running and self._budget.left <= 0:
            raise OutOfTime
        self._journal.note_progress(f"{step} {done}")
        if self._progress:
            self._progress(step, done, total)

    def run(self, label: str, jobs: Iterable[Job], batch: int = 1) -> None:
        """Compute those that are missing, and show the progress under `label`."""
        missing = self.list_missing(jobs)
        if self.dry_run or not missing:
            return
        for rows in slices(len(missing), batch):
            self.progress(label, rows.start, len(missing))
            self.compute(missing[rows])
        self.progress(label, len(missing), len(missing))

    def list_missing(self, jobs: Iterable[Job]) -> list[Job]:
        missing = [job for job in jobs if not self.find(job)]
        if self.dry_run:
            self.missing += missing
        return missing

    def find(self, job: Job) -> bool:
        """Whether the job has an outcome, now that the store has been asked."""
        if job.outcome or job in self._checking:
            return job.outcome is not None
        if job.map_job and not job.map_job.is_ok:
            if made := job.map_job.outcome:
                job.outcome = Outcome(made.status, NO_MAP + made.note)
            return made is not None
        self._checking.append(job)
        try:
            for key, reads in [] if self.store.is_empty else self.store.versions(job.key):
                if self._reads_are_unchanged(job, reads) and (stored := self.store.get(key)):
                    self._settle(job, stored)
                    break
        except OSError as error:  # a file that is part of the key has gone
            job.outcome = Outcome("failed", reason(error))
        finally:
            self._checking.pop()
        return job.outcome is not None

    def _reads_are_unchanged(self, job: Job, reads: dict[str, str]) -> bool:
        try:
            return all(self._digest_now(job, name) == then for name, then in reads.items())
        except PLUGIN_ERRORS:  # What it read is gone. Computing it again tells what that means.
            return False

    def compute(self, jobs: Sequence[Job]) -> None:
        """Jobs of one step. If they fail together, each is tried alone."""
        jobs = [job for job in jobs if not self.find(job)]
        self.computed.update(job.step for job in jobs)
        if len(jobs) > 1 and jobs[0].step.batched and not self._journal.suspects(jobs):
            self._attempt(jobs)
        for job in jobs:
            if job.outcome is None:
                self._attempt([job])

    def outcome(self, job: Job) -> Outcome:
        """Of a job that another one asks for while it runs."""
        if any(job is running for running, _ in self._running):
            return Outcome("failed", f"'{job.step.name}' asks for its own score")
        self.compute([job])
        assert job.outcome is not None
        if self._running and job.outcome.key:
            self._running[-1][1].add(job.outcome.key)
        return job.outcome

    def value(self, job: Job) -> Any:
        """The result of a job that is part of the running one, which inherits its reads."""
        outcome = self.outcome(job)
        note_read(*outcome.reads)
        return self.load(outcome)

    def load(self, outcome: Outcome) -> Any:
        """The whole result, or the error that stands in its place."""
        if outcome.status != "ok" or outcome.key is None:
            errors = {"undefined": Undefined, "not-applicable": NotApplicable}
            raise outcome.error or errors.get(outcome.status, RuntimeError)(outcome.note)
        return self.store.load(outcome.key)

    def _settle(self, job: Job, stored: StoredResult) -> None:
        job.outcome = Outcome.of(stored)
        self.used.add(stored.key)

    def _attempt(self, jobs: Sequence[Job]) -> None:
        """A batch that fails leaves its jobs without an outcome."""
        parts: set[str] = set()
        self._running.append((jobs[0], parts))
        try:
            with self._journal.running(jobs), plain_torch(), recording() as reads:
                values = _results_of(jobs)
            packed = [(job, *pack(value)) for job, value in zip(jobs, values, strict=True)]
            for job, text, arrays in packed:
                digests = {name: self._digest_now(job, name) for name in sorted(reads)}
                result = StoredResult(job.key, digests, text, arrays, list(parts))
                self._settle(job, self.store.put(result))
        except PLUGIN_ERRORS as error:
            if len(jobs) == 1:
                status = error.status if isinstance(error, NotFinite) else "failed"
                note = reason(error) + place_in_users_code(error)
                # Only a job that asked for this one needs the error, whose frames hold tensors.
                kept = error if len(self._running) > 1 else None
                jobs[0].outcome = Outcome(status, note, error=kept)
        finally:
            self._running.pop()

    def _digest_now(self, job: Job, read: str) -> str:
        """The digest that an input has now. A job may also read those of the jobs around it."""
        kind, _, argument = read.partition(":")
        if kind == "component":
            return str(self._resolver.digest_of(argument))
        for owner in (job, *(running for running, _ in reversed(self._running))):
            if kind in owner.readable:
                return digest(owner.readable[kind](argument))
        return unknown()


def _results_of(jobs: Sequence[Job]) -> Sequence[Any]:
    """That a single job has no value is a result too, and is stored like any other."""
    step, subjects = jobs[0].step, [job.subject for job in jobs]
    try:
        return list(step.compute(subjects)) if step.batched else [step.compute(*subjects)]
    except (Undefined, NotApplicable) as error:
        if len(jobs) > 1 or isinstance(error, NotFinite):
            raise
        return [{"status": error.status, "note": reason(error)}]
