"""Generated photos of a metal plate, with masks, for the demo and for tests."""

import math
from collections.abc import Iterator

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import xaibench
from xaibench.image import resize
from xaibench.keys import seed_from

CLASSES = ("clean", "dent", "rust", "scratch")


class Synthetic(xaibench.Dataset):
    """Generated photos of a metal plate that is clean or has a dent, rust or a scratch, with masks.

    Tint, light, grain and the rivets vary alike in all classes, so only the fault tells them apart.
    """

    name = "synthetic"
    per_class: PositiveInt = 50
    """Photos in each of the four classes."""
    size: int = Field(64, ge=32, le=4096)
    """Their side, in pixels."""
    seed: int = 0
    """Another seed gives other photos."""

    def is_synthetic(self) -> bool:
        return True

    def items(self) -> Iterator[xaibench.Item]:
        for label in CLASSES:
            for number in range(self.per_class):
                yield xaibench.Item(f"{label}/{number:04}.png", label)

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        painter = _Painter(self.size, seed_from(self.seed, item.name))
        plate = painter.plate()
        cover, colour = painter.fault(item.label)
        image = torch.lerp(plate, torch.tensor(colour).view(3, 1, 1), 0.85 * cover)
        return xaibench.Photo((image + 0.015 * painter.noise()).clamp(0, 1), cover > 0.3)


class _Painter:
    """Seeded noise and shapes on one image's grid."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.generator = size, torch.Generator().manual_seed(seed)
        axis = (torch.arange(size) + 0.5) / size
        self.y, self.x = axis[:, None], axis[None, :]

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * float(torch.rand((), generator=self.generator))

    def noise(self, cells: int | None = None) -> Tensor:
        side = cells or self.size
        return resize(torch.randn(side, side, generator=self.generator), (self.size,) * 2)

    def plate(self) -> Tensor:
        tint = torch.tensor([self.between(-0.04, 0.04) for _ in range(3)]).view(3, 1, 1)
        brushed = 0.015 * self.noise()[:, :1]
        grey = self.between(0.4, 0.6) + 0.05 * self.noise(3) + 0.02 * self.noise(12) + brushed
        for _ in range(3):
            distance = torch.hypot(self.x - self.between(0, 1), self.y - self.between(0, 1))
            grey = grey + 0.15 * _inside((distance - 0.04).abs(), 0.012)
        return grey + tint

    def fault(self, label: str | None) -> tuple[Tensor, tuple[float, float, float]]:
        """How far each pixel is covered, and by which colour."""
        x, y = self.x - self.between(0.2, 0.8), self.y - self.between(0.2, 0.8)
        angle = self.between(0, math.pi)
        along = x * math.cos(angle) + y * math.sin(angle)
        across = y * math.cos(angle) - x * math.sin(angle)
        if label == "dent":
            return _inside(torch.hypot(along, 1.3 * across), self.between(0.07, 0.12)), (0.12,) * 3
        if label == "rust":
            ragged = torch.hypot(x, y) + 0.03 * self.noise(14)
            return _inside(ragged, self.between(0.09, 0.16)), (0.6, 0.3, 0.1)
        if label == "scratch":
            bent = (across - self.between(-0.8, 0.8) * along**2).abs()
            return _inside(bent, 0.018) * _inside(along.abs(), self.between(0.18, 0.3)), (1.0,) * 3
        return torch.zeros_like(along), (0.0,) * 3


def _inside(distance: Tensor, radius: float) -> Tensor:
    return ((radius - distance) / 0.015 + 0.5).clamp(0, 1)
