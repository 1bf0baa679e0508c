"""Generated raw photos of a part with a coated ring, as the paper's aren't public."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import xaibench
from xaibench.image import resize
from xaibench.keys import seed_from

CLASSES = ("OK", "BLACK", "DAMAGE", "SCRATCH", "SILVER")
_SPLITS: tuple[Literal["train", "val", "test"], ...] = (
    *("train", "test", "val", "train", "train"),
    *("test", "train", "train", "test", "train"),
)
# A pixel is in the mask where a fault covers over this share of it.
_MASKED = 0.3
# How far from its centre a mark can reach, in ring widths.
_MARK_REACH = 1.2
Paint = tuple[Tensor, Tensor]
"""How far each pixel of a window is covered, and by which grey level."""


class SyntheticRings(xaibench.Dataset):
    """Synthetic raw photos of a coated ring (OK, BLACK, DAMAGE, SCRATCH, SILVER), with masks.

    Position, ellipticity, the coating's colour, exposure, light, turning marks and dust vary alike
    in all classes. Of every ten parts, six are for training, one for validation and three for test.
    """

    name = "synthetic-rings"
    per_class: int = Field(50, ge=3)
    """Parts in each of the five classes."""
    size: int = Field(1024, ge=192, le=4096)
    """The side of a raw photo, in pixels."""
    seed: int = 0
    """Another seed gives other parts."""

    def is_synthetic(self) -> bool:
        return True

    def items(self) -> Iterator[xaibench.Item]:
        for label in CLASSES:
            for number in range(self.per_class):
                split = _SPLITS[number % len(_SPLITS)]
                yield xaibench.Item(f"{label}/synthetic-{number:04}.png", label, split=split)

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        part = _Part(self.size, seed_from(self.seed, item.name))
        for _ in range(part.random.integers(0, 6)):
            part.paint(part.dust, fault=False)
        faults = {
            "BLACK": part.soot,
            "DAMAGE": part.chip,
            "SCRATCH": part.scratch,
            "SILVER": part.bare_metal,
        }
        if item.label in faults:
            for _ in range(part.random.integers(2, 5)):
                part.paint(faults[item.label])
        return xaibench.Photo(part.photographed(), part.mask)


class _Part:
    """A steel disc with a bore and a coated rim. Lengths are in fractions of the photo's side."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.random = size, np.random.default_rng(seed)
        self.generator, between = torch.Generator().manual_seed(seed), self.random.uniform
        axis = (torch.arange(size) + 0.5) / size - 0.5
        self.x, self.y = axis - between(-0.04, 0.04), axis - between(-0.04, 0.04)
        self.tilt, self.stretch = between(0, math.pi), between(1, 1.04)
        self.outer, self.width = between(0.39, 0.43), between(0.065, 0.08)

        along, across = _turned(self.x, self.y, self.tilt)
        radius = torch.hypot(along / self.stretch, across * self.stretch)
        self.coated, self.image = self._turned_part(radius)
        self.mask = torch.zeros(size, size, dtype=torch.bool)

    def _turned_part(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        """The coating's cover and the colours, which depend on the radius alone."""
        between, steps = self.random.uniform, 4 * self.size
        radii = (torch.arange(steps) + 0.5) / steps

        def within(edge: float) -> Tensor:
            return ((edge - radii) * self.size + 0.5).clamp(0, 1)

        coated = within(self.outer) - within(self.outer - self.width)
        steel = within(self.outer) - within(between(0.1, 0.2))
        marks = 1 + between(0.02, 0.04) * self.noise((1, steps), (1, 400))[0]
        bronze = between(0.5, 0.66) * torch.tensor([1, between(0.74, 0.88), between(0.42, 0.62)])
        grey = between(0.05, 0.1) + steel * between(0.08, 0.14)
        colours = torch.lerp(grey, bronze[:, None], coated) * marks
        places = (radius * steps).int().flatten()
        profile = torch.cat([coated[None], colours])
        planes = torch.stack([row.index_select(0, places) for row in profile])
        return planes[0].view_as(radius), planes[1:].view(3, *radius.shape)

    def noise(self, shape: tuple[int, ...], cells: tuple[int, int]) -> Tensor:
        return resize(torch.randn(cells, generator=self.generator), (shape[0], shape[1]))

    def paint(self, brush: Callable[[Tensor, Tensor], Paint], fault: bool = True) -> None:
        """Put a mark somewhere on the ring. A brush works in ring widths, along and across it."""
        angle = self.random.uniform(0, 2 * math.pi)
        radius = self.outer - self.width * self.random.uniform(0.25, 0.75)
        spot = complex(math.cos(angle) * self.stretch, math.sin(angle) / self.stretch) * radius
        spot *= complex(math.cos(self.tilt), math.sin(self.tilt))
        x, y = (self.x - spot.real) / self.width, (self.y - spot.imag) / self.width
        rows, columns = _window(y), _window(x)
        cover, grey = brush(*_turned(x[columns], y[rows], angle + self.tilt + math.pi / 2))
        cover = cover * self.coated[rows, columns]
        self.image[:, rows, columns].lerp_(grey, cover)
        if fault:
            self.mask[rows, columns] |= cover > _MASKED

    def blot(self, along: Tensor, across: Tensor, radius: float, ragged: float) -> Tensor:
        """Positive inside an uneven patch: about the distance to its border."""
        distance = torch.hypot(along / self.random.uniform(0.8, 1.5), across)
        return radius * (1 + ragged * self.noise(along.shape, (14, 14)).clamp(-2, 2)) - distance

    def dust(self, along: Tensor, across: Tensor) -> Paint:
        inside = self.blot(along, across, self.random.uniform(0.015, 0.03), 0)
        return 0.4 * (inside / 0.02).clamp(0, 1), torch.tensor(self.random.uniform(0.2, 0.8))

    def soot(self, along: Tensor, across: Tensor) -> Paint:
        inside = self.blot(along, across, self.random.uniform(0.2, 0.34), 0.15)
        return 0.95 * (inside / 0.08).clamp(0, 1), torch.tensor(self.random.uniform(0.02, 0.1))

    def bare_metal(self, along: Tensor, across: Tensor) -> Paint:
        inside = self.blot(along, across, self.random.uniform(0.22, 0.38), 0.2)
        grey = self.random.uniform(0.78, 0.92) + 0.02 * self.noise(along.shape, (40, 40))
        return (inside / 0.04).clamp(0, 1), grey

    def chip(self, along: Tensor, across: Tensor) -> Paint:
        """The coating is broken out, and the rough metal below glints."""
        inside = self.blot(along, across, self.random.uniform(0.22, 0.36), 0.3)
        facets = (3 * self.noise(along.shape, (48, 48))).tanh()
        return (inside / 0.02).clamp(0, 1), (0.42 + 0.3 * facets) * (inside / 0.06).clamp(0.2, 1)

    def scratch(self, along: Tensor, across: Tensor) -> Paint:
        between = self.random.uniform
        slant = between(0.3, 1.2) * self.random.choice([-1, 1])
        line = complex(math.cos(slant), math.sin(slant)) * torch.complex(along, across)
        aside = (line.imag - between(-0.2, 0.2) * line.real**2).abs()
        cover = ((between(0.025, 0.04) - aside) / 0.02).clamp(0, 1)
        ends = ((between(0.6, 1.1) - line.real.abs()) / 0.2).clamp(0, 1)
        return cover * ends, torch.tensor(between(0.85, 1))

    def photographed(self) -> Tensor:
        """Under a lamp that stands to one side, with a sensor's grain."""
        between, shape = self.random.uniform, (self.size, self.size)
        towards_lamp, _ = _turned(self.x, self.y, between(0, 2 * math.pi))
        light = 1 + between(0.1, 0.6) * towards_lamp + 0.015 * self.noise(shape, (40, 40))
        grain = 0.03 * (torch.rand(shape, generator=self.generator) - 0.5)
        return torch.addcmul(grain, self.image, between(0.8, 1.15) * light).clamp_(0, 1)


def _turned(x: Tensor, y: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    """For a row of x and a column of y, each pixel's place along a direction and across it."""
    cos, sin = math.cos(angle), math.sin(angle)
    return x * cos + y[:, None] * sin, y[:, None] * cos - x * sin


def _window(offsets: Tensor) -> slice:
    """The pixels that a mark can reach."""
    first, *_, last = (offsets.abs() < _MARK_REACH).nonzero()[:, 0].tolist()
    return slice(first, last + 1)
