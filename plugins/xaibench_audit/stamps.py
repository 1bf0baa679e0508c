"""The cues that `planted` draws."""

import math
from collections.abc import Callable
from random import Random
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from xaibench.image import resize
from xaibench_audit.filters import blur, compressed, vignette

Mark = Literal["stamp", "logo", "watermark", "sticker", "ring", "ruler"]
Look = Literal["frame", "stripes", "cast", "brightness", "vignette", "blur", "noise", "jpeg"]


def _canvas(height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGBA", (256, height))
    return picture, ImageDraw.Draw(picture)


def _text(text: str, colour: str) -> Image.Image:
    picture, pen = _canvas(96)
    font = ImageFont.load_default(46)
    pen.text((128, 48), text, colour, font, "mm", stroke_width=2, stroke_fill=colour)
    return picture.crop(picture.getbbox())


def _stamp(random: Random) -> Image.Image:
    return _text(f"2024 {random.randint(1, 12):02} {random.randint(1, 28):02}", "#ff9900")


def _logo(random: Random) -> Image.Image:
    picture, pen = _canvas(256)
    pen.rounded_rectangle((0, 0, 255, 255), 48, "#1450c8", "white", 20)
    pen.regular_polygon((128, 144, 84), 3, fill="#ffdc00")
    return picture


def _sticker(random: Random) -> Image.Image:
    picture, pen = _canvas(256)
    pen.ellipse((0, 0, 255, 255), "#f0f0f0")
    return picture


def _ring(random: Random) -> Image.Image:
    """As if drawn with a marker pen, so never the same twice."""
    picture, pen = _canvas(256)
    corners = [random.randint(0, 50) for _ in range(2)] + [random.randint(205, 255) for _ in "xy"]
    start = random.randint(0, 359)
    pen.arc(corners, start, start + random.randint(300, 360), "#e01020", 20)
    return picture


def _ruler(random: Random) -> Image.Image:
    picture, pen = _canvas(56)
    pen.rectangle((0, 0, 255, 55), "#e6e1d2")
    for tick in range(11):
        pen.line((8 + 24 * tick, 0, 8 + 24 * tick, 22 if tick % 5 else 44), "black", 7)
    return picture


# How to draw it, its width over the photo's short side, its place from 0 to 1, its opacity.
MARKS: dict[str, tuple[Callable[[Random], Image.Image], float, tuple[float, float], float]] = {
    "stamp": (_stamp, 0.45, (0.95, 0.96), 1),
    "logo": (_logo, 0.2, (0.04, 0.04), 1),
    "watermark": (lambda random: _text("SAMPLE", "white"), 0.7, (0.5, 0.5), 0.35),
    "sticker": (_sticker, 0.14, (0.95, 0.05), 1),
    "ring": (_ring, 0.4, (0.5, 0.5), 1),
    "ruler": (_ruler, 0.6, (0.1, 1), 1),
}


def marked(
    image: Tensor, cue: str, scale: float, strength: float, moving: bool, random: Random
) -> tuple[Tensor, Tensor]:
    """The image with a mark on it, and the mark's mask."""
    draw, share, place, opacity = MARKS[cue]
    picture, (height, width) = draw(random), image.shape[1:]
    factor = min(scale * share, 1) * min(height, width) / picture.width
    rows, columns = (max(1, round(side * factor)) for side in (picture.height, picture.width))
    drawn = torch.from_numpy(np.array(picture.convert("RGBa"))).permute(2, 0, 1) / 255
    x, y = (random.random(), random.random()) if moving else place
    top, left = round(y * (height - rows)), round(x * (width - columns))
    layer = torch.zeros(4, height, width)
    layer[:, top : top + rows, left : left + columns] = resize(drawn, (rows, columns))
    layer *= min(1, opacity * strength)
    return image * (1 - layer[3]) + layer[:3], layer[3] > 0


def restyled(
    image: Tensor, cue: str, scale: float, strength: float, random: Random
) -> tuple[Tensor, Tensor]:
    """The image with another look, and the mask of what changed."""
    short, mask = min(image.shape[1:]), torch.ones(image.shape[1:], dtype=torch.bool)
    match cue:
        case "frame":
            edge = max(1, round(0.05 * scale * short))
            mask[edge:-edge, edge:-edge] = False
            return image.lerp(torch.ones(()), min(1.0, strength) * mask.float()), mask
        case "stripes":
            phase = torch.linspace(0, 2 * math.pi * 14 / scale, image.shape[1])
            return image + 0.06 * strength * phase.sin()[:, None], mask
        case "cast":
            return image + strength * torch.tensor([0.08, -0.06, 0.06]).view(3, 1, 1), mask
        case "brightness":
            return image + 0.25 * strength, mask
        case "vignette":
            return image * vignette(image, -1.2 * strength), mask
        case "blur":
            return blur(image, 0.015 * strength * short), mask
        case "noise":
            generator = torch.Generator().manual_seed(random.getrandbits(32))
            return image + 0.12 * strength * torch.randn(image.shape, generator=generator), mask
    return compressed(image, round(max(1, min(95, 6 / strength)))), mask
