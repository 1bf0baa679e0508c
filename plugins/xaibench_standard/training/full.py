"""Training every layer."""

import copy
import functools
import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench_standard.training.descent import Descent

_CACHE_BYTES = 500_000_000
_WARM_UP = 0.1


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

    def fit(self, lesson: xaibench.Lesson) -> tuple[nn.Module, dict[str, Any]]:
        model = lesson.model
        height, width = model.preprocessing.size
        module = copy.deepcopy(model.module)

        @functools.lru_cache(maxsize=_CACHE_BYTES // (3 * height * width))
        def pixels(name: str) -> Tensor:
            return (lesson.photos.read(name, model.preprocessing).image * 255).round().byte()

        def augmented(name: str) -> Tensor:
            flipping = self.flips and module.training
            return pixels(name).flip([axis for axis in (1, 2) if flipping and torch.rand(()) < 0.5])

        layout = _faster_layout(module, pixels(lesson.training[0])[None] / 255)

        def inputs(names: list[str]) -> Tensor:
            images = torch.stack([augmented(name) for name in names]).to(model.device) / 255
            return images.contiguous(memory_format=layout)

        return module.network, self.descend(module, inputs, lesson)


def _faster_layout(module: nn.Module, image: Tensor) -> torch.memory_format:
    """Channels-last, unless the network calls `view` on its feature maps."""
    try:
        with torch.no_grad():
            module(image.repeat(2, 1, 1, 1).contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        return torch.contiguous_format
    return torch.channels_last
