"""A validated spec, as analyses and requirements see it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from xaibench.contracts.attribution import HeatRule
from xaibench.contracts.component import Component, Parameters
from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.explanation import Explainer, Mask, Metric
from xaibench.contracts.model import Model
from xaibench.contracts.task import Task
from xaibench.errors import Where
from xaibench.keys import digest
from xaibench.names import sorted_classes

_Made = TypeVar("_Made", bound=Component, covariant=True)


def as_list(value: Any) -> list[Any]:
    """One value may stand for a list of one, and none for an empty list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


Names = Annotated[
    list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str | float])
]

AUTO_SIZES = (12, 24, 48, 96)
"""The sizes that a sample grows through under `auto`."""


class Sample(Parameters):
    """Which evaluation photos are explained."""

    auto: bool = False
    """Add photos until the analyses can decide, and drop the explainers that have lost."""
    per_class: NonNegativeInt | None = None
    total: PositiveInt | None = None
    classes: Names = []
    skip_classes: Names = []
    """Classes to leave out, such as the good parts, in any letter case. They needn't exist."""
    images: Names = []
    only: Literal["wrong", "correct"] | None = None
    """Photos that any model gets wrong, or that all models get right."""

    def takes_class(self, *classes: str | None) -> bool:
        """Whether photos of this class, or of these classes at once, may be explained."""
        skipped = {name.casefold() for name in self.skip_classes}
        if any(isinstance(name, str) and name.casefold() in skipped for name in classes):
            return False
        return not self.classes or any(name in self.classes for name in classes)


@dataclass(frozen=True)
class Entry(Generic[_Made]):
    """A component as a spec configures it."""

    id: str
    component: _Made
    aliases: frozenset[str] = frozenset()
    """The other names by which `for:` can pick it: its name, its presets, its id before a sweep."""
    explainers: tuple[str, ...] | None = None
    """For a metric, the ids of the explainers that it scores; by default all."""
    against: Mask | None = None
    where: Where = ()
    heat_rule: HeatRule | None = None
    """For an explainer: the spec's choice, or else its own. It is in no map's key."""

    @cached_property
    def key(self) -> str:
        return digest(self.component.fingerprint(), self.against and self.against.fingerprint())

    def written(self) -> dict[str, Any]:
        """As it would stand in a spec, with every default spelled out."""
        extras = {
            "for": self.explainers and list(self.explainers),
            "against": self.against and self.against.entry(),
            "heat_rule": self.heat_rule,
        }
        return {"id": self.id, **self.component.entry(), **{k: v for k, v in extras.items() if v}}


@dataclass(frozen=True)
class Split:
    """The names of the photos in each part of a run."""

    evaluation: list[str]
    training: list[str] = field(default_factory=list)
    validation: list[str] = field(default_factory=list)
    groups: dict[str, str] = field(default_factory=dict)
    """For each photo that isn't alone, the name of its group."""
    method: str = "nothing held out"

    def group_of(self, name: str) -> str:
        """A photo that is alone is its own group."""
        return self.groups.get(name, name)

    def roles(self) -> dict[str, str]:
        """For each photo, whether it is for training, validation or evaluation."""
        parts = ("training", "validation", "evaluation")
        return {name: part for part in parts for name in getattr(self, part)}


@dataclass(frozen=True)
class Plan:
    """A spec's components, by id, and its photos as listed."""

    dataset: Dataset
    items: dict[str, Item]
    models: dict[str, Entry[Model]]
    explainers: dict[str, Entry[Explainer]]
    metrics: dict[str, Entry[Metric]]
    analyses: dict[str, Entry[Any]]
    sample: Sample
    split: Split
    """As far as it can be told without reading a photo."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """By model."""
    model_classes: dict[str, list[str]] = field(default_factory=dict)
    model_sizes: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        """The classes that the dataset's labels name, sorted; empty if it has none."""
        labels = {item.label for item in self.items.values()}
        return sorted_classes({name for label in labels for name in self.classes_in(label)})

    def classes_in(self, label: str | None) -> tuple[str, ...]:
        """The classes that a photo's label names, as the first model's task reads it."""
        if not isinstance(label, str):
            return ()
        return next((task.classes_in(label) for task in self.tasks.values()), (label,))

    def scored(self, metric: str, explainer: str | None = None) -> list[tuple[str, str]]:
        """The (explainer id, metric id) pairs in the run, by their components' names."""
        return [
            (explainer_id, entry.id)
            for entry in self.metrics.values()
            for explainer_id in entry.explainers or ()
            if entry.component.name == metric
            and explainer in (None, self.explainers[explainer_id].component.name)
        ]
