"""What the tasks share that find any number of classes, each by a least probability."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torch import Tensor

import xaibench
from xaibench.contracts import Prediction, Question
from xaibench_tasks import labels


class Thresholded(xaibench.Task):
    """A class is found where its probability reaches the threshold, by default 0.5."""

    @property
    def least_probability(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    @property
    def least_logit(self) -> float:
        return math.log(self.least_probability / (1 - self.least_probability))

    def check(self, classes: Sequence[str]) -> None:
        if not 0 < self.least_probability < 1:
            message = f"A threshold is a probability between 0 and 1, not {self.threshold:g}."
            raise xaibench.InputError(message, ("threshold",))

    def classes_in(self, label: str) -> tuple[str, ...]:
        return labels.split(label)

    def questions(self, predictions: Sequence[Prediction]) -> Iterator[Question]:
        """For each class, whether it is on the photo."""
        classes = predictions[0].classes
        for index, name in enumerate(classes):
            if self.can_be_found(index, classes):
                margin, truth = partial(self.presence, index), partial(self.shows, index, classes)
                yield Question(index, (f"no {name}", name), margin, truth)

    def can_be_found(self, index: int, classes: Sequence[str]) -> bool:
        return True

    def presence(self, index: int, outputs: Tensor) -> Tensor:
        """Per photo: positive where a class is found anywhere."""
        return self.margin(outputs, index)

    def shows(
        self,
        index: int,
        classes: Sequence[str],
        item: xaibench.Item,
        photo: Callable[[], xaibench.Photo],
    ) -> bool | None:
        return None if item.label is None else index in self.true_classes(item, classes)

    def margin(self, logits: Tensor, index: int) -> Tensor:
        return logits[:, index] - self.least_logit
