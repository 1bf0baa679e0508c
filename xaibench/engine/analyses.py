"""In which order a spec's analyses run, and which of them a budget leaves time for."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

from xaibench.contracts.analysis import Analysis
from xaibench.contracts.plan import Entry, Plan
from xaibench.contracts.records import Index, ResultRow, Section
from xaibench.engine.analysis_jobs import AnalysisJobs
from xaibench.engine.budget import Budget, OutOfTime
from xaibench.engine.context import RunContext
from xaibench.engine.explaining import ModelContext
from xaibench.engine.jobs import Job, Outcome
from xaibench.engine.scheduler import unknown
from xaibench.errors import PLUGIN_ERRORS

# A standalone analysis can't read these, so that its result is the same whenever it runs.
_LATER_RESULTS = ("maps", "scores", "sections")


class Analyses:
    """Runs a spec's analyses, and adds a section to the index for each, in the spec's order."""

    def __init__(
        self,
        context: RunContext,
        models: dict[str, ModelContext],
        budget: Budget,
        publish: Callable[[Index], None],
    ) -> None:
        self._context, self._scheduler, self._models = context, context.scheduler, models
        self._budget, self._publish = budget, publish
        self._jobs, plan = AnalysisJobs(context, models), context.setup.plan
        self._entries: dict[str, Entry[Analysis]] = plan.analyses
        self._passes = {name: _declared_passes(one, plan) for name, one in self._entries.items()}
        self._sections: dict[str, Section] = {}
        self.unfinished: list[str] = []
        """Those for which the budget left no time."""

    def run_standalone(self) -> None:
        """Those that need no maps, the cheapest first.

        One that won't fit the budget waits, as it would only take the maps' time.
        """
        standalone = [entry for entry in self._entries.values() if entry.component.standalone]
        for entry in sorted(standalone, key=lambda entry: self._passes[entry.id]):
            if self._fits(entry, job := self._job(entry)):
                self._run(entry, job)

    def run_remaining(self) -> None:
        """Those that sum the scores up come first, as they are quick and ignore the budget."""
        remaining = [entry for name, entry in self._entries.items() if name not in self._sections]
        for entry in sorted(remaining, key=lambda entry: entry.component.standalone):
            self._run(entry, self._job(entry))

    def undecided(self, rows: dict[str, list[ResultRow]]) -> set[str]:
        """The explainers for which an analysis wants more photos, given one model's results."""
        index, wanted = cast(Index, self._context.index | rows | {"sections": []}), set()
        for entry in self._entries.values():
            if type(entry.component).undecided is not Analysis.undecided:
                job = self._jobs.undecided(entry, index)
                self._scheduler.run("Deciding on more photos", [job])
                if job.outcome and job.is_ok:
                    wanted.update(self._scheduler.load(job.outcome)["explainers"])
        return wanted

    def _job(self, entry: Entry[Analysis]) -> Job:
        earlier = [self._sections[name] for name in self._before(entry) if name in self._sections]
        index = self._context.index | {"sections": earlier}
        hidden = _LATER_RESULTS if entry.component.standalone else ()
        shown = {part: rows for part, rows in index.items() if part not in hidden}
        return self._jobs.analyse(entry, cast(Index, shown), self._passes[entry.id])

    def _before(self, entry: Entry[Analysis]) -> list[str]:
        return list(itertools.takewhile(lambda name: name != entry.id, self._entries))

    def _fits(self, entry: Entry[Analysis], job: Job) -> bool:
        if not self._budget.is_limited or entry.id in self._context.setup.left_out:
            return True
        if self._scheduler.find(job):
            return True
        left = self._budget.left
        return left > 0 and job.step.passes * self._seconds_per_pass < left

    @cached_property
    def _seconds_per_pass(self) -> float:
        return sum(shared.model.seconds_per_pass() for shared in self._models.values())

    def _run(self, entry: Entry[Analysis], job: Job) -> None:
        outcome = self._outcome(entry, job)
        stored = self._scheduler.load(outcome) if outcome.status == "ok" else {}
        self._sections[entry.id] = Section(
            id=entry.id,
            title=entry.component.title or entry.id,
            question=entry.component.question,
            status=outcome.status,
            note=outcome.note,
            key=outcome.key,
            findings=stored.get("findings", []),
            gaps=stored.get("gaps", []),
            settings=_given_settings(entry),
        )
        done = [self._sections[name] for name in self._entries if name in self._sections]
        self._context.index["sections"] = done
        if outcome.status == "failed":
            self._context.note_failure(f"The analysis {entry.id} failed: {outcome.note}")
        self._publish(self._context.index)

    def _outcome(self, entry: Entry[Analysis], job: Job) -> Outcome:
        if (cause := self._context.setup.left_out.get(entry.id)) is not None:
            return Outcome("not-applicable", cause)
        if self._budget.left > 0 or not entry.component.standalone:
            with suppress(OutOfTime), self._scheduler.within(self._budget):
                self._scheduler.run(f"Analysis: {entry.id}", [job])
        if not self._scheduler.find(job) and self._scheduler.dry_run:
            return Outcome("missing", unknown())
        finished = self._sections.keys() - self.unfinished
        lacks_earlier = not finished.issuperset(self._before(entry))
        if job.outcome is None or (lacks_earlier and "results:sections" in job.outcome.reads):
            self.unfinished.append(entry.id)
            return Outcome("missing", "the budget left no time for it")
        return job.outcome


def _declared_passes(entry: Entry[Analysis], plan: Plan) -> float:
    with suppress(*PLUGIN_ERRORS):  # They only serve estimates.
        return entry.component.passes(plan)
    return 0


def _given_settings(entry: Entry[Analysis]) -> dict[str, Any]:
    """Its entry without the defaults, and with `use` first, as people write it."""
    written, given = entry.written(), entry.component.model_fields_set
    own_id = {"id": entry.id} if entry.id != entry.component.name else {}
    return {"use": written["use"], **own_id} | {k: v for k, v in written.items() if k in given}
