"""From a spec to its components and models: all is validated and built before any long work."""

import copy
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from xaibench.contracts.analysis import Analysis, Requirement, Study
from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.model import Model
from xaibench.contracts.plan import Entry, Plan, as_list
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.contracts.task import Task
from xaibench.data.split import divide, shuffled
from xaibench.devices import choose_device
from xaibench.errors import (
    PLUGIN_ERRORS,
    InputError,
    NotApplicable,
    as_input_error,
    check_among,
    listing,
    nearest,
    reason,
)
from xaibench.isolation import plain_torch, seeded
from xaibench.keys import digest, recording, seed_from
from xaibench.model.copies import plain_attributes
from xaibench.model.predictor import BatchedPredictor, Runtime
from xaibench.model.probing import photos_to_try
from xaibench.names import existing, sorted_classes
from xaibench.sources import code_digest
from xaibench.spec.document import Document
from xaibench.spec.overrides import apply_override
from xaibench.spec.registry import Registry, kind_of
from xaibench.spec.resolver import Resolver
from xaibench.spec.schema import SECTIONS, Settings
from xaibench.spec.validation import Inside, validate

SpecSource = str | Path | dict[str, Any]

_REQUIRED, _LISTS = SECTIONS[:2], SECTIONS[1:]


@dataclass(frozen=True)
class Setup:
    """A spec that is ready to run: its plan, and what only the engine needs."""

    name: str
    document: Document
    settings: Settings
    resolver: Resolver
    device: torch.device
    asked_device: str | None
    plan: Plan
    requirements: list[Requirement] = field(default_factory=list)
    predictors: dict[str, BatchedPredictor] = field(default_factory=dict)
    """The models as they are built, before any training."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Analyses that don't apply, with the reason."""

    @property
    def trains(self) -> bool:
        return _trains(self.plan.models)

    def folder(self, out: str | Path | None) -> Path:
        return Path(out or Path("runs", self.name)).expanduser().absolute()

    def written(self) -> dict[str, Any]:
        """The spec with presets, sweeps, overrides and defaults spelled out. It runs as it is."""
        lists = {key: [e.written() for e in getattr(self.plan, key).values()] for key in _LISTS}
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
        lists = (*SECTIONS, "require")
        rest = {
            key: value for key, value in given.items() if key not in lists and value is not None
        }
        settings = validate(Settings, rest, base, other_keys=lists)
        for key in _REQUIRED:
            if not given.get(key):
                raise InputError(f"'{key}' is required.")
        resolver = Resolver(Registry(base, settings.plugins), base)
        with resolver.activated():
            plan = _plan(given, settings, resolver)
            setup = Setup(name, document, settings, resolver, chosen_device, device, plan)
            _complete(setup, given.get("require"))
    return setup


def study_document(study: type[Study]) -> Document:
    if isinstance(study.spec, dict):
        return Document(f"study {study.name}", copy.deepcopy(study.spec))
    return Document.parse(study.spec.read_bytes(), f"study {study.name}")


def _open(source: SpecSource) -> tuple[Document, str, Path]:
    if isinstance(source, dict):
        return Document("spec", copy.deepcopy(source)), "run", Path.cwd()
    path = Path(source).expanduser()
    if not path.is_file() and not path.suffix and len(path.parts) == 1:
        registry, kind = Registry(Path.cwd()), kind_of("study")
        if path.name not in registry.components[kind]:
            raise registry.unknown(kind, path.name)
        study: Any = registry.components[kind][path.name].cls
        return study_document(study), path.name, Path.cwd()
    base = existing(path).parent
    return Document.read(path), path.stem, base


def _plan(given: dict[str, Any], settings: Settings, resolver: Resolver) -> Plan:
    with Inside("dataset"):
        dataset = resolver.one("dataset", given["dataset"])
        items = _listed(dataset)
    sections: dict[str, Any] = {}
    for key in _LISTS:
        with Inside(key):
            sections[key] = resolver.section(kind_of(key), given.get(key))
    tasks = {name: _task(entry.component, resolver) for name, entry in sections["models"].items()}
    with Inside("dataset"):
        items = _labelled(items, tasks.values())
    if any(entry.component.control for entry in sections["explainers"].values()):
        controls = [name for task in tasks.values() for name in task.controls]
        for name, entry in resolver.section(kind_of("explainer"), controls).items():
            sections["explainers"].setdefault(name, entry)
    for metric in sections["metrics"].values():
        with Inside(*metric.where, "for"):
            scored = _explainers_for(metric, sections["explainers"])
        sections["metrics"][metric.id] = replace(metric, explainers=scored)
    trains = _trains(sections["models"])
    needing_labels = {
        "`train`": trains,
        "`target: label`": settings.target == "label",
        "`sample.only`": settings.sample.only,
    }
    for what, asked in needing_labels.items():
        if asked and all(item.label is None for item in items.values()):
            raise InputError(f"{what} needs labels, and the dataset has none.", ("dataset",))
    split = divide(items, settings, trains)
    plan = Plan(dataset, items, **sections, sample=settings.sample, split=split, tasks=tasks)
    # Where near-duplicates can still move photos between the parts, any photo may end up evaluated.
    is_settled = not trains or any(item.split for item in items.values())
    evaluated = split.evaluation if is_settled else items
    check_among(plan.sample.classes, plan.classes, "class of the dataset", "sample", "classes")
    check_among(plan.sample.images, evaluated, "photo of the evaluation set", "sample", "images")
    return plan


def _trains(models: dict[str, Entry[Model]]) -> bool:
    return any(entry.component.train for entry in models.values())


def _task(model: Model, resolver: Resolver) -> Task:
    task = model.task or resolver.one("task", None)
    if model.threshold is None:
        return task
    return task.model_copy(update={"given_threshold": model.threshold})


def _labelled(items: dict[str, Item], tasks: Iterable[Task]) -> dict[str, Item]:
    with as_input_error("The task can't read the labels"):
        first, *others = (list(task.labelled(list(items.values()))) for task in tasks)
    if any(other != first for other in others):
        raise InputError("The models' tasks read the labels differently. Give each its own spec.")
    return {item.name: item for item in first}


def _listed(dataset: Dataset) -> dict[str, Item]:
    try:
        items = list(dataset.items())
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        raise InputError(f"The photos can't be listed. {reason(error)}") from error
    if not items:
        raise InputError("The dataset has no photos.")
    if twice := [name for name, n in Counter(item.name for item in items).items() if n > 1]:
        raise InputError(f"The dataset lists these photos twice: {listing(twice)}.")
    return {item.name: item for item in sorted(items, key=lambda item: item.name)}


def _explainers_for(
    metric: Entry[Metric], explainers: dict[str, Entry[Explainer]]
) -> tuple[str, ...]:
    if not explainers:
        raise InputError("A metric needs something to score: add `explainers`.")
    if metric.explainers is None:
        return tuple(explainers)
    chosen = set()
    for name in metric.explainers:
        by_alias = {entry.id for entry in explainers.values() if name in entry.aliases}
        if name not in explainers and not by_alias:
            raise InputError(f"The spec has no explainer '{name}'. {nearest(name, explainers)}")
        chosen |= {name} if name in explainers else by_alias
    return tuple(name for name in explainers if name in chosen)


def _complete(setup: Setup, requirements: Any) -> None:
    plan = setup.plan
    for name, model in plan.models.items():
        with Inside(*model.where):
            built = setup.predictors[name] = _build(model.component, plan.tasks[name], setup)
        plan.model_classes[name], plan.model_sizes[name] = built.classes, built.preprocessing.size
        if setup.settings.target not in ("predicted", "label"):
            choices = [*built.classes, "predicted", "label"]
            if not built.task.has_probabilities:  # Its outputs go by their positions too.
                choices += map(str, range(len(built.classes)))
            check_among([setup.settings.target], choices, f"class of {name}", "target")
    for position, given in enumerate(as_list(requirements)):
        with Inside("require", position):
            setup.requirements.append(setup.resolver.one("requirement", given))
            setup.requirements[-1].check(plan)
    for analysis in plan.analyses.values():
        with Inside(*analysis.where):
            try:
                _check_tasks(analysis.component, setup)
                analysis.component.check(plan)
            except NotApplicable as error:
                setup.left_out[analysis.id] = reason(error)


def _check_tasks(analysis: Analysis, setup: Setup) -> None:
    for name, model in setup.predictors.items():
        if analysis.tasks and model.task.name not in analysis.tasks:
            raise NotApplicable(
                f"it is for {listing(analysis.tasks)}, and {name} does {model.task.name}"
            )


def _build(model: Model, task: Task, setup: Setup) -> BatchedPredictor:
    hook = setup.resolver.registry.hook
    with as_input_error("The task can't read the labels"):
        classes = task.classes(setup.plan.items.values())
    with plain_torch(), seeded(seed_from(setup.settings.seed, "build")), recording() as reads:
        network = model.built(classes)
    resolved = [name.partition(":")[2] for name in sorted(reads) if name.startswith("component:")]
    with as_input_error("The model can't be built"):
        origin = digest(
            (model.fingerprint(), task.fingerprint(), [*map(setup.resolver.digest_of, resolved)]),
            (plain_attributes(network.module), setup.settings.precision),
            [code_digest(one.function) for one in hook.xaibench_fast_path.get_hookimpls()],
        )
        runtime = Runtime(
            task, setup.device, setup.settings.precision, hook.xaibench_fast_path, origin
        )
        photos = None if model.train else _some_photos(setup.plan, network.preprocessing)
        predictor = BatchedPredictor(network, runtime, photos)
    predictor.fast_path.expect(math.inf)
    if twice := [name for name, count in Counter(predictor.classes).items() if count > 1]:
        raise InputError(f"The model lists a class twice: {listing(twice)}.", ("classes",))
    with as_input_error("The task doesn't suit the model"):
        labels = {item.label for item in setup.plan.items.values() if item.label is not None}
        named = sorted_classes({name for label in labels for name in task.classes_in(label)})
        task.check_labels(named, predictor.classes)
        task.check(predictor.classes)
    if model.train:
        with Inside("train"), plain_torch(), predictor.working_on():
            labelled = next(item for item in setup.plan.items.values() if item.label is not None)
            task.training_target(labelled, predictor.classes)
            model.train.check(predictor)
    return predictor


def _some_photos(plan: Plan, preprocessing: Preprocessing) -> torch.Tensor | None:
    """A few on which to check how the network is read. Bad ones are named later."""
    images = []
    for name in shuffled(plan.items, "reading")[: photos_to_try(preprocessing.size)]:
        with suppress(*PLUGIN_ERRORS):
            image = preprocessing.fit(plan.dataset.read(plan.items[name])).image
            images.append(image.float().expand(3, -1, -1))
    return torch.stack(images) if images else None
