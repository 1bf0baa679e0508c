"""What the tasks share whose outputs are plain numbers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Prediction, Question

_NOTABLE_CHANGE = 0.5
"""In standard deviations over the evaluated photos: Cohen's medium effect."""


class ValueTask(xaibench.Task):
    """A model whose outputs are numbers in a unit of their own, and no probabilities."""

    has_probabilities = False
    _spread: tuple[float, ...] = (0.0,)

    def usual_values(self, predictions: Sequence[Prediction]) -> Tensor:
        """Photos × outputs, whose spread says what a large difference is."""
        return torch.stack([one.outputs() for one in predictions]).double()

    def scaled_to(self, predictions: Sequence[Prediction]) -> Self:
        scaled = self.model_copy()
        scaled._spread = tuple(self.usual_values(predictions).std(0, correction=0).tolist())
        return scaled

    def questions(self, predictions: Sequence[Prediction]) -> Iterator[Question]:
        """For each output, whether it is high or low. Photos of the middle third are neither."""
        classes, thirds = predictions[0].classes, torch.tensor([1 / 3, 2 / 3]).double()
        said = {one.item.name: one.outputs().tolist() for one in predictions}
        ends = self.usual_values(predictions).double().quantile(thirds, dim=0).T.tolist()

        def margin(index: int, middle: float, outputs: Tensor) -> Tensor:
            return outputs[:, index] - middle

        def truth(index: int, item: xaibench.Item, _: Callable[[], xaibench.Photo]) -> bool | None:
            values, (low, high) = self.true_values(item) or said.get(item.name), ends[index]
            return None if not values or low < values[index] < high else values[index] > low

        for index, (name, (low, high)) in enumerate(zip(classes, ends, strict=True)):
            if low < high:
                functions = partial(margin, index, (low + high) / 2), partial(truth, index)
                yield Question(index, (f"low {name}", f"high {name}"), *functions, True)

    def true_values(self, item: xaibench.Item) -> list[float] | None:
        return None

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        return bool(((after - before).abs() > _NOTABLE_CHANGE * torch.tensor(self._spread)).any())


def as_text(values: Tensor) -> str:
    """With the digits that float32 holds."""
    return ";".join(repr(float(f"{value:.7g}")) for value in values.tolist())
