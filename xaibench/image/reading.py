"""Reading photos and masks from files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaibench.errors import Unreadable
from xaibench.image.decoding import Decoded, decode, on_black, page_index
from xaibench.image.masks import class_numbers, marked
from xaibench.image.resizing import resize_mask

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".pbm", ".pgm", ".ppm", ".heic", ".heif"}
)


@dataclass(frozen=True)
class Box:
    """One annotated object."""

    label: str
    edges: tuple[float, float, float, float]
    """Left, top, right and bottom, in fractions of the photo."""
    is_crowd: bool = False
    """COCO's crowds and VOC's difficult objects, which count neither as found nor as missed."""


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
    deep_range: tuple[float, float, float] | None = None
    """If the file has over 8 bits and no setting gave its scale: its lowest and highest value,
    and the value that was taken for white."""
    numbers: Tensor | None = None
    """H×W: its mask's values, if those are class numbers. Not on a photo fitted to a model."""
    boxes: tuple[Box, ...] | None = None
    """Its annotation's objects. Not on a photo fitted to a model."""


def read_photo(
    path: Path | str,
    mask: Path | Image.Image | None = None,
    *,
    regions: Mapping[str, Path | Image.Image] | None = None,
    bits: int | None = None,
    window: tuple[float, float] | None = None,
    page: int | None = None,
    decoder: Callable[[Path], Sequence[np.ndarray] | np.ndarray] | None = None,
) -> Photo:
    """Read an image file as what it is, whatever its name, and turn it upright.

    Values of over 8 bits are scaled by the file's depth, unless `bits` says how many are in use
    or `window` gives the values of black and white. `page` chooses among several, from 1.
    `decoder` reads another format: it gives the file's pages, each H×W or H×W×3.
    """
    path = Path(path)
    if decoder is None:
        decoded = decode(path, page)
    else:
        pages = decoder(path)
        values = pages[page_index(path, len(pages), page)]
        decoded = Decoded(Image.fromarray(values) if values.dtype == np.uint8 else values)
    deep_range = None
    if isinstance(decoded.pixels, Image.Image):
        planes = np.asarray(on_black(decoded.pixels)).transpose(2, 0, 1)
        image = torch.from_numpy(np.divide(planes, 255, dtype=np.float32, order="C"))
    else:
        declared_white = 1 if decoded.pixels.dtype.kind == "f" else 2**decoded.bits - 1
        image = _scaled(decoded.pixels, declared_white, bits, window)
        if bits is None and window is None:
            low, high = (float(value * declared_white) for value in image.aminmax())
            deep_range = (low, high, declared_white)
    size = (image.shape[2], image.shape[1])
    fault, numbers = (None, None) if mask is None else _read_mask(mask, size, decoded.turn)
    others = {name: _read_mask(one, size, decoded.turn)[0] for name, one in (regions or {}).items()}
    return Photo(image, fault, others, decoded.format, deep_range, numbers)


def _scaled(
    values: np.ndarray, declared_white: int, bits: int | None, window: tuple[float, float] | None
) -> Tensor:
    planes = torch.from_numpy(np.atleast_3d(values).astype(np.float32)).permute(2, 0, 1)
    opacity: Tensor | int = 1
    if len(planes) in (2, 4):
        planes, opacity = planes[:-1], (planes[-1] / declared_white).clamp(0, 1)
    black, white = window or (0, 2**bits - 1 if bits else declared_white)
    if planes.isnan().any():
        raise Unreadable("some of its values are NaN")
    if window is None and not 0 <= planes.min() <= planes.max() <= white:
        raise Unreadable(
            f"its values run from {planes.min():g} to {planes.max():g}, outside 0 to {white}. "
            "Give the dataset the right `bits`, or `window: [BLACK, WHITE]`"
        )
    image = ((planes - black) / (white - black)).clamp(0, 1) * opacity
    return image.expand(3, -1, -1).contiguous()


def _read_mask(
    source: Path | Image.Image, size: tuple[int, int], photo_turn: Image.Transpose | None
) -> tuple[Tensor, Tensor | None]:
    """Which pixels are marked, and any class numbers."""
    try:
        decoded = Decoded(source) if isinstance(source, Image.Image) else decode(source)
    except Unreadable as error:
        # A dataset's `page` is about its photos, so that advice is cut off.
        raise Unreadable(f"its mask {str(error).partition('. Choose')[0]}") from error
    picture, numbers = Image.fromarray(marked(decoded)), class_numbers(decoded)
    # An untagged mask is taken as drawn on the upright photo, unless its shape says otherwise.
    if decoded.turn is None and photo_turn is not None and not _same_shape(picture.size, size):
        picture, numbers = picture.transpose(photo_turn), numbers and numbers.transpose(photo_turn)
    if not _same_shape(picture.size, size):
        shapes = "its mask is {}×{} and the photo {}×{}".format(*picture.size, *size)
        raise Unreadable(f"{shapes}, so they can't be aligned")
    fault = resize_mask(torch.from_numpy(np.array(picture, np.uint8) > 0), (size[1], size[0]))
    if numbers is None:
        return fault, None
    return fault, torch.from_numpy(np.array(numbers.resize(size, Image.Resampling.NEAREST)))


def _same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether one is the other scaled, to within a pixel of the smaller."""
    (width, height), (other_width, other_height) = sorted([first, second])
    return abs(width * other_height - height * other_width) <= max(other_width, other_height)
