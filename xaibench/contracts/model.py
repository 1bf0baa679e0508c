"""The contracts for models and their training."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import nn

from xaibench.contracts.component import Component
from xaibench.contracts.preprocessing import Preprocessing

if TYPE_CHECKING:
    from xaibench.forward.classifier import Classifier
    from xaibench.planning.photos import Photos


@dataclass(frozen=True)
class Network:
    """A torch module with what it takes and what its outputs mean."""

    module: nn.Module
    """Takes normalised images. It may return logits or probabilities, bare or wrapped."""
    preprocessing: Preprocessing
    classes: Sequence[str] | None = None
    """In output order. Without names, outputs are numbered."""
    head: str | None = None
    """The submodule that turns pooled features into outputs, if it isn't the last linear layer."""


@dataclass(frozen=True)
class Lesson:
    """All that a trainer may see. The evaluation set is not in it."""

    model: Classifier
    """The untrained model."""
    model_key: str
    """Its digest, for what a trainer stores through `photos.cached`."""
    photos: Photos
    labels: dict[str, int]
    """Class indices by image name."""
    training: list[str]
    validation: list[str]
    """Kept apart to choose the stopping point; empty if there are too few photos."""
    report: Callable[[str, int, int], None]
    """Shows progress: a step's name, the work done, the work in all."""


class Trainer(Component):
    """A way to fit a network. Torch's global generator is seeded while it runs."""

    def check(self, model: Classifier) -> None:
        """Raise `InputError` if this model can't be trained this way."""

    @abstractmethod
    def fit(self, lesson: Lesson) -> tuple[nn.Module, dict[str, Any]]:
        """A trained copy of `lesson.model.network.module`, and facts for the manifest."""

    def passes(self, photos: int) -> float:
        """About how many forward passes training on this many photos costs."""
        return photos


class Model(Component):
    """A way to build a network."""

    train: Trainer | None = None
    """How to train it on the dataset; by default it is used as it is."""

    @abstractmethod
    def build(self, classes: Sequence[str]) -> Network:
        """Make the network, given the dataset's sorted classes. The global generator is seeded."""
