"""Drawing photos, heat maps and masks the same way everywhere."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

HEAT_COLOURS = "inferno"
"""matplotlib's colour map for heat."""
SIGNED_COLOURS = "RdBu_r"
"""matplotlib's colour map for values of either sign."""
OUTLINE_COLOUR = (0, 255, 255)
"""The RGB colour of a mask's outline, which is none of the heat's."""
_TOP_QUANTILE = 0.995
# An outline is a pixel wide for each this many of the picture's side.
_SIDE_PER_LINE_WIDTH = 256


def as_bytes(image: Tensor) -> Tensor:
    """Values in [0, 1] as whole numbers from 0 to 255, in a quarter of the memory."""
    return (image.clamp(0, 1) * 255).round().byte()


def to_picture(image: Tensor) -> Image.Image:
    """3×H×W in [0, 1] as a Pillow image."""
    return Image.fromarray(as_bytes(image).permute(1, 2, 0).numpy())


def coloured(values: Tensor, colours: str = HEAT_COLOURS) -> Tensor:
    """H×W in [0, 1] as 3×H×W."""
    from matplotlib import colormaps

    return torch.from_numpy(colormaps[colours](values.numpy())[..., :3]).permute(2, 0, 1).float()


def stretched(values: Tensor) -> Tensor:
    """Heat scaled to its 99.5th percentile, as a few extreme pixels would leave the rest black."""
    top = values.abs().quantile(_TOP_QUANTILE)
    scale = top if top > 0 else values.abs().max()
    return (values / scale).clamp(-1, 1) if scale > 0 else values


def outline(mask: Tensor) -> Tensor:
    """The pixels just outside a mask, so that the line hides none of a small defect."""
    reach = max(1, round(max(mask.shape) / _SIDE_PER_LINE_WIDTH))
    grown = torch.nn.functional.max_pool2d(mask[None].float(), 2 * reach + 1, 1, reach)[0]
    return (grown > 0) & ~mask


def blended(image: Tensor, heat: Tensor, opacity: float = 0.7) -> Tensor:
    """Heat over the photo in grey, so that every hue is the legend's."""
    return (1 - opacity) * image.mean(0) + opacity * coloured(heat)


def overlay(
    image: Tensor, heat: Tensor | None = None, mask: Tensor | None = None, opacity: float = 0.7
) -> Image.Image:
    """A Pillow picture of a 3×H×W photo in [0, 1], with its H×W heat and its mask's outline."""
    shown = image if heat is None else blended(image, heat, opacity)
    if mask is not None:
        shown = torch.where(outline(mask), torch.tensor(OUTLINE_COLOUR).view(3, 1, 1) / 255, shown)
    return to_picture(shown)


def encoded(picture: Image.Image, image_format: str, quality: int = 85) -> bytes:
    """The content of a "PNG" or "JPEG" file."""
    stream = io.BytesIO()
    picture.save(stream, image_format, quality=quality)
    return stream.getvalue()


def decoded(content: bytes) -> Tensor:
    """An RGB file's content as 3×H×W in [0, 1]."""
    return torch.from_numpy(np.array(Image.open(io.BytesIO(content)))).permute(2, 0, 1) / 255
