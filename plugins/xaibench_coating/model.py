"""A ResNet for photos larger than those it was published for."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

import xaibench

_USUAL_CELLS = 7


class PooledResnet(xaibench.Model):
    """A ResNet at a large size, with an added average pooling that lets the usual head follow.

    At 896×896 the last feature map has 28×28 cells. Windows of 4×4 bring it to the usual 7×7.
    """

    name = "pooled-resnet"
    arch: str = "resnet50.tv_in1k"
    """One of timm's ResNets."""
    size: xaibench.Size = (896, 896)
    """Height and width."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    weights: Path | None = None
    """Your own checkpoint of this network."""
    classes: list[str] | None = None
    """In output order; by default the dataset's, sorted."""

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from timm.models import ResNet

        network = xaibench.resolve("model", {"use": "timm", **dict(self)}).build(classes)
        module = network.module
        if not isinstance(module, ResNet):
            message = f"'{self.arch}' is no ResNet. For other networks, `use: timm` takes a `size`."
            raise xaibench.InputError(message, ("arch",))
        module.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(_USUAL_CELLS), module.global_pool)
        return network
