"""Training every layer."""

import copy
import functools
import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.contracts import TrainingData, class_gradient
from xaibench.image import as_bytes
from xaibench_standard.training.descent import Descent

_CACHE_BYTES = 500_000_000
_WARM_UP = 0.1  # of all steps
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2


class Full(Descent):
    """Train every layer, with a warm-up and a cosine schedule, and keep the best epoch."""

    name = "full"
    epochs: PositiveInt = 15
    """The most passes over the training photos."""
    patience: PositiveInt = 10
    """Stop after this many epochs without a lower validation loss."""
    batch: PositiveInt = 16
    """Photos per step."""
    flips: bool = False
    """Mirror training photos at random, left to right and top to bottom."""

    def passes(self, photos: int) -> float:
        return 4 * photos * self.epochs

    def rate_factor(self, progress: float) -> float:
        return min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)

    def fit(self, data: TrainingData) -> tuple[nn.Module, dict[str, Any]]:
        model = data.model
        height, width = model.preprocessing.size
        module = copy.deepcopy(model.module)

        @functools.lru_cache(maxsize=_CACHE_BYTES // (3 * height * width))
        def pixels(name: str) -> Tensor:
            return as_bytes(data.photos.read(name, model.preprocessing).image)

        def augmented(name: str) -> Tensor:
            flipping = self.flips and module.training
            return pixels(name).flip([axis for axis in (1, 2) if flipping and torch.rand(()) < 0.5])

        layout = torch.contiguous_format
        # Accelerators have wrong backward passes in channels-last, and on MPS one aborts.
        if model.device.type == "cpu":
            pair = torch.stack([pixels(data.training[place]) for place in (0, -1)]) / 255
            layout = _faster_layout(module, model.task, pair)

        def inputs(names: list[str]) -> Tensor:
            images = torch.stack([augmented(name) for name in names]).to(model.device) / 255
            return images.contiguous(memory_format=layout)

        return module.network, self.descend(module, inputs, data)


def _faster_layout(module: nn.Module, task: xaibench.Task, images: Tensor) -> torch.memory_format:
    """Channels-last, if the network runs in it and gives the same gradient."""

    def gradient(layout: torch.memory_format) -> Tensor:
        return class_gradient(module, task, images.contiguous(memory_format=layout), 0, "logit")

    try:
        found, expected = gradient(torch.channels_last), gradient(torch.contiguous_format)
    except (RuntimeError, xaibench.NotApplicable):  # as from `view` on a feature map
        return torch.contiguous_format
    agrees = (found - expected).norm() <= _GRADIENT_TOLERANCE * expected.norm()
    return torch.channels_last if agrees else torch.contiguous_format
