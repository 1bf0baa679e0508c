"""The nine conditions, each as a change of a 3×H×W image by an amount in physical units."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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
class Original:
    """A photo that is about to be changed."""

    image: Tensor
    oversampling: float
    """How many of its pixels make one of the model's; at least 1."""
    seed: int
    """Chooses its noise, and the direction of its shift and rotation."""

    @cached_property
    def is_grey(self) -> bool:
        return all(torch.equal(plane, self.image[0]) for plane in self.image[1:])

    @cached_property
    def noise(self) -> Tensor:
        """Standard normal draws, which all levels of noise share."""
        shape = self.image.shape[1:] if self.is_grey else self.image.shape
        return torch.randn(shape, generator=torch.Generator().manual_seed(self.seed))

    @cached_property
    def picture(self) -> Image.Image:
        return to_picture(self.image)


@dataclass(frozen=True)
class Condition:
    """One way in which the photos of a line drift."""

    name: ConditionName
    change: Callable[[Original, float], Tensor]
    unit: str
    """How an amount is written, with {} for its number."""
    axis: str
    steps: tuple[float, ...]
    mild: float
    is_signed: bool = False
    """Whether each step is tried in both directions."""
    neutral: float = 0
    """The level at which nothing changes."""
    limit: float = math.inf
    """Amounts must lie under this."""
    moves: bool = False
    """Whether things end up in other places of the photo."""
    is_per_pixel: bool = False
    """Whether it works on single pixels, and so would act more strongly on a reduced photo."""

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


def _exposure(photo: Original, stops: float) -> Tensor:
    from torchvision.transforms.v2.functional import adjust_brightness

    return adjust_brightness(photo.image, 2 ** (stops / _GAMMA))


def _contrast(photo: Original, percent: float) -> Tensor:
    from torchvision.transforms.v2.functional import adjust_contrast

    return adjust_contrast(photo.image, 1 + percent / 100)


def _white_balance(photo: Original, kelvin: float) -> Tensor:
    """By Planck's law, with green held. A hotter light is bluer, and a grey camera sees none."""
    if photo.is_grey:
        return photo.image
    before, after = (
        1 / torch.expm1(_SECOND_RADIATION_CONSTANT / (_WAVELENGTHS * temperature))
        for temperature in (_DAYLIGHT, _DAYLIGHT + kelvin)
    )
    gains = after / before
    return photo.image * ((gains / gains[1]) ** (1 / _GAMMA)).float().view(3, 1, 1)


def _blur(photo: Original, pixels: float) -> Tensor:
    from scipy.ndimage import gaussian_filter

    return torch.from_numpy(
        gaussian_filter(photo.image.numpy(), pixels * photo.oversampling, axes=(1, 2))
    )


def _noise(photo: Original, grey_levels: float) -> Tensor:
    return photo.image.add(photo.noise, alpha=grey_levels / 255)


def _compression(photo: Original, quality: float) -> Tensor:
    photo.picture.save(stream := io.BytesIO(), "JPEG", quality=round(quality))
    return torch.from_numpy(np.array(Image.open(stream))).permute(2, 0, 1).contiguous() / 255


def _shift(photo: Original, percent: float) -> Tensor:
    """By whole pixels, which blurs nothing, in one of the four diagonal directions."""
    height, width = photo.image.shape[1:]
    rows, columns = (min(side - 1, max(1, round(side * percent / 100))) for side in (height, width))
    padded = functional.pad(photo.image, (columns, columns, rows, rows), "reflect")
    top, left = 2 * rows * (photo.seed % 2), 2 * columns * (photo.seed // 2 % 2)
    return padded[:, top : top + height, left : left + width]


def _rotation(photo: Original, degrees: float) -> Tensor:
    angle = math.radians(degrees if photo.seed % 2 else -degrees)
    cos, sin, aspect = math.cos(angle), math.sin(angle), photo.image.shape[2] / photo.image.shape[1]
    return _warped(photo.image, [[cos, -sin / aspect, 0], [sin * aspect, cos, 0]])


def _scale(photo: Original, percent: float) -> Tensor:
    step = 1 / (1 + percent / 100)
    return _warped(photo.image, [[step, 0, 0], [0, step, 0]])


def _warped(image: Tensor, matrix: list[list[float]]) -> Tensor:
    """Bicubic and mirrored at the edges, or blur and black corners would decide the result."""
    grid = functional.affine_grid(torch.tensor([matrix]), [1, *image.shape], align_corners=False)
    return functional.grid_sample(image[None], grid, "bicubic", "reflection", False)[0]


_ALL = (
    Condition(
        "exposure",
        _exposure,
        unit="{} EV",
        axis="stops (EV)",
        steps=(0.25, 0.5, 1, 2),
        mild=0.5,
        is_signed=True,
        limit=20,
    ),
    Condition(
        "contrast",
        _contrast,
        unit="{}%",
        axis="%",
        steps=(10, 20, 40),
        mild=20,
        is_signed=True,
        limit=100,
    ),
    Condition(
        "white-balance",
        _white_balance,
        unit="{} K",
        axis="kelvin",
        steps=(500, 1000, 2000),
        mild=500,
        is_signed=True,
        limit=_DAYLIGHT - 1000,
    ),
    Condition(
        "blur", _blur, unit="{} px", axis="σ, pixels", steps=(0.5, 1, 2, 3), mild=1, limit=100
    ),
    Condition(
        "noise",
        _noise,
        unit="{} grey levels",
        axis="σ, grey levels of 255",
        steps=(2, 5, 10, 20),
        mild=5,
        is_per_pixel=True,
    ),
    Condition(
        "compression",
        _compression,
        unit="quality {}",
        axis="JPEG quality",
        steps=(90, 75, 50, 25),
        mild=75,
        neutral=100,
        limit=100,
        is_per_pixel=True,
    ),
    Condition(
        "shift",
        _shift,
        unit="{}%",
        axis="% of each side",
        steps=(1, 2, 5, 10),
        mild=2,
        limit=100,
        moves=True,
    ),
    Condition(
        "rotation", _rotation, unit="{}°", axis="degrees", steps=(1, 2, 5, 10), mild=2, moves=True
    ),
    Condition(
        "scale",
        _scale,
        unit="{}%",
        axis="%",
        steps=(2, 5, 15),
        mild=5,
        is_signed=True,
        limit=100,
        moves=True,
    ),
)
CONDITIONS: dict[str, Condition] = {condition.name: condition for condition in _ALL}
