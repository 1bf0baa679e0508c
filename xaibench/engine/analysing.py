"""The jobs of analyses, whose outputs are stored as data."""

import json
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

from torch import Tensor

from xaibench.contracts.analysis import Analysis, Figure, File, Finding, Gap, Table, Text
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.evidence import Evidence
from xaibench.contracts.plan import Entry, Split
from xaibench.contracts.records import Index, Section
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
from xaibench.plot.figures import figure_files, figure_style
from xaibench.spec.resolver import active_resolver


class AnalysisJobs:
    """Runs a spec's analyses in their order, and adds a section to the index for each."""

    def __init__(
        self,
        index: Index,
        setup: Setup,
        photos: PhotoJobs,
        split: Split,
        models: dict[str, ModelContext],
        scheduler: Scheduler,
    ) -> None:
        self._index, self._setup, self._photos, self._split = index, setup, photos, split
        self._models, self._scheduler = models, scheduler

    def run(self) -> None:
        setup = self._setup
        for entry in setup.plan.analyses.values():
            analysis: Analysis = entry.component
            outcome = Outcome("not-applicable", setup.left_out.get(entry.id, ""))
            if entry.id not in setup.left_out:
                passes = 0.0
                with suppress(*PLUGIN_ERRORS):  # It only serves the estimate.
                    passes = analysis.passes(setup.plan)
                step = Step(entry.id, self._analyse, analysis.fingerprint, passes=passes)
                job = Job(step, entry, (entry.id, setup.settings.seed), self._readable())
                self._scheduler.run(f"Analysis: {entry.id}", [job])
                outcome = job.outcome or Outcome("missing", unknown())
            stored = self._scheduler.load(outcome) if outcome.status == "ok" else {}
            section = Section(
                id=entry.id,
                title=analysis.title or entry.id,
                question=analysis.question,
                status=outcome.status,
                note=outcome.note,
                key=outcome.key,
                findings=stored.get("findings", []),
                gaps=stored.get("gaps", []),
            )
            self._index["sections"].append(section)
            if outcome.status == "failed":
                self._index["failures"].append(f"The analysis {entry.id} failed: {outcome.note}")

    def _readable(self) -> Readable:
        plan, models, index = self._setup.plan, self._models.items(), self._index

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

    def _analyse(self, entry: Entry[Analysis]) -> dict[str, Any]:
        seed = seed_from(self._setup.settings.seed, entry.component.name)
        models = {name: one.model for name, one in self._models.items()}
        parts = (self._setup.plan, self._photos.all, self._split, models, self._explain, seed)
        evidence = Evidence(self._index, self._scheduler.store.load, *parts, self._score)  # type: ignore[arg-type]
        stored: dict[str, list[Any]] = {"blocks": [], "findings": [], "gaps": []}
        # Names of a second entry of one analysis must not collide with the first's.
        prefix = "" if entry.id == entry.component.name else f"{entry.id}-"
        with seeded(seed), figure_style(), ExitStack() as using:
            for model in models.values():
                using.enter_context(model.working_on())
            for output in entry.component.analyse(evidence):
                if isinstance(output, Finding):
                    stored["findings"].append(_finding(output))
                elif isinstance(output, Gap):
                    stored["gaps"].append(asdict(output) | {"classes": list(output.classes)})
                else:
                    stored["blocks"].append(_block(output, prefix))
        return stored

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


def _finding(finding: Finding) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(finding).items() if value is not None}
    fields = json.loads(json.dumps(fields, default=lambda number: number.tolist()))
    return {"class" if key == "label" else key: value for key, value in fields.items()}


def _block(output: object, prefix: str) -> dict[str, Any]:
    if isinstance(output, Text):
        return {"type": "text", **asdict(output)}
    if isinstance(output, File):
        path = PurePosixPath(output.name)
        if len(path.parts) < 2 or path.parts[0].casefold() in ("store", "/") or ".." in path.parts:
            raise ValueError(f"a file's name needs a folder of its own, and '{path}' has none")
        name = str(path.with_name(prefix + path.name))
        return {"type": "file", "name": name, "content": bytes(output.content), "in_report": False}
    if not isinstance(output, Table | Figure):
        kinds = "Text, Table, Figure, File, Finding or Gap"
        raise TypeError(f"an analysis yields {kinds}, not {type(output)}")
    block = {"name": prefix + output.name, "caption": output.caption, "in_report": output.in_report}
    if isinstance(output, Figure):
        return block | {
            "type": "figure",
            "files": figure_files(output.picture, output.photographic),
        }
    frame = output.frame.astype(object).where(output.frame.notna(), None)
    return block | {
        "type": "table",
        "columns": list(map(str, frame)),
        "rows": frame.values.tolist(),
    }
