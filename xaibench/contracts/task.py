"""The contract for tasks, which own what differs between kinds of model."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from PIL.Image import Image
from pydantic import Field
from torch import Tensor

from xaibench.contracts.component import Component
from xaibench.contracts.data import Item
from xaibench.contracts.network import Network
from xaibench.contracts.outputs import FirstPass, Reader, chosen_place
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import InputError, listing, nearest
from xaibench.image import Photo
from xaibench.keys import note_read
from xaibench.names import sorted_classes

Scale = Literal["logit", "log-odds", "probability", "margin"]
"""How a target's score is given. A margin is positive where the model decides for the target."""


@dataclass(frozen=True)
class Decision:
    """What a model says about one photo."""

    predicted: str
    """As it stands in predictions.csv."""
    confidence: float = math.nan
    classes: tuple[int, ...] = ()
    """Those that are explained by default, each by a map of its own."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(map(int, self.classes)))


@dataclass(frozen=True)
class Target:
    """What one map explains."""

    index: int
    """A class, or a column of the outputs."""
    detail: Any = None
    """What `Task.focus` needs besides, such as a region or a box: numbers and tensors."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", int(self.index))

    def index_given(self, outputs: Tensor) -> int:
        """`index`. A target that waits for the prediction takes it from the photo's outputs."""
        return self.index


@dataclass(frozen=True)
class Measure:
    """One figure of a model's quality, with its 95% interval if it has one."""

    name: str
    value: float
    low: float = math.nan
    high: float = math.nan
    label: str | None = None
    """The class that it is about, if any."""


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one photo, beside all that is known to be true of the photo."""

    item: Item
    group: str
    """Photos of one group count as one draw in an interval."""
    classes: Sequence[str]
    preprocessing: Preprocessing
    outputs: Callable[[], Tensor]
    photo: Callable[[], Photo]
    """Reads it at its own size."""


@dataclass(frozen=True)
class Question:
    """A yes or no that a model decides for a whole photo, so that an audit can try to flip it."""

    index: int
    """The class or output that it is about."""
    answers: tuple[str, str]
    """The names of no and of yes."""
    margin: Callable[[Tensor], Tensor]
    """From N photos' outputs: positive for yes."""
    truth: Callable[[Item, Callable[[], Photo]], bool | None]
    """For a photo, given a way to read it; None where that isn't known or clear."""
    is_two_sided: bool = False
    """Whether no is an answer of its own, and not only the lack of something."""


class Task(Component):
    """A kind of model: its labels, decisions, targets and measures of quality.

    A network's outputs become N×classes logits, and a target's score comes from those. The
    defaults suit a network that gives one independent logit per class.
    """

    not_in_key = ("given_threshold",)
    has_probabilities: ClassVar[bool] = True
    """If not, as in a regression, the logit also stands in for the probability."""
    is_spatial: ClassVar[bool] = False
    """Whether its outputs say where things are, and so move with the photo."""
    controls: ClassVar[tuple[str, ...]] = ()
    """Explainers that join a spec's controls."""
    measures: ClassVar[dict[str, Literal["higher", "lower", "neither"]]] = {}
    """What `quality` can give, and which way is better. A spec may set limits on these."""
    terms: ClassVar[dict[str, str]] = {}
    """What the names of its measures mean, for the report."""
    error_name: ClassVar[str] = "error"
    """What reports call the value of `error`."""
    given_threshold: float | None = Field(None, alias="threshold")
    """Where the model decides. A model's own `threshold` sets it."""

    @property
    def threshold(self) -> float | None:
        """Only results that read it are computed again when it changes."""
        note_read("threshold")
        return self.given_threshold

    def labelled(self, items: Sequence[Item]) -> Sequence[Item]:
        """A dataset's items, each with its label and stratum as this task reads them."""
        return items

    def classes_in(self, label: str) -> tuple[str, ...]:
        """The classes that a label, or a decision's `predicted`, names."""
        return (label,)

    def classes(self, items: Iterable[Item]) -> list[str]:
        """The classes that a dataset's labels name, in the order that a model has by default."""
        labels = {item.label for item in items if item.label is not None}
        return sorted_classes({name for label in labels for name in self.classes_in(label)})

    def true_classes(self, item: Item, classes: Sequence[str]) -> tuple[int, ...]:
        """The indices of a photo's classes."""
        names = () if item.label is None else self.classes_in(item.label)
        return tuple(classes.index(name) for name in names if name in classes)

    def label(self, item: Item, classes: Sequence[str]) -> int | None:
        """The index of a photo's class, if it has just one."""
        indices = self.true_classes(item, classes)
        return indices[0] if len(indices) == 1 else None

    def training_target(self, item: Item, classes: Sequence[str]) -> Any:
        """What the outputs should be for a labelled photo: a number, or a list of numbers."""
        raise InputError(f"A model for {self.name} can't be trained here. Give its `weights`.")

    def loss(self, outputs: Tensor, targets: Tensor, balance: Tensor | None = None) -> Tensor:
        """The mean over a batch. `balance` holds all targets, if classes are to weigh equally."""
        raise NotImplementedError

    def reader(self, network: Network, first_pass: FirstPass) -> Reader:
        """How to take the outputs from what the network returns. May raise `InputError`."""
        output = 0 if network.output is None else network.output
        return Reader(chosen_place(first_pass.outputs, output))

    def recognises(self, first_pass: FirstPass, items: Sequence[Item]) -> bool:
        """For `xaibench init`: whether these outputs and labels speak for this task."""
        return False

    def check(self, classes: Sequence[str]) -> None:
        """Raise `InputError` if the settings don't suit a model with these classes."""

    def check_labels(self, labels: Sequence[str], classes: Sequence[str]) -> None:
        """Raise `InputError` if a model with these classes can't be judged by the dataset's."""
        if unknown := [name for name in labels if name not in classes]:
            hint = nearest(unknown[0], classes)
            # A near name helps only where the other classes match.
            if not hint.endswith("?") or len(classes) >= 2 * len(labels):
                hint = "Set `classes`, or train it with `train: head`."
            raise InputError(
                f"The dataset's classes ({listing(labels)}) are not all among the model's "
                f"({listing(classes)}): it lacks {listing(unknown)}. {hint}",
                ("classes",),
            )

    def condensed(self, outputs: Tensor) -> Tensor:
        """What is stored of one photo's outputs. All methods that take those must take this too."""
        return outputs

    @abstractmethod
    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        """The model's decision, from one photo's outputs."""

    def is_correct(self, decision: Decision, item: Item) -> bool | None:
        """Whether a decision is right, or None if that has no answer. Accuracy counts these."""
        return None if item.label is None else decision.predicted == item.label

    def scaled_to(self, predictions: Sequence[Prediction]) -> Self:
        """The task on which to call `error` and `has_changed`, if those need the usual spread."""
        return self

    def error(self, prediction: Prediction) -> float | None:
        """How wrong a prediction is, where `is_correct` has no answer: 0 to about 1."""
        return None

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        """Whether the outputs for two versions of a photo are different decisions.

        If the photo `has_moved`, as by a shift, things are rightly found in other places.
        """
        return self.decide(before, classes).predicted != self.decide(after, classes).predicted

    def questions(self, predictions: Sequence[Prediction]) -> Iterable[Question]:
        """What the shortcut audit tests, one by one, where a photo hasn't just one class."""
        return ()

    def targets(self, outputs: Tensor, classes: Sequence[int]) -> list[Target]:
        """What is explained on one photo, for these classes."""
        return [Target(index) for index in classes]

    def focus(self, outputs: Tensor, target: Target) -> Tensor:
        """N×classes logits, from N photos' outputs. Used only for a target with a `detail`."""
        return outputs

    def log_odds(self, logits: Tensor, index: int) -> Tensor:
        """One class's log-odds, per row of logits."""
        return logits[:, index]

    def margin(self, logits: Tensor, index: int) -> Tensor:
        """How far each row is from the decision for one class, and positive where it is made."""
        return logits[:, index]

    def score(self, logits: Tensor, index: int, scale: Scale) -> Tensor:
        """One class's score per row of N×classes logits."""
        if scale == "logit":
            return logits[:, index]
        if scale == "margin":
            return self.margin(logits, index)
        odds = self.log_odds(logits, index)
        return odds.sigmoid() if scale == "probability" and self.has_probabilities else odds

    def quality(self, predictions: Sequence[Prediction]) -> Iterable[Measure]:
        """Figures besides accuracy, from the evaluated photos."""
        return ()

    def draw(self, picture: Image, outputs: Tensor, classes: Sequence[str]) -> Image:
        """A small picture of a photo, with what the model found in it."""
        return picture
