"""Wrapping any classifier as one function: RGB images in [0, 1] to N×classes logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.contracts.preprocessing import Preprocessing
from xaibench.forward.gradients import repair_batch_norm
from xaibench.forward.reading import Reading

_LUMA = (0.299, 0.587, 0.114)


class LogitModule(nn.Module):
    """The user's `network` between its normalisation and its logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.channels = preprocessing.channels
        self.reading = Reading()
        self.needs_pairs = False
        self.one_at_a_time = False
        self.layout = torch.preserve_format
        self.training = network.training
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """What `network` takes, on its device."""
        images = images.to(self.mean)
        if self.channels == "bgr":
            images = images.flip(1)
        elif self.channels == "grey":
            images = (images * images.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return (images.to(memory_format=self.layout) - self.mean).div_(self.std)

    def forward(self, images: Tensor) -> Tensor:
        if self.one_at_a_time and len(images) > 1 and not self.training:
            return torch.cat([self.forward(image) for image in images.split(1)])
        given = images.repeat(2, 1, 1, 1) if self.needs_pairs and len(images) == 1 else images
        logits = self.logits_of(lambda: self.network(self.normalise(given)), len(given))
        if len(given) == 1 and logits.requires_grad and logits.device.type == "cpu":
            repair_batch_norm(logits)
        return logits[: len(images)].to(images.device, self.mean.dtype)

    def logits_of(self, run_network: Callable[[], Any], count: int) -> Tensor:
        return self.reading(run_network, count)
