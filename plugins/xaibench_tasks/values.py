"""What the tasks share whose outputs are plain numbers."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Prediction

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

    def has_changed(self, before: Tensor, after: Tensor, classes: Sequence[str]) -> bool:
        return bool(((after - before).abs() > _NOTABLE_CHANGE * torch.tensor(self._spread)).any())


def as_text(values: Tensor) -> str:
    """With the digits that float32 holds."""
    return ";".join(repr(float(f"{value:.7g}")) for value in values.tolist())
