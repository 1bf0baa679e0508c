"""The contracts for models and their training."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import pandas as pd
from torch import nn

from xaibench.contracts.component import Component
from xaibench.contracts.network import Network
from xaibench.contracts.photos import Photos, Progress
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.task import Task
from xaibench.errors import as_input_error


@dataclass(frozen=True)
class TrainingData:
    """All that a trainer may see. The evaluation set is not in it."""

    model: Predictor
    """The untrained model."""
    photos: Photos
    """With their masks."""
    labels: dict[str, Any]
    """By image name, as the task's `training_target` gives them: for a classifier, indices."""
    training: list[str]
    validation: list[str]
    """Kept apart to choose the stopping point; empty if there are too few photos."""
    progress: Progress
    """Call it as `progress(step, done, total)`."""


class Trainer(Component):
    """A way to fit a network. Torch's global generator is seeded while it runs."""

    def check(self, model: Predictor) -> None:
        """Raise `InputError` if this model can't be trained this way."""

    @abstractmethod
    def fit(self, data: TrainingData) -> tuple[nn.Module, dict[str, Any]]:
        """A trained copy of `data.model.network.module`, and facts for the manifest."""

    def passes(self, photos: int) -> float:
        """About how many forward passes training on this many photos costs."""
        return photos


class Model(Component):
    """A way to build a network."""

    not_in_key: ClassVar[tuple[str, ...]] = ("train", "task", "threshold")
    train: Trainer | None = None
    """How to train it on the dataset; by default it is used as it is."""
    task: Task | None = None
    """The kind of model; by default a classifier."""
    threshold: float | None = None
    """Where it decides. For two classes, the second's least probability; by default 0.5."""
    output: int | str | None = None
    """The position or key of the scores, where the network returns several things."""
    returns: Literal["logits", "probabilities"] | None = None
    """What the network returns. Needed only where that can't be told, which an error then says."""

    @abstractmethod
    def build(self, classes: Sequence[str]) -> Network:
        """Make the network, given the dataset's sorted classes. The global generator is seeded."""

    def built(self, classes: Sequence[str]) -> Network:
        """The network from `build`, with the settings that all models take."""
        with as_input_error("The model can't be built"):
            network = self.build(classes)
        output = network.output if self.output is None else self.output
        return replace(network, output=output, returns=self.returns or network.returns)

    def verify(self, predictions: pd.DataFrame, classes: Sequence[str]) -> Iterable[str]:
        """Raise `InputError` if the predictions show a wrong setting. Gives what was confirmed.

        The columns are image, label, group, predicted and confidence.
        """
        return ()
