"""The top level of a spec. Entries stay raw here; the resolver makes components of them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from xaibench.contracts.component import Parameters
from xaibench.forward.devices import Precision

SECTIONS = ("dataset", "models", "explainers", "metrics", "analyses")


def as_list(value: Any) -> list[Any]:
    """One value may stand for a list of one, and none for an empty list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


Names = Annotated[
    list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str | float])
]


class Sample(Parameters):
    """Which evaluation photos are explained."""

    per_class: NonNegativeInt | None = None
    total: PositiveInt | None = None
    classes: Names = []
    skip_classes: Names = []
    """Classes to leave out, such as the good parts, in any letter case. They needn't exist."""
    images: Names = []
    only: Literal["wrong", "correct"] | None = None
    """Photos that any model gets wrong, or that all models get right."""

    def takes_class(self, label: str | None) -> bool:
        """Whether photos of this class may be explained."""
        skipped = {name.casefold() for name in self.skip_classes}
        if isinstance(label, str) and label.casefold() in skipped:
            return False
        return not self.classes or label in self.classes


class Splitting(Parameters):
    """How photos are held out when the dataset has no split of its own."""

    holdout: float = Field(0.2, gt=0, lt=1)
    keep_groups: bool = True
    """Whether copies, look-alikes and the dataset's groups stay on one side."""


class Limit(Parameters):
    """One requirement: a bound on accuracy, on a metric's mean, or on the number of findings."""

    accuracy: float | None = Field(None, ge=0, le=1)
    """The least accuracy."""
    metric: str | None = None
    findings: str | None = None
    """A kind of finding, whose confirmed and suspected ones are counted."""
    min: float | None = None
    max: float | None = None
    model: str | None = None
    explainer: str | None = None
    skip_classes: Names = []
    """Classes that the limit is not about. Any other class that wasn't measured misses it."""
    max_unmeasured: float = Field(0.02, ge=0, le=1)
    """The share of the photos that may be skipped, or give no prediction or no score."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if [self.accuracy, self.metric, self.findings].count(None) != 2:
            raise ValueError("a limit takes exactly one of accuracy, metric and findings")
        if self.metric and self.min is None and self.max is None:
            raise ValueError("a limit on a metric needs min or max")
        if self.accuracy is not None and (self.min, self.max) != (None, None):
            raise ValueError("accuracy is itself the least value, and takes no min or max")
        if self.explainer and not self.metric:
            raise ValueError("only a limit on a metric takes an explainer")
        return self


class Settings(Parameters):
    """Everything in a spec but its components."""

    title: str = ""
    sample: Sample = Sample()
    split: Splitting = Splitting()
    target: Literal["predicted", "label"] = "predicted"
    seed: int = 0
    precision: Precision = "float32"
    """16 bits are faster on some hardware, and change the results."""
    plugins: Annotated[list[Path], BeforeValidator(as_list)] = []
    require: Annotated[list[Limit], BeforeValidator(as_list)] = []
