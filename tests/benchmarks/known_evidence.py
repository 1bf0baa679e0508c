"""A plugin of synthetic scenes, and networks built by hand so that their evidence is known.

Each scene holds one object of its class among louder ones that no network reads. A network's first
layer is exactly zero off the three classes' objects, so the mask is all the evidence there is.
"""

import math
from typing import Literal

import torch
from torch import nn

import xaibench
from xaibench.image import resize
from xaibench.keys import seed_from

SIZE = 64
CLASSES = ["a", "b", "c"]
# By kind of evidence: the classes' colours, and those of the objects that no network reads.
COLOURS = {
    "colour": ([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9]], [[1, 1, 1], [0, 0, 0]]),
    # A black fill is then evidence for the first class, as on solar cells.
    "dark": ([[0.05, 0.05, 0.05], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9]], [[1, 1, 1], [0.9, 0.1, 0.1]]),
}
Evidence = Literal["colour", "dark"]


class Scenes(xaibench.Dataset):
    """A grey, mottled ground with one object of the class and three others."""

    name = "known-evidence"
    shape: Literal["spot", "disc", "line", "specks", "ring"] = "spot"
    evidence: Evidence = "colour"
    per_class: int = 32

    def is_synthetic(self):
        return True

    def items(self):
        for label in CLASSES:
            yield from (xaibench.Item(f"{label}/{n}.png", label) for n in range(self.per_class))

    def read(self, item):
        random = torch.Generator().manual_seed(seed_from(self.shape, self.evidence, item.name))
        colours, others = (torch.tensor(part).float() for part in COLOURS[self.evidence])
        image = 0.4 + 0.2 * resize(torch.rand(3, 6, 6, generator=random), (SIZE, SIZE))
        for number in range(3):
            image[:, _drawn(self.shape, random)] = others[number % 2, :, None]
        mask = _drawn(self.shape, random)
        image[:, mask] = colours[CLASSES.index(item.label), :, None]
        grain = 0.06 * (torch.rand(image.shape, generator=random) - 0.5)
        return xaibench.Photo((image + grain).clamp(0, 1), mask)


def _drawn(shape, random):
    axis = (torch.arange(SIZE) + 0.5) / SIZE
    left, top, turn = torch.rand(3, generator=random).tolist()
    x, y = axis - 0.15 - 0.7 * left, axis[:, None] - 0.15 - 0.7 * top
    radius, cos, sin = torch.hypot(x, y), math.cos(math.pi * turn), math.sin(math.pi * turn)
    if shape == "specks":
        return torch.stack([_drawn("speck", random) for _ in range(5)]).any(0)
    if shape == "line":
        return ((y * cos - x * sin).abs() < 0.02) & (radius < 0.35)
    if shape == "ring":
        return (radius - 0.18).abs() < 0.035
    return radius < {"speck": 0.035, "spot": 0.07, "disc": 0.2}[shape]


class Detector(nn.Module):
    """Counts each class's pixels. Its quirks mislead some explainers and move no evidence.

    `saturated` caps a pixel's vote, so the gradient vanishes on the object. `shattered` adds a
    ripple too faint to matter and steep enough to drown the gradient. `coarse` makes the last
    feature map 4 × 4, and not 16 × 16.
    """

    def __init__(self, evidence="colour", saturated=False, shattered=False, coarse=False):
        super().__init__()
        directions = torch.tensor(COLOURS[evidence][0]) - 0.5
        self.detect, self.mix = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1, bias=False)
        # 1 on the class's colour, and below 0 on the ground and the other objects.
        weights = 2 * directions / directions.square().sum(1, keepdim=True)
        self.detect.weight.data = weights[:, :, None, None]
        self.detect.bias.data = -1 - weights.sum(1) / 2
        self.mix.weight.data = torch.eye(3)[:, :, None, None]
        self.pool, self.head = nn.AvgPool2d(16 if coarse else 4), nn.Linear(3, 3, bias=False)
        self.head.weight.data = 3 * torch.eye(3)
        self.saturated, self.shattered = saturated, shattered

    def forward(self, images):
        votes = self.detect(images).relu()
        if self.saturated:
            votes = (3 * votes).clamp(max=1)
        shares = self.mix(self.pool(votes)).relu().mean((2, 3))
        logits = self.head((200 * shares).log1p())
        if self.shattered:
            logits = logits + 0.05 * (20_000 * images.flatten(2)).sin().mean(2)
        return logits


def spec(shape, evidence="colour", quirks=(), per_class=32):
    """The dataset and the model."""
    arguments = {"evidence": evidence} | dict.fromkeys(quirks, True)
    model = {
        "use": "python",
        "id": "detector",
        "factory": f"{__file__}:Detector",
        "args": arguments,
    }
    scenes = {"use": "known-evidence", "shape": shape, "evidence": evidence, "per_class": per_class}
    return {"dataset": scenes, "models": [model | {"size": [SIZE, SIZE], "mean": 0, "std": 1}]}


@xaibench.hookimpl
def xaibench_datasets():
    return [Scenes]
