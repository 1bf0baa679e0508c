"""From a spec to its components and models: all is validated and built before any long work."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from xaibench.contracts.analysis import Analysis, Requirement, Study
from xaibench.contracts.plan import Plan, as_list
from xaibench.contracts.report_writer import ReportWriter
from xaibench.devices import choose_device
from xaibench.engine.building import build_predictor
from xaibench.engine.planning import any_trains, make_plan
from xaibench.errors import (
    InputError,
    NotApplicable,
    as_input_error,
    check_among,
    listing,
    reason,
)
from xaibench.isolation import plain_torch
from xaibench.model.predictor import BatchedPredictor
from xaibench.names import existing
from xaibench.spec.document import Document
from xaibench.spec.overrides import apply_override
from xaibench.spec.registry import Registry, kind_of
from xaibench.spec.resolver import Resolver
from xaibench.spec.schema import LISTS, REQUIRED, SECTIONS, Settings
from xaibench.spec.validation import Inside, validate

SpecSource = str | Path | dict[str, Any]


@dataclass(frozen=True)
class Setup:
    """A spec that is ready to run: its plan, and what only the engine needs."""

    name: str
    document: Document
    settings: Settings
    resolver: Resolver
    device: torch.device
    asked_device: str | None
    """As the user named it, or None. Workers choose their own by it."""
    plan: Plan
    requirements: list[Requirement] = field(default_factory=list)
    predictors: dict[str, BatchedPredictor] = field(default_factory=dict)
    """The models as they are built, before any training."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Analyses that don't apply, with the reason."""

    @property
    def trains(self) -> bool:
        return any_trains(self.plan.models)

    @property
    def hook(self) -> Any:
        """The hooks of the plugins in use."""
        return self.resolver.registry.hook

    @cached_property
    def report_writer(self) -> ReportWriter | None:
        with as_input_error("The report's writer can't be loaded"):
            writer: ReportWriter | None = self.hook.xaibench_report_writer()
        return writer

    def folder(self, out: str | Path | None) -> Path:
        return Path(out or Path("runs", self.name)).expanduser().absolute()

    def written(self) -> dict[str, Any]:
        """The spec with presets, sweeps, overrides and defaults spelled out. It runs as it is."""
        lists = {key: [e.written() for e in getattr(self.plan, key).values()] for key in LISTS}
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        limits = [{k: v for k, v in r.entry().items() if v is not None} for r in self.requirements]
        return {"dataset": self.plan.dataset.entry(), **lists, **settings, "require": limits}


def set_up(source: SpecSource, overrides: Iterable[str] = (), device: str | None = None) -> Setup:
    chosen_device = choose_device(device)
    document, name, base = _open(source)
    if not isinstance(given := document.content, dict):
        raise InputError(f"{document.name}: a spec needs at least the keys dataset and models.")
    for assignment in overrides:
        apply_override(document, assignment)
    with document.locating_errors(), plain_torch():
        sections = (*SECTIONS, "require")
        rest = {k: value for k, value in given.items() if k not in sections and value is not None}
        settings = validate(Settings, rest, base, other_keys=sections)
        for key in REQUIRED:
            if not given.get(key):
                raise InputError(f"'{key}' is required.")
        resolver = Resolver(Registry(base, settings.plugins), base)
        with resolver.activated():
            plan = make_plan(given, settings, resolver)
            setup = Setup(name, document, settings, resolver, chosen_device, device, plan)
            _build_models(setup)
            _add_requirements(setup, given.get("require"))
            _check_analyses(setup)
    return setup


def _study_document(study: type[Study]) -> Document:
    if isinstance(study.spec, dict):
        return Document(f"study {study.name}", copy.deepcopy(study.spec))
    return Document.parse(study.spec.read_bytes(), f"study {study.name}")


def _open(source: SpecSource) -> tuple[Document, str, Path]:
    """The spec, the run's name, and the folder that paths are relative to."""
    if isinstance(source, dict):
        return Document("spec", copy.deepcopy(source)), "run", Path.cwd()
    path = Path(source).expanduser()
    if not path.is_file() and not path.suffix and len(path.parts) == 1:
        registry, kind = Registry(Path.cwd()), kind_of("study")
        if path.name not in registry.components[kind]:
            raise registry.unknown(kind, path.name)
        study: Any = registry.components[kind][path.name].cls
        return _study_document(study), path.name, Path.cwd()
    base = existing(path).parent
    return Document.read(path), path.stem, base


def _build_models(setup: Setup) -> None:
    plan = setup.plan
    for explainer in plan.explainers.values():
        with Inside(*explainer.where):
            explainer.component.check_models(list(plan.models))
    for name, entry in plan.models.items():
        with Inside(*entry.where):
            model = build_predictor(name, plan, setup.settings, setup.resolver, setup.device)
        setup.predictors[name] = model
        plan.model_classes[name], plan.model_sizes[name] = model.classes, model.preprocessing.size
        targets = [*model.classes, "predicted", "label"]
        if not model.task.has_probabilities:  # Its outputs go by their positions too.
            targets += map(str, range(len(model.classes)))
        check_among([setup.settings.target], targets, f"class of {name}", "target")


def _add_requirements(setup: Setup, given: Any) -> None:
    for position, entry in enumerate(as_list(given)):
        with Inside("require", position):
            requirement = setup.resolver.one("requirement", entry)
            requirement.check(setup.plan)
        setup.requirements.append(requirement)


def _check_analyses(setup: Setup) -> None:
    for name, entry in setup.plan.analyses.items():
        with Inside(*entry.where):
            try:
                _check_tasks(entry.component, setup.plan)
                entry.component.check(setup.plan)
            except NotApplicable as error:
                setup.left_out[name] = reason(error)


def _check_tasks(analysis: Analysis, plan: Plan) -> None:
    for name, task in plan.tasks.items():
        if analysis.tasks and task.name not in analysis.tasks:
            raise NotApplicable(f"it is for {listing(analysis.tasks)}, and {name} does {task.name}")
