"""The jobs of explainers and metrics: a map per photo and target, and its scores."""

import itertools
import json
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.plan import Entry
from xaibench.contracts.records import ResultRow
from xaibench.contracts.task import Target
from xaibench.engine.calls import MapToScore, call_explainer, call_metric
from xaibench.engine.jobs import Job, Outcome, Step
from xaibench.engine.scheduler import Scheduler, unknown
from xaibench.image import Photo
from xaibench.keys import note_read
from xaibench.model.predictor import BatchedPredictor
from xaibench.spec.registry import kind_of
from xaibench.spec.resolver import Resolver

Place = tuple[str, str]
"""A job within its case: its explainer's id, and its metric's or, for a map, an empty one."""


@dataclass(frozen=True)
class CaseFacts:
    """A photo and a target, as far as keys need to know them."""

    name: str
    pixels: str
    masks: str
    label: int | None
    target: Target
    repeat: int = 0


@dataclass
class ModelContext:
    """What all cases under one model share."""

    model_id: str
    model: BatchedPredictor
    model_key: str
    explainers: dict[str, Entry[Explainer]]
    metrics: dict[str, Entry[Metric]]
    seed: int
    resolver: Resolver
    background: Callable[[int], Tensor] = torch.empty
    background_pixels: Callable[[int], object] = str
    """The digests of those photos."""
    steps: dict[tuple[str, str], Step] = field(default_factory=dict)
    cases: list["CaseJobs"] = field(default_factory=list)
    """Those of the first repeat, which analyses may have scored again."""

    def step(self, entry: Entry[Any]) -> Step:
        if (entry.id, entry.key) not in self.steps:
            compute = _make_maps if isinstance(entry.component, Explainer) else _make_scores
            step = Step(entry.id, compute, lambda: entry.key, self.model_id, batched=True)
            self.steps[entry.id, entry.key] = step
        return self.steps[entry.id, entry.key]

    def metric(self, wanted: Any) -> Entry[Metric]:
        """What `case.score(wanted)` means: the spec's entry of that id, or its one of that name."""
        if isinstance(wanted, str):
            named = [entry for entry in self.metrics.values() if entry.component.name == wanted]
            if wanted in self.metrics or len(named) == 1:
                return self.metrics.get(wanted) or named[0]
        (entry,) = self.resolver.entries(kind_of("metric"), wanted)
        return entry


@dataclass(frozen=True, slots=True)
class Request:
    """The subject of a job: a map of a case, or with `metric` a score of that map."""

    case: "CaseJobs"
    explainer: Entry[Explainer]
    metric: Entry[Metric] | None = None

    @property
    def place(self) -> Place:
        return self.explainer.id, self.metric.id if self.metric else ""

    @property
    def takes_batches(self) -> bool:
        # With a detail, each target needs a model of its own.
        component = (self.metric or self.explainer).component
        return component.takes_batches() and self.case.facts.target.detail is None


class CaseJobs:
    """The maps and scores of one photo and target."""

    def __init__(
        self,
        shared: ModelContext,
        facts: CaseFacts,
        read: Callable[[], Photo],
        scheduler: Scheduler,
    ) -> None:
        self.shared, self.facts, self._read, self._scheduler = shared, facts, read, scheduler
        self._readable = {
            "name": lambda _: facts.name,
            "label": lambda _: facts.label,
            "masks": lambda _: facts.masks,
            "repeat": lambda _: facts.repeat,
            "threshold": lambda _: shared.model.task.given_threshold,
            "background": lambda count: shared.background_pixels(int(count)),
        }
        self._maps: dict[str, Job] = {}
        self._own_inputs: object = None
        """For a score's key where the map is another case's, whose key doesn't name them."""
        self._scores: dict[tuple[str, str, str], Job] = {}
        self._inputs: CaseInputs | None = None
        self._latest_map: tuple[Job, Attribution] | None = None
        self.jobs: list[Job] = []
        """Those that the spec asks for: each map, followed by its scores."""
        given = (shared.model_key, facts.pixels, facts.target, shared.seed)
        for name, explainer in shared.explainers.items():
            request = Request(self, explainer)
            self._maps[name] = Job(
                shared.step(explainer), request, given, self._readable, facts.name
            )
            metrics = (one for one in shared.metrics.values() if name in (one.explainers or ()))
            self.jobs += [self._maps[name], *(self._score_job(explainer, one) for one in metrics)]

    def _score_job(self, explainer: Entry[Explainer], metric: Entry[Metric]) -> Job:
        if (place := (explainer.id, metric.id, metric.key)) not in self._scores:

            def stored_score(wanted: str) -> object:
                job = self._score_job(explainer, self.shared.metric(json.loads(wanted)))
                self._scheduler.find(job)
                return job.outcome.key if job.outcome and job.outcome.key else unknown()

            machine = metric.component.timing and self.shared.model.hardware
            self._scores[place] = Job(
                self.shared.step(metric),
                Request(self, explainer, metric),
                (explainer.heat_rule, machine, self._own_inputs),
                self._readable | {"score": stored_score},
                self.facts.name,
                map_job=self._maps[explainer.id],
            )
        return self._scores[place]

    def extra_score(self, explainer: str, metric: Any, map_of: "CaseJobs") -> Score:
        """A score that the spec needn't ask for, of this case's map or of another case's."""
        case = self
        if map_of is not self:
            case = CaseJobs(self.shared, self.facts, self._read, self._scheduler)
            case._maps, case._scores = map_of._maps, {}
            case._own_inputs = (self.facts.pixels, self.facts.target)
        job = case._score_job(self.shared.explainers[explainer], self.shared.metric(metric))
        outcome = self._scheduler.outcome(job)
        case.release()
        note_read(*outcome.reads)
        return Score(outcome.scalars.get("value", math.nan), None, outcome.note, outcome.status)

    @property
    def inputs(self) -> CaseInputs:
        if self._inputs is None:
            shared, facts = self.shared, self.facts
            self._inputs = CaseInputs(
                name=facts.name,
                photo=self._read(),
                label=facts.label,
                target=facts.target,
                model=shared.model,
                seed=shared.seed,
                background=shared.background,
                repeat=facts.repeat,
            )
            missing = (job for job in self._maps.values() if job.outcome is None)
            self._inputs.explainers.extend(job.subject.explainer.component for job in missing)
        return self._inputs

    def map_to_score(self, explainer: Entry[Explainer]) -> MapToScore:
        job, component = self._maps[explainer.id], explainer.component
        if self._latest_map is None or self._latest_map[0] is not job:
            assert job.outcome is not None
            declared = {"heat_rule": explainer.heat_rule, "kind": component.kind}
            fields, target = self._scheduler.load(job.outcome), self.facts.target.index
            made = Attribution.stored(fields, target=target, explainer=component, **declared)
            self._latest_map = job, made

        def other_score(wanted: Any) -> Score:
            note_read(f"score:{json.dumps(wanted, sort_keys=True)}")
            other = self._scheduler.outcome(self._score_job(explainer, self.shared.metric(wanted)))
            stored = self._scheduler.load(other)
            return Score(stored["value"], stored["details"], other.note)

        return MapToScore(self.inputs, self._latest_map[1], other_score)

    def stored_keys(self) -> Iterator[str]:
        """Also of the scores that metrics have asked for."""
        for job in (*self._maps.values(), *self._scores.values()):
            if job.outcome and job.outcome.key:
                yield job.outcome.key

    def release(self) -> None:
        """Free the photo, and the work that its components have shared."""
        self._inputs = self._latest_map = None

    def rows(self) -> Iterator[ResultRow]:
        for job in self.jobs:
            request, outcome = job.subject, job.outcome or Outcome("missing")
            row = ResultRow(
                model=self.shared.model_id,
                explainer=request.explainer.id,
                image=self.facts.name,
                target=self.facts.target.index,
                repeat=self.facts.repeat,
                status=outcome.status,
                note=outcome.note,
                key=outcome.key,
            )
            if request.metric:
                row["metric"] = request.metric.id
                row["value"] = outcome.scalars.get("value", math.nan)
            else:
                row["seconds"] = outcome.scalars.get("seconds", math.nan)
            yield row


def _make_maps(requests: Sequence[Request]) -> list[dict[str, Any]]:
    batch = [request.case.inputs for request in requests]
    kept = ("values", "centres", "details", "seconds", "note")
    return [
        {name: getattr(made, name) for name in kept} | {"size": batch[0].model.preprocessing.size}
        for made in call_explainer(requests[0].explainer.component, batch)
    ]


def _make_scores(requests: Sequence[Request]) -> list[dict[str, Any]]:
    metric, batch = requests[0].metric, [one.case.map_to_score(one.explainer) for one in requests]
    assert metric is not None
    scores = call_metric(metric.component, batch, metric.against)
    return [{"value": one.value, "details": one.details, "note": one.note} for one in scores]


def compute_cases(
    cases: Sequence[CaseJobs], scheduler: Scheduler, finished: Callable[[], None] = lambda: None
) -> None:
    """Compute the missing jobs, and call `finished` once for each case.

    Components that take batches get all cases at once. The others go case by case, so that they
    share each photo's work.
    """
    together = [job for case in cases for job in case.jobs if job.subject.takes_batches]
    _compute_by_step((job for job in together if not job.map_job), scheduler)
    for case in cases:
        for job in case.jobs:
            if not job.subject.takes_batches:
                scheduler.compute([job])
        case.release()
        finished()
    _compute_by_step((job for job in together if job.map_job), scheduler)
    for case in cases:
        case.release()


def _compute_by_step(jobs: Iterable[Job], scheduler: Scheduler) -> None:
    place = operator.attrgetter("subject.place")
    for _, batch in itertools.groupby(sorted(jobs, key=place), place):
        scheduler.compute(list(batch))
