"""The paper's networks. It gives their kinds of layer; the widths are our choice."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.contracts import Size

# Whole photos, with no rounding after the resize: the study's results were measured so.
_GEOMETRY: dict[str, Any] = {"resize": "stretch", "interpolation": "float-bilinear"}


class DenseHead(xaibench.Model):
    """A model that ends in the study's dense layer with dropout."""

    hidden: PositiveInt
    dropout: float = Field(0.5, ge=0, lt=1)
    """The share of the dense layer's units that training drops."""

    def dense_layers(self, features: int, classes: Sequence[str]) -> nn.Sequential:
        if self.train is None:
            raise xaibench.InputError(f"'{self.name}' starts untrained, so it needs `train`.")
        if len(classes) < 2:
            raise xaibench.InputError("Training needs at least two classes.")
        return nn.Sequential(
            *(nn.Linear(features, self.hidden), nn.ReLU(), nn.Dropout(self.dropout)),
            nn.Linear(self.hidden, len(classes)),
        )


class Baseline(DenseHead):
    """The photovoltaic baseline: two convolutions with norm and pooling, then dense layers."""

    name = "pv-baseline"
    size: Size = (224, 224)
    """Height and width, each at least 32."""
    width: PositiveInt = 16
    """Channels of the first convolution; the second has twice as many."""
    hidden: PositiveInt = 128
    """Units of the dense layer."""

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        first, second = self.width, 2 * self.width
        cells = ((self.size[0] + 1) // 32) * ((self.size[1] + 1) // 32)
        module = nn.Sequential(
            *(nn.Conv2d(3, first, 5, 2, 2), nn.BatchNorm2d(first), nn.ReLU(), nn.MaxPool2d(4)),
            *(
                nn.Conv2d(first, second, 3, 1, 1),
                nn.BatchNorm2d(second),
                nn.ReLU(),
                nn.MaxPool2d(4),
            ),
            nn.Flatten(),
            self.dense_layers(second * cells, classes),
        )
        preprocessing = xaibench.Preprocessing(size=self.size, mean=(0,), std=(1,), **_GEOMETRY)
        return xaibench.Network(module, preprocessing, classes, head=str(len(module) - 1))


class PooledBackbone(nn.Module):
    """A timm backbone's feature map, averaged over space and passed to a head."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone.forward_features(images).mean((2, 3)))  # type: ignore[operator]


class Transfer(DenseHead):
    """A timm network cut before its classifier, then global average pooling and dense layers."""

    name = "pv-transfer"
    arch: str
    """Such as resnet50.tv_in1k."""
    pretrained: bool = True
    """Whether to download the published weights."""
    size: Size | None = None
    """Height and width; by default what the network was published with."""
    hidden: PositiveInt = 256
    """Units of the dense layer."""

    def downloads(self) -> list[str]:
        return [f"timm/{self.arch}"] if self.pretrained else []

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        entry = {"use": "timm", "arch": self.arch, "pretrained": self.pretrained, "size": self.size}
        model = xaibench.resolve("model", entry | _GEOMETRY | {"train": self.train})
        published = model.build(classes)
        backbone = published.module
        backbone.reset_classifier(0)
        if hasattr(backbone, "pre_logits"):  # VGG's two large dense layers
            backbone.pre_logits = nn.Identity()
        module = PooledBackbone(backbone, self.dense_layers(backbone.num_features, classes))
        return xaibench.Network(module, published.preprocessing, classes, head="head")
