"""What the tasks share that find any number of classes, each by a least probability."""

import math
from collections.abc import Sequence

from torch import Tensor

import xaibench
from xaibench_tasks import labels


class Thresholded(xaibench.Task):
    """A class is found where its probability reaches the threshold, by default 0.5."""

    @property
    def least_probability(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    def check(self, classes: Sequence[str]) -> None:
        if not 0 < self.least_probability < 1:
            message = f"A threshold is a probability between 0 and 1, not {self.threshold:g}."
            raise xaibench.InputError(message, ("threshold",))

    def classes_in(self, label: str) -> tuple[str, ...]:
        return labels.split(label)

    def margin(self, logits: Tensor, index: int) -> Tensor:
        return logits[:, index] - math.log(self.least_probability / (1 - self.least_probability))
