"""A ResNet for photos larger than those it was published for."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from torch import nn

import xaibench
from xaibench.contracts import Size
from xaibench.image import Interpolation

_USUAL_CELLS = 7


class PooledResnet(xaibench.Model):
    """A ResNet at a large size, with an added average pooling that lets the usual head follow.

    At 896×896 the last feature map has 28×28 cells. Windows of 4×4 bring it to the usual 7×7.
    Unless the backbone is trained, its batch norm is folded into the convolutions, to save memory.
    """

    name = "pooled-resnet"
    arch: str = "resnet50.tv_in1k"
    """One of timm's ResNets."""
    size: Size = (896, 896)
    """Height and width."""
    interpolation: Interpolation = "bilinear"
    """How the whole photo is stretched to that size."""
    pretrained: bool = True
    """Whether to download the published weights; `weights` replaces them."""
    weights: Path | None = None
    """Your own checkpoint of this network."""
    weights_key: str | None = None
    """Which set of weights, where the checkpoint holds several, such as model_ema."""
    classes: list[str] | None = None
    """In output order; by default the checkpoint's, else the dataset's."""

    def downloads(self) -> list[str]:
        return [f"timm/{self.arch}"] if self.pretrained and not self.weights else []

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        from timm.models import ResNet

        entry = {"use": "timm", "resize": "stretch", **dict(self)}
        network = xaibench.resolve("model", entry).build(classes)
        module = network.module
        if not isinstance(module, ResNet):
            message = f"'{self.arch}' is no ResNet. For other networks, `use: timm` takes a `size`."
            raise xaibench.InputError(message, ("arch",))
        if self.train is None or self.train.name == "head":
            _fold_batch_norm(module)
        module.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(_USUAL_CELLS), module.global_pool)
        return network


def _fold_batch_norm(resnet: nn.Module) -> None:
    """The same function, but a backward pass keeps 0.7 GB less at 896×896.

    In timm's ResNets, each batch norm is declared right after the convolution that feeds it.
    """
    for parent in list(resnet.eval().modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                parent.add_module(first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                parent.add_module(second, nn.Identity())
