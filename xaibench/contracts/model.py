"""The contracts for models and their training."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from torch import nn

from xaibench.contracts.component import Component
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import PLUGIN_ERRORS, InputError, reason

if TYPE_CHECKING:
    import pandas as pd

    from xaibench.forward.classifier import Classifier
    from xaibench.planning.photos import Photos

Ending = Literal["raw", "squashed", "unknown"]
"""What follows an output's last linear layer: nothing that bounds it, a softmax or sigmoid, or
something else."""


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
    output: str | int | None = None
    """The key or position of the class scores, where the module returns several things."""
    returns: Literal["logits", "probabilities"] | None = None
    """What they are, where that can't be told."""
    endings: dict[str | int | None, Ending] = field(default_factory=dict)
    """By output, for a module that computes outside torch, where its steps can't be watched."""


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
    output: int | str | None = None
    """The position or key of the class scores, where the network returns several things."""
    returns: Literal["logits", "probabilities"] | None = None
    """What the network returns. Needed only where that can't be told, which an error then says."""

    @abstractmethod
    def build(self, classes: Sequence[str]) -> Network:
        """Make the network, given the dataset's sorted classes. The global generator is seeded."""

    def built(self, classes: Sequence[str]) -> Network:
        """The network from `build`, with the settings that all models take."""
        try:
            network = self.build(classes)
        except InputError:
            raise
        except PLUGIN_ERRORS as error:
            raise InputError(f"The model can't be built. {reason(error)}") from error
        given = {"output": self.output, "returns": self.returns}
        return replace(network, **{key: value for key, value in given.items() if value is not None})  # type: ignore[arg-type]

    def verify(self, predictions: pd.DataFrame, classes: Sequence[str]) -> Iterable[str]:
        """Raise `InputError` if the predictions show a wrong setting. Gives what was confirmed.

        The columns are image, label, group, predicted and confidence.
        """
        return ()
