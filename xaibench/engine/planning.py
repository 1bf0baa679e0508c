"""From a spec's entries to its plan: the components by id, and the photos as listed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.model import Model
from xaibench.contracts.plan import Entry, Plan
from xaibench.contracts.task import Task
from xaibench.data.split import divide
from xaibench.errors import (
    InputError,
    as_input_error,
    check_among,
    listing,
    nearest,
)
from xaibench.spec.registry import kind_of
from xaibench.spec.resolver import Resolver
from xaibench.spec.schema import LISTS, Settings
from xaibench.spec.validation import Inside


def make_plan(given: dict[str, Any], settings: Settings, resolver: Resolver) -> Plan:
    """No photo is read and no model is built for it."""
    with Inside("dataset"):
        dataset = resolver.one("dataset", given["dataset"])
        items = _list_items(dataset)
    sections: dict[str, Any] = {}
    for key in LISTS:
        with Inside(key):
            sections[key] = resolver.section(kind_of(key), given.get(key))
    tasks = {name: _task(entry.component, resolver) for name, entry in sections["models"].items()}
    with Inside("dataset"):
        items = _read_labels(items, tasks.values())
    _add_controls(sections["explainers"], tasks.values(), resolver)
    for metric in sections["metrics"].values():
        with Inside(*metric.where, "for"):
            scored = _explainers_for(metric, sections["explainers"])
        sections["metrics"][metric.id] = replace(metric, explainers=scored)
    trains = any_trains(sections["models"])
    _check_has_labels(items, settings, trains)
    split = divide(items, settings, trains)
    plan = Plan(dataset, items, **sections, sample=settings.sample, split=split, tasks=tasks)
    _check_sample(plan, trains)
    return plan


def _add_controls(
    explainers: dict[str, Entry[Explainer]], tasks: Iterable[Task], resolver: Resolver
) -> None:
    """A spec that has any control also gets those that its tasks bring."""
    if any(entry.component.control for entry in explainers.values()):
        controls = [name for task in tasks for name in task.controls]
        for name, entry in resolver.section(kind_of("explainer"), controls).items():
            explainers.setdefault(name, entry)


def _check_has_labels(items: dict[str, Item], settings: Settings, trains: bool) -> None:
    needing_labels = {
        "`train`": trains,
        "`target: label`": settings.target == "label",
        "`sample.only`": settings.sample.only,
    }
    for what, asked in needing_labels.items():
        if asked and all(item.label is None for item in items.values()):
            raise InputError(f"{what} needs labels, and the dataset has none.", ("dataset",))


def _check_sample(plan: Plan, trains: bool) -> None:
    # Where near-duplicates can still move photos between the parts, any photo may end up evaluated.
    is_settled = not trains or any(item.split for item in plan.items.values())
    evaluated = plan.split.evaluation if is_settled else plan.items
    check_among(plan.sample.classes, plan.classes, "class of the dataset", "sample", "classes")
    check_among(plan.sample.images, evaluated, "photo of the evaluation set", "sample", "images")


def any_trains(models: dict[str, Entry[Model]]) -> bool:
    return any(entry.component.train for entry in models.values())


def _task(model: Model, resolver: Resolver) -> Task:
    task = model.task or resolver.one("task", None)
    if model.threshold is None:
        return task
    return task.model_copy(update={"given_threshold": model.threshold})


def _read_labels(items: dict[str, Item], tasks: Iterable[Task]) -> dict[str, Item]:
    with as_input_error("The task can't read the labels"):
        first, *others = (list(task.labelled(list(items.values()))) for task in tasks)
    if any(other != first for other in others):
        raise InputError("The models' tasks read the labels differently. Give each its own spec.")
    return {item.name: item for item in first}


def _list_items(dataset: Dataset) -> dict[str, Item]:
    with as_input_error("The photos can't be listed"):
        items = list(dataset.items())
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
