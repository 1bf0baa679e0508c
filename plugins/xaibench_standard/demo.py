"""The demo study and its small network."""

from pathlib import Path

from torch import nn

import xaibench


class Demo(xaibench.Study):
    """Train a small network on synthetic plates and compare explainers. Needs no download."""

    name = "demo"
    spec = Path(__file__).with_name("demo.yaml")


def small_cnn(classes: int, width: int = 16) -> nn.Module:
    """Four convolutions, global average pooling and a linear layer."""
    layers: list[nn.Module] = []
    channels = [3, width, 2 * width, 3 * width, 4 * width]
    for before, after, stride in zip(channels, channels[1:], (1, 2, 2, 2), strict=False):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
    pooled = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *pooled, nn.Linear(channels[-1], classes))
