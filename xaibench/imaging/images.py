"""Reading photos and masks from files."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from xaibench.errors import Unreadable

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".pbm", ".pgm", ".ppm", ".heic", ".heif"}
)
MAX_PIXELS = 120_000_000
# A mask whose values all lie below this holds class numbers, not shades.
_LABEL_VALUES = 32
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Photo:
    """An upright photo with its masks, all of one height and width."""

    image: Tensor
    """3×H×W, RGB in [0, 1]."""
    mask: Tensor | None = None
    """H×W, true on the fault."""
    regions: dict[str, Tensor] = field(default_factory=dict)
    """Other masks by name, such as that of a planted cue."""
    format: str | None = None
    """What the file really is, such as JPEG."""


def read_photo(path: Path, mask: Path | None = None) -> Photo:
    """Read an image file as what it is, whatever its name, and turn it upright."""
    picture, turn = _decode(path)
    fault = None if mask is None else _read_mask(mask, picture.size, turn)
    return Photo(_rgb(picture), fault, format=picture.format)


def _decode(path: Path) -> tuple[Image.Image, Image.Transpose | None]:
    """The upright picture, and the turn that made it so."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
            ImageOps.exif_transpose(picture, in_place=True)
            return picture, turn
    except Image.DecompressionBombError:
        raise Unreadable(f"{path.name} has over {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        cause = "is not an image that Pillow can read" if path.stat().st_size else "is empty"
        raise Unreadable(f"{path.name} {cause}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise Unreadable(f"{path.name} can't be read: {error}") from error


def _rgb(picture: Image.Image) -> Tensor:
    if picture.mode[0] in "IF":
        full_scale = 1 if picture.mode == "F" else 65535
        grey = torch.from_numpy(np.array(picture, dtype=np.float32)) / full_scale
        if not 0 <= grey.min() <= grey.max() <= 1:
            raise Unreadable(f"its values lie outside 0 to {full_scale}, so their scale is unknown")
        return grey.repeat(3, 1, 1)
    planes = np.asarray(_on_black(picture)).transpose(2, 0, 1)
    return torch.from_numpy(np.divide(planes, 255, dtype=np.float32, order="C"))


def _on_black(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        black = Image.new("RGBA", picture.size, "black")
        picture = Image.alpha_composite(black, picture.convert("RGBA"))
    return picture.convert("RGB")


def _read_mask(path: Path, size: tuple[int, int], photo_turn: Image.Transpose | None) -> Tensor:
    picture, turn = _decode(path)
    # An untagged mask is taken as drawn on the upright photo, unless its shape says otherwise.
    if turn is None and photo_turn is not None and not _same_shape(picture.size, size):
        picture = picture.transpose(photo_turn)
    if not _same_shape(picture.size, size):
        shapes = "its mask is {}×{} and the photo {}×{}".format(*picture.size, *size)
        raise Unreadable(f"{shapes}, so they can't be aligned")
    return resize_mask(torch.from_numpy(_marked(picture)), (size[1], size[0]))


def _same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether one is the other scaled, to within a pixel of the smaller."""
    (width, height), (other_width, other_height) = sorted([first, second])
    return abs(width * other_height - height * other_width) <= max(other_width, other_height)


def _marked(mask: Image.Image) -> np.ndarray:
    if mask.mode[0] in "IF1L" and not mask.has_transparency_data:
        values = np.array(mask, dtype=np.float32)
    else:
        colours = np.array(_on_black(mask))
        values = colours.max(axis=2)
        if mask.mode == "P" and (values != colours.min(axis=2)).any():
            return np.asarray(np.array(mask) > 0)
        if not values.any() and mask.has_transparency_data:
            alpha = np.array(mask.convert("RGBA").getchannel("A"))
            values = alpha - alpha.min()
    holds_labels = values.max() < _LABEL_VALUES and not (values % 1).any()
    return np.asarray(values > 0 if holds_labels else values >= values.max() / 2)


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize the last two dimensions: bilinear, antialiased."""
    if images.shape[-2:] == size:
        return images
    planes = images.reshape(1, -1, *images.shape[-2:])
    resized = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return resized.reshape(*images.shape[:-2], *size)


def resize_mask(mask: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize an H×W mask. A pixel is marked if any that it covers is, so thin defects survive."""
    if mask.shape == size:
        return mask.bool()
    smaller = (min(mask.shape[0], size[0]), min(mask.shape[1], size[1]))
    shrunk = torch.nn.functional.adaptive_max_pool2d(mask[None, None].float(), smaller)
    return torch.nn.functional.interpolate(shrunk, size, mode="nearest-exact")[0, 0] > 0
