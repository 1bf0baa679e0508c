"""From a spec to a plan: everything validated and built, before any long work."""

import copy
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from xaibench.case import call_explainer, plain_torch, seeded
from xaibench.contracts.analysis import Analysis, Study
from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.model import Model
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import PLUGIN_ERRORS, InputError, NotApplicable, listing, nearest, reason
from xaibench.forward.classifier import Classifier
from xaibench.forward.devices import choose_device
from xaibench.forward.probing import photos_to_try
from xaibench.keys import digest, recording_reads, seed_from
from xaibench.names import existing, sorted_classes
from xaibench.planning.split import Split, choose_sample, divide, shuffled
from xaibench.spec.document import Document
from xaibench.spec.overrides import apply_override
from xaibench.spec.registry import Registry, kind_of
from xaibench.spec.resolver import Entry, Resolver
from xaibench.spec.schema import SECTIONS, Settings
from xaibench.spec.validation import Inside, validate
from xaibench.usercode import code_digest

SpecSource = str | Path | dict[str, Any]


@dataclass(frozen=True)
class ReadyModel:
    classifier: Classifier
    key: str
    """Covers the weights, the preprocessing and the code."""
    training: dict[str, Any] | None = None


@dataclass
class Plan:
    """A validated spec. Components are by id."""

    name: str
    document: Document
    settings: Settings
    resolver: Resolver
    device: torch.device
    asked_device: str | None
    dataset: Dataset
    items: dict[str, Item]
    models: dict[str, Entry[Model]]
    explainers: dict[str, Entry[Explainer]]
    metrics: dict[str, Entry[Metric]]
    analyses: dict[str, Entry[Analysis]]
    built: dict[str, ReadyModel] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Analyses that don't apply, with the reason."""

    @property
    def classes(self) -> list[str]:
        """The dataset's, sorted; empty if it is unlabelled."""
        return sorted_classes({item.label for item in self.items.values() if item.label})

    @property
    def trains(self) -> bool:
        return any(entry.component.train for entry in self.models.values())

    def scored(self, metric: str, explainer: str | None = None) -> list[tuple[str, str]]:
        """The (explainer id, metric id) pairs in the run, by their components' names."""
        return [
            (explainer_id, entry.id)
            for entry in self.metrics.values()
            for explainer_id in entry.explainers or ()
            if entry.component.name == metric
            and explainer in (None, self.explainers[explainer_id].component.name)
        ]

    def outline(self) -> tuple[Split, list[str]]:
        """The split and the sample, as far as they can be told without reading a photo."""
        split = divide(self.items, self.settings, self.trains)
        labels = {name: self.items[name].label for name in split.evaluation}
        sample = self.settings.sample.model_copy(update={"only": None})
        return split, choose_sample(labels, set(), sample, self.settings.seed)

    def written(self) -> dict[str, Any]:
        """The spec with presets, sweeps, overrides and defaults spelled out. It runs as it is."""
        lists = {key: [e.written() for e in getattr(self, key).values()] for key in SECTIONS[1:]}
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        return {"dataset": self.dataset.entry(), **lists, **settings}


def make_plan(source: SpecSource, overrides: Iterable[str] = (), device: str | None = None) -> Plan:
    chosen_device = choose_device(device)
    document, name, base = _open(source)
    if not isinstance(document.content, dict):
        raise InputError(f"{document.name}: a spec needs at least the keys dataset and models.")
    for assignment in overrides:
        apply_override(document, assignment)
    with document.locating_errors(), plain_torch():
        given = document.content
        rest = {k: v for k, v in given.items() if k not in SECTIONS and v is not None}
        settings = validate(Settings, rest, base, other_keys=SECTIONS)
        for key in SECTIONS[:2]:
            if not given.get(key):
                raise InputError(f"'{key}' is required.")
        resolver = Resolver(Registry(base, settings.plugins), base)
        with resolver.activated():
            with Inside("dataset"):
                dataset = resolver.one("dataset", given["dataset"])
                items = _listed(dataset)
            sections: dict[str, Any] = {}
            for key in SECTIONS[1:]:
                with Inside(key):
                    sections[key] = resolver.section(kind_of(key), given.get(key))
            plan = Plan(
                name,
                document,
                settings,
                resolver,
                chosen_device,
                device,
                dataset,
                items,
                **sections,
            )
            _complete(plan)
    return plan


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


def _complete(plan: Plan) -> None:
    for metric in plan.metrics.values():
        with Inside(*metric.where, "for"):
            plan.metrics[metric.id] = replace(metric, explainers=_explainers_for(metric, plan))
    _check_choices(plan)
    for model in plan.models.values():
        with Inside(*model.where):
            plan.built[model.id] = _build(model.component, plan)
    for analysis in plan.analyses.values():
        with Inside(*analysis.where):
            try:
                analysis.component.check(plan)
            except NotApplicable as error:
                plan.left_out[analysis.id] = reason(error)


def _explainers_for(metric: Entry[Metric], plan: Plan) -> tuple[str, ...]:
    if not plan.explainers:
        raise InputError("A metric needs something to score: add `explainers`.")
    if metric.explainers is None:
        return tuple(plan.explainers)
    chosen = set()
    for name in metric.explainers:
        by_alias = {entry.id for entry in plan.explainers.values() if name in entry.aliases}
        if name not in plan.explainers and not by_alias:
            raise InputError(
                f"The spec has no explainer '{name}'. {nearest(name, plan.explainers)}"
            )
        chosen |= {name} if name in plan.explainers else by_alias
    return tuple(name for name in plan.explainers if name in chosen)


def _check_choices(plan: Plan) -> None:
    settings, classes = plan.settings, plan.classes
    needing_labels = {
        "`train`": plan.trains,
        "`target: label`": settings.target == "label",
        "`sample.only`": settings.sample.only,
        "A limit on accuracy": any(limit.accuracy is not None for limit in settings.require),
    }
    for what, asked in needing_labels.items():
        if asked and not classes:
            raise InputError(f"{what} needs labels, and the dataset has none.", ("dataset",))
    split = plan.outline()[0]
    # Where twins can still move photos between the parts, any photo may end up evaluated.
    settled = not plan.trains or any(item.split for item in plan.items.values())
    evaluated = split.evaluation if settled else plan.items
    _among(settings.sample.classes, classes, "class of the dataset", "sample", "classes")
    _among(settings.sample.images, evaluated, "photo of the evaluation set", "sample", "images")
    for index, limit in enumerate(settings.require):
        _among([limit.model], plan.models, "model of this spec", "require", index, "model")
        _among([limit.metric], plan.metrics, "metric of this spec", "require", index, "metric")
        scored = plan.metrics[limit.metric].explainers or () if limit.metric else ()
        _among([limit.explainer], scored, "scored explainer", "require", index, "explainer")
        if limit.findings:
            kinds = {kind for entry in plan.analyses.values() for kind in entry.component.findings}
            _among([limit.findings], kinds, "finding of its analyses", "require", index, "findings")


def _among(names: Iterable[str | None], valid: Iterable[str], what: str, *where: str | int) -> None:
    known = set(valid)
    for name in names:
        if name is not None and name not in known:
            raise InputError(f"'{name}' is no {what}. {nearest(name, known)}".strip(), where)


def _some_photos(plan: Plan, preprocessing: Preprocessing) -> torch.Tensor | None:
    """A few on which to check how the network is read. The survey names any that are bad."""
    images = []
    for name in shuffled(plan.items, "reading")[: photos_to_try(preprocessing.size)]:
        with suppress(*PLUGIN_ERRORS):
            image = preprocessing.fit(plan.dataset.read(plan.items[name])).image
            images.append(image.float().expand(3, -1, -1))
    return torch.stack(images) if images else None


def _build(model: Model, plan: Plan) -> ReadyModel:
    with seeded(seed_from(plan.settings.seed, "build")), recording_reads() as reads:
        network = model.built(plan.classes)
    try:
        photos = None if model.train else _some_photos(plan, network.preprocessing)
        classifier = Classifier(network, plan.device, True, plan.settings.precision, photos)
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        raise InputError(f"The model can't be built. {reason(error)}") from error
    if twice := [name for name, count in Counter(classifier.classes).items() if count > 1]:
        raise InputError(f"The model lists a class twice: {listing(twice)}.", ("classes",))
    if unknown := [name for name in plan.classes if name not in classifier.classes]:
        # A near name helps only where the other classes match.
        hint = nearest(unknown[0], classifier.classes) * (
            len(classifier.classes) < 2 * len(plan.classes)
        )
        raise InputError(
            f"The dataset's classes ({listing(plan.classes)}) are not all among the model's "
            f"({listing(classifier.classes)}): it lacks {listing(unknown)}. "
            f"{hint if hint.endswith('?') else 'Set `classes`, or train it with `train: head`.'}",
            ("classes",),
        )
    if model.train:
        with Inside("train"):
            model.train.check(classifier)
    key = digest(
        code_digest(call_explainer),
        model.model_copy(update={"train": None}).fingerprint(),
        {name: plan.resolver.current(name) for name in reads},
        classifier.network.module.state_dict(),
        classifier.preprocessing,
        classifier.classes,
        classifier.precision,
        classifier.reading,
    )
    return ReadyModel(classifier, key)
