"""An analysis as a job: the evidence that it gets, and the inputs that its result can depend on."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from xaibench.contracts.analysis import Analysis
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.evidence import Evidence
from xaibench.contracts.plan import Entry, Plan
from xaibench.contracts.records import Index
from xaibench.engine.blocks import as_stored
from xaibench.engine.calls import explain_case
from xaibench.engine.context import RunContext
from xaibench.engine.explaining import ModelContext
from xaibench.engine.jobs import Job, Readable, Step
from xaibench.engine.photos import labelling
from xaibench.image import Photo
from xaibench.isolation import seeded
from xaibench.keys import seed_from
from xaibench.plot.figures import figure_style
from xaibench.spec.resolver import active_resolver
from xaibench.spec.schema import LISTS


class AnalysisJobs:
    """Makes the jobs of analyses. Each gets the part of the index that it may read."""

    def __init__(self, context: RunContext, models: dict[str, ModelContext]) -> None:
        self._context, self._models = context, models
        self._seed = context.setup.settings.seed

    def analyse(self, entry: Entry[Analysis], index: Index, passes: float) -> Job:
        """Its result holds the analysis's blocks, findings and gaps."""
        step = Step(entry.id, self._outputs, entry.component.fingerprint, passes=passes)
        return Job(step, (entry, index), ("analyse", entry.id, self._seed), self._readable(index))

    def undecided(self, entry: Entry[Analysis], index: Index) -> Job:
        """Its result holds the explainers for which the analysis wants more photos."""
        step = Step(entry.id, self._open_explainers, entry.component.fingerprint)
        return Job(step, (entry, index), ("undecided", entry.id, self._seed), self._readable(index))

    def _outputs(self, subject: tuple[Entry[Analysis], Index]) -> dict[str, Any]:
        entry, index = subject
        evidence = self._evidence(entry.component, index)
        # Names of a second entry of one analysis must not collide with the first's.
        prefix = "" if entry.id == entry.component.name else f"{entry.id}-"
        with seeded(evidence.seed), figure_style(), ExitStack() as using:
            for shared in self._models.values():
                using.enter_context(shared.model.working_on())
            return as_stored(entry.component.analyse(evidence), prefix)

    def _open_explainers(self, subject: tuple[Entry[Analysis], Index]) -> dict[str, Any]:
        entry, index = subject
        evidence = self._evidence(entry.component, index)
        return {"explainers": sorted(entry.component.undecided(evidence))}

    def _evidence(self, analysis: Analysis, index: Index) -> Evidence:
        return Evidence(
            index=index,
            load=self._context.scheduler.store.load,
            plan=self._context.setup.plan,
            photos=self._context.photos.all,
            split=self._context.split,
            models={name: shared.model for name, shared in self._models.items()},
            explain=self._explain,
            seed=seed_from(self._seed, analysis.name),
            score=self._score,
        )

    def _explain(self, model_id: str, explainer: Any, image: Tensor, index: int) -> Attribution:
        shared = self._models[model_id]
        inputs = CaseInputs(
            name="",
            photo=Photo(image),
            label=None,
            target=shared.model.target_for(image, index),
            model=shared.model,
            seed=shared.seed,
            background=shared.background,
        )
        entry = active_resolver().entry("explainer", explainer)
        made = explain_case(entry.component, inputs)
        return replace(made, heat_rule=entry.heat_rule or made.heat_rule)

    def _score(self, model_id: str, explainer: str, metric: Any, case: int, map_of: int) -> Score:
        cases = self._models[model_id].cases
        return cases[case].extra_score(explainer, metric, cases[map_of])

    def _readable(self, index: Index) -> Readable:
        """The present value of all that `Evidence` records a read of."""
        photos, split, models = self._context.photos, self._context.split, self._models.values()
        return {
            **photos.readable(list(photos.facts)),
            "results": partial(_part_of_index, index),
            "plan": partial(_part_of_plan, self._context.setup.plan),
            "groups": lambda _: split.groups,
            "split": lambda _: split,
            "models": lambda _: [(one.model_id, one.model_key) for one in models],
            "threshold": lambda _: [one.model.task.given_threshold for one in models],
            "background": lambda count: [one.background_pixels(int(count)) for one in models],
            # An explainer may read these of a case from `Evidence.explain`, which has none.
            **dict.fromkeys(["name", "label", "repeat"], lambda _: None),
        }


def _part_of_index(index: Index, part: str) -> object:
    if part == "images":  # `Evidence` leaves out which photos are explained
        return [row | {"explained": False} for row in index["images"]]
    return index[part]  # type: ignore[literal-required]


def _part_of_plan(plan: Plan, part: str) -> object:
    if part == "items":
        return list(map(labelling, plan.items.values()))
    if part in LISTS:
        return list(map(_whole_entry, getattr(plan, part).values()))
    return getattr(plan, part)


def _whole_entry(entry: Entry[Any]) -> object:
    # Settings such as a model's `train` are in no key of its own, but an analysis can read them.
    unkeyed = [getattr(entry.component, field) for field in entry.component.not_in_key]
    return entry.id, entry.key, entry.aliases, entry.explainers, entry.heat_rule, unkeyed
