"""The jobs of analyses, whose outputs are stored as data."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from torch import Tensor

from xaibench.contracts.analysis import Analysis
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.evidence import Evidence
from xaibench.contracts.plan import Entry, Split
from xaibench.contracts.records import Index, ResultRow, Section
from xaibench.engine.blocks import as_stored
from xaibench.engine.budget import Budget, OutOfTime
from xaibench.engine.calls import explain_case
from xaibench.engine.explaining import ModelContext
from xaibench.engine.jobs import Job, Outcome, Readable, Step
from xaibench.engine.photos import PhotoJobs, labelling
from xaibench.engine.scheduler import Scheduler, unknown
from xaibench.engine.setup import Setup
from xaibench.errors import PLUGIN_ERRORS
from xaibench.image import Photo
from xaibench.isolation import seeded
from xaibench.keys import seed_from
from xaibench.plot.figures import figure_style
from xaibench.spec.resolver import active_resolver

# A standalone analysis can't read these, so that its result is the same whenever it runs.
_LATER_RESULTS = ("maps", "scores", "sections")


class AnalysisJobs:
    """Runs a spec's analyses, and adds a section to the index for each, in the spec's order."""

    def __init__(
        self,
        index: Index,
        setup: Setup,
        photos: PhotoJobs,
        split: Split,
        models: dict[str, ModelContext],
        scheduler: Scheduler,
        budget: Budget,
        publish: Callable[[Index], None],
    ) -> None:
        self._index, self._setup, self._photos, self._split = index, setup, photos, split
        self._models, self._scheduler = models, scheduler
        self._budget, self._publish = budget, publish
        self._entries: list[Entry[Analysis]] = list(setup.plan.analyses.values())
        self._sections: dict[str, Section] = {}
        self.unfinished: list[str] = []
        """Those for which the budget left no time."""

    def run_standalone(self) -> None:
        """The cheapest first. One that won't fit the budget would only keep the maps from it."""
        standalone = [entry for entry in self._entries if entry.component.standalone]
        for entry in sorted(standalone, key=self._passes):
            if not self._budget.is_limited or self._fits(entry):
                self._run(entry)

    def run_remaining(self) -> None:
        """What sums the scores up comes first, as it ends without reading the clock."""
        remaining = [entry for entry in self._entries if entry.id not in self._sections]
        for entry in sorted(remaining, key=lambda entry: entry.component.standalone):
            self._run(entry)

    def undecided(self, rows: Callable[[], dict[str, list[ResultRow]]]) -> set[str]:
        """The explainers for which an analysis wants more photos, given one model's results."""
        index, wanted = cast(Index, self._index | rows() | {"sections": []}), set()
        for entry in self._entries:
            if type(entry.component).undecided is not Analysis.undecided:
                job = self._job(entry, self._ask, index)
                self._scheduler.run("Deciding on more photos", [job])
                if job.outcome and job.is_ok:
                    wanted.update(self._scheduler.load(job.outcome)["explainers"])
        return wanted

    def _passes(self, entry: Entry[Analysis]) -> float:
        with suppress(*PLUGIN_ERRORS):  # It only serves estimates.
            return entry.component.passes(self._setup.plan)
        return 0

    def _fits(self, entry: Entry[Analysis]) -> bool:
        if entry.id in self._setup.left_out or self._scheduler.find(self._analysing(entry)):
            return True
        return self._budget.left > 0 and self._passes(entry) * self._one_pass < self._budget.left

    @cached_property
    def _one_pass(self) -> float:
        return sum(one.model.seconds_per_pass() for one in self._models.values())

    def _job(self, entry: Entry[Analysis], compute: Callable[..., Any], index: Index) -> Job:
        step = Step(entry.id, compute, entry.component.fingerprint, passes=self._passes(entry))
        given = (compute.__name__, entry.id, self._setup.settings.seed)
        return Job(step, (entry, index), given, self._readable(index))

    def _earlier(self, entry: Entry[Analysis]) -> list[str]:
        return list(itertools.takewhile(entry.id.__ne__, self._setup.plan.analyses))

    def _analysing(self, entry: Entry[Analysis]) -> Job:
        earlier = [self._sections[name] for name in self._earlier(entry) if name in self._sections]
        index = self._index | {"sections": earlier}
        hidden = _LATER_RESULTS if entry.component.standalone else ()
        shown = {part: rows for part, rows in index.items() if part not in hidden}
        return self._job(entry, self._analyse, cast(Index, shown))

    def _outcome(self, entry: Entry[Analysis]) -> Outcome:
        if entry.id in self._setup.left_out:
            return Outcome("not-applicable", self._setup.left_out[entry.id])
        job, earlier = self._analysing(entry), self._earlier(entry)
        if self._budget.left > 0 or not entry.component.standalone:
            with suppress(OutOfTime), self._scheduler.within(self._budget):
                self._scheduler.run(f"Analysis: {entry.id}", [job])
        if not self._scheduler.find(job) and self._scheduler.dry_run:
            return Outcome("missing", unknown())
        lacks_earlier = any(
            name not in self._sections or name in self.unfinished for name in earlier
        )
        if job.outcome is None or (lacks_earlier and "results:sections" in job.outcome.reads):
            self.unfinished.append(entry.id)
            return Outcome("missing", "the budget left no time for it")
        return job.outcome

    def _run(self, entry: Entry[Analysis]) -> None:
        analysis, outcome = entry.component, self._outcome(entry)
        stored = self._scheduler.load(outcome) if outcome.status == "ok" else {}
        self._sections[entry.id] = Section(
            id=entry.id,
            title=analysis.title or entry.id,
            question=analysis.question,
            status=outcome.status,
            note=outcome.note,
            key=outcome.key,
            findings=stored.get("findings", []),
            gaps=stored.get("gaps", []),
            settings=_given_settings(entry),
        )
        in_order = (self._sections.get(one.id) for one in self._entries)
        self._index["sections"] = [section for section in in_order if section]
        if outcome.status == "failed":
            self._index["failures"].append(f"The analysis {entry.id} failed: {outcome.note}")
        self._publish(self._index)

    def _readable(self, index: Index) -> Readable:
        plan, models = self._setup.plan, self._models.items()

        def part_of_plan(name: str) -> object:
            if name == "items":
                return list(map(labelling, plan.items.values()))
            if name not in ("models", "explainers", "metrics", "analyses"):
                return getattr(plan, name)
            entries = getattr(plan, name).values()
            # Settings such as a model's `train` are in no key of its own, but can be read here.
            unkeyed = [
                [getattr(e.component, key) for key in e.component.not_in_key] for e in entries
            ]
            return [(e.id, e.key, e.aliases, e.explainers, e.heat_rule) for e in entries], unkeyed

        def results(part: str) -> object:
            if part == "images":  # `Evidence` leaves out which photos are explained
                return [row | {"explained": False} for row in index["images"]]
            return index[part]  # type: ignore[literal-required]

        return {
            **self._photos.readable(list(self._photos.facts)),
            "results": results,
            "groups": lambda _: self._split.groups,
            "split": lambda _: self._split,
            "models": lambda _: [(name, one.model_key) for name, one in models],
            "threshold": lambda _: [one.model.task.given_threshold for _, one in models],
            "background": lambda count: [one.background_pixels(int(count)) for _, one in models],
            "plan": part_of_plan,
            # `Evidence.explain` has none of these to give.
            **dict.fromkeys(["name", "label", "repeat"], lambda _: None),
        }

    def _evidence(self, analysis: Analysis, index: Index) -> Evidence:
        seed = seed_from(self._setup.settings.seed, analysis.name)
        models = {name: one.model for name, one in self._models.items()}
        parts = (self._setup.plan, self._photos.all, self._split, models, self._explain, seed)
        return Evidence(index, self._scheduler.store.load, *parts, self._score)  # type: ignore[arg-type]

    def _ask(self, subject: tuple[Entry[Analysis], Index]) -> dict[str, Any]:
        analysis = subject[0].component
        return {"explainers": sorted(analysis.undecided(self._evidence(analysis, subject[1])))}

    def _analyse(self, subject: tuple[Entry[Analysis], Index]) -> dict[str, Any]:
        entry, index = subject
        evidence = self._evidence(entry.component, index)
        # Names of a second entry of one analysis must not collide with the first's.
        prefix = "" if entry.id == entry.component.name else f"{entry.id}-"
        with seeded(evidence.seed), figure_style(), ExitStack() as using:
            for shared in self._models.values():
                using.enter_context(shared.model.working_on())
            return as_stored(entry.component.analyse(evidence), prefix)

    def _explain(self, model_id: str, explainer: Any, image: Tensor, index: int) -> Attribution:
        shared = self._models[model_id]
        target = shared.model.target_for(image, index)
        inputs = CaseInputs(
            "", Photo(image), None, target, shared.model, shared.seed, shared.background
        )
        entry = active_resolver().entry("explainer", explainer)
        made = explain_case(entry.component, inputs)
        return replace(made, heat_rule=entry.heat_rule or made.heat_rule)

    def _score(self, model_id: str, explainer: str, metric: Any, case: int, map_of: int) -> Score:
        cases = self._models[model_id].cases
        return cases[case].extra_score(explainer, metric, cases[map_of])


def _given_settings(entry: Entry[Analysis]) -> dict[str, Any]:
    """With `use` first, as people write it."""
    written, given = entry.written(), entry.component.model_fields_set
    own_id = {"id": entry.id} if entry.id != entry.component.name else {}
    return {"use": written["use"], **own_id} | {k: v for k, v in written.items() if k in given}
