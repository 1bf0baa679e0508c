"""The nine conditions, each as a change of a 3×H×W image by an amount in physical units."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from xaibench.image import to_picture

ConditionName = Literal[
    "exposure",
    "contrast",
    "white-balance",
    "blur",
    "noise",
    "compression",
    "shift",
    "rotation",
    "scale",
]

_GAMMA = 2.2
"""A photo's values are about the amount of light to the power of 1 / this."""
_DAYLIGHT = 5500
"""In kelvin: the light that the camera is taken to be balanced for."""
_WAVELENGTHS = torch.tensor([610e-9, 550e-9, 465e-9], dtype=torch.float64)
"""In metres, of red, green and blue."""
_SECOND_RADIATION_CONSTANT = 1.4388e-2


@dataclass(frozen=True)
class Shot:
    """A photo that is about to be changed."""

    image: Tensor
    pixel: float
    """How many of its pixels make one of the model's; at least 1."""
    seed: int
    """Chooses its noise, and the direction of its shift and rotation."""

    @property
    def is_grey(self) -> bool:
        return bool((self.image == self.image[0]).all())


@dataclass(frozen=True)
class Condition:
    """One way in which the photos of a line drift."""

    name: ConditionName
    unit: str
    """How an amount is written, with {} for its number."""
    axis: str
    change: Callable[[Shot, float], Tensor]
    steps: tuple[float, ...]
    mild: float
    is_signed: bool = False
    """Whether each step is tried in both directions."""
    neutral: float = 0
    """The level at which nothing changes."""
    limit: float = math.inf
    """Amounts must lie under this."""

    def severity(self, level: float) -> float:
        return abs(level - self.neutral)

    def levels(self, mild: float) -> list[float]:
        """The steps and the mild amount, in rising order."""
        amounts = {*self.steps, mild}
        return sorted(amounts | {-amount for amount in amounts} if self.is_signed else amounts)

    def number(self, level: float) -> str:
        return f"{level:+g}".replace("-", "−") if self.is_signed and level else f"{level:g}"

    def amount(self, level: float) -> str:
        return self.unit.format(self.number(level))


def _exposure(shot: Shot, stops: float) -> Tensor:
    from torchvision.transforms.v2.functional import adjust_brightness

    return adjust_brightness(shot.image, 2 ** (stops / _GAMMA))


def _contrast(shot: Shot, percent: float) -> Tensor:
    from torchvision.transforms.v2.functional import adjust_contrast

    return adjust_contrast(shot.image, 1 + percent / 100)


def _white_balance(shot: Shot, kelvin: float) -> Tensor:
    """By Planck's law, with green held. A hotter light is bluer, and a grey camera sees none."""
    if shot.is_grey:
        return shot.image
    before, after = (
        1 / torch.expm1(_SECOND_RADIATION_CONSTANT / (_WAVELENGTHS * temperature))
        for temperature in (_DAYLIGHT, _DAYLIGHT + kelvin)
    )
    gains = after / before
    return shot.image * ((gains / gains[1]) ** (1 / _GAMMA)).float().view(3, 1, 1)


def _blur(shot: Shot, pixels: float) -> Tensor:
    from scipy.ndimage import gaussian_filter

    return torch.from_numpy(gaussian_filter(shot.image.numpy(), pixels * shot.pixel, axes=(1, 2)))


def _noise(shot: Shot, grey_levels: float) -> Tensor:
    shape = shot.image.shape[1:] if shot.is_grey else shot.image.shape
    draws = torch.randn(shape, generator=torch.Generator().manual_seed(shot.seed))
    return shot.image + grey_levels / 255 * draws


def _compression(shot: Shot, quality: float) -> Tensor:
    to_picture(shot.image).save(stream := io.BytesIO(), "JPEG", quality=round(quality))
    return torch.from_numpy(np.array(Image.open(stream))).permute(2, 0, 1) / 255


def _shift(shot: Shot, percent: float) -> Tensor:
    """By whole pixels, which blurs nothing, in one of the four diagonal directions."""
    height, width = shot.image.shape[1:]
    rows, columns = (min(side - 1, max(1, round(side * percent / 100))) for side in (height, width))
    padded = functional.pad(shot.image, (columns, columns, rows, rows), "reflect")
    top, left = 2 * rows * (shot.seed % 2), 2 * columns * (shot.seed // 2 % 2)
    return padded[:, top : top + height, left : left + width]


def _rotation(shot: Shot, degrees: float) -> Tensor:
    angle = math.radians(degrees if shot.seed % 2 else -degrees)
    cos, sin, aspect = math.cos(angle), math.sin(angle), shot.image.shape[2] / shot.image.shape[1]
    return _warped(shot.image, [[cos, -sin / aspect, 0], [sin * aspect, cos, 0]])


def _scale(shot: Shot, percent: float) -> Tensor:
    step = 1 / (1 + percent / 100)
    return _warped(shot.image, [[step, 0, 0], [0, step, 0]])


def _warped(image: Tensor, matrix: list[list[float]]) -> Tensor:
    """Bicubic and mirrored at the edges, or blur and black corners would decide the result."""
    grid = functional.affine_grid(torch.tensor([matrix]), [1, *image.shape], align_corners=False)
    return functional.grid_sample(image[None], grid, "bicubic", "reflection", False)[0]


_ALL = (
    Condition(
        "exposure",
        "{} EV",
        "stops (EV)",
        _exposure,
        (0.25, 0.5, 1, 2),
        0.5,
        is_signed=True,
        limit=20,
    ),
    Condition("contrast", "{}%", "%", _contrast, (10, 20, 40), 20, is_signed=True, limit=100),
    Condition(
        "white-balance",
        "{} K",
        "kelvin",
        _white_balance,
        (500, 1000, 2000),
        500,
        is_signed=True,
        limit=_DAYLIGHT - 1000,
    ),
    Condition("blur", "{} px", "σ, pixels", _blur, (0.5, 1, 2, 3), 1, limit=100),
    Condition("noise", "{} grey levels", "σ, grey levels of 255", _noise, (2, 5, 10, 20), 5),
    Condition(
        "compression",
        "quality {}",
        "JPEG quality",
        _compression,
        (90, 75, 50, 25),
        75,
        neutral=100,
        limit=100,
    ),
    Condition("shift", "{}%", "% of each side", _shift, (1, 2, 5, 10), 2, limit=100),
    Condition("rotation", "{}°", "degrees", _rotation, (1, 2, 5, 10), 2),
    Condition("scale", "{}%", "%", _scale, (2, 5, 15), 5, is_signed=True, limit=100),
)
CONDITIONS: dict[str, Condition] = {condition.name: condition for condition in _ALL}
