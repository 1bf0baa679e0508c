"""From an image file to its pixels, with all of their bits."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from xaibench.errors import Unreadable

MAX_PIXELS = 120_000_000
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_OFFSET = 24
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
class Decoded:
    """One upright page of a file."""

    pixels: Image.Image | np.ndarray
    """A picture of up to 8 bits; or deeper values, H×W or H×W×C (grey or RGB, then any alpha)."""
    format: str | None = None
    turn: Image.Transpose | None = None
    """What made it upright."""
    bits: int = 16
    """The depth that the file declares for deeper integers."""


def decode(path: Path, page: int | None = None) -> Decoded:
    """Read a file as what it is, whatever its name."""
    try:
        with path.open("rb") as stream:
            header = stream.read(_PNG_DEPTH_OFFSET + 1)
        if not header:
            raise Unreadable(f"{path.name} is empty")
        with warnings.catch_warnings(action="ignore"):
            if header.startswith(_TIFF_SIGNATURES):
                return _decode_tiff(path, page)
            with Image.open(path) as picture:
                # The further frames of a phone's JPEG are previews and depth maps.
                frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
                picture.seek(page_index(path, frames, page))
                if picture.format == "PNG" and header[_PNG_DEPTH_OFFSET] == 16:
                    return _decode_deep_png(path, picture)
                return _decode_picture(picture)
    except Image.DecompressionBombError:
        raise Unreadable(f"{path.name} has over {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise Unreadable(f"{path.name} is not an image that Pillow can read") from None
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise Unreadable(f"{path.name} can't be read: {error}") from error


def page_index(path: Path, count: int, page: int | None) -> int:
    """The position of `page`, which counts from 1 and may be left out for a single page."""
    if page is None and count > 1:
        raise Unreadable(
            f"{path.name} has {count} pages or frames, and only one can be used. "
            "Choose it in the dataset, as in `page: 1`"
        )
    if (page or 1) > count:
        raise Unreadable(f"{path.name} has no page {page or 1}: it has {count}")
    return (page or 1) - 1


def on_black(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        black = Image.new("RGBA", picture.size, "black")
        picture = Image.alpha_composite(black, picture.convert("RGBA"))
    return picture.convert("RGB")


def _decode_picture(picture: Image.Image) -> Decoded:
    _check_size(*picture.size)
    turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    ImageOps.exif_transpose(picture, in_place=True)
    return Decoded(np.array(picture) if picture.mode[0] in "IF" else picture, picture.format, turn)


def _decode_deep_png(path: Path, picture: Image.Image) -> Decoded:
    """Pillow would keep only the upper 8 bits of a colour."""
    import imagecodecs

    _check_size(*picture.size)
    turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    return Decoded(_turned(imagecodecs.png_decode(path.read_bytes()), turn), "PNG", turn)


def _decode_tiff(path: Path, page: int | None) -> Decoded:
    with tifffile.TiffFile(path) as file:
        stored = [each.aspage() for each in file.pages]
        pages = [each for each in stored if not (each.is_reduced or each.is_mask)] or stored
        # Previews and the levels of a pyramid aren't always marked as such.
        widest = max((each.imagewidth for each in pages), default=0)
        pages = [each for each in pages if 2 * each.imagewidth > widest + 1] or pages
        chosen = pages[page_index(path, len(pages), page)]
        if chosen.bitspersample <= 8:
            with Image.open(path) as picture:
                picture.seek(stored.index(chosen))
                return _decode_picture(picture)
        _check_size(chosen.imagewidth, chosen.imagelength)
        turn = _TURNS.get(chosen.tags.valueof("Orientation", 1))
        values = _turned(_tiff_values(chosen), turn)
        # Wider integers are a container for 16 bits: no camera gives more.
        return Decoded(values, "TIFF", turn, min(chosen.bitspersample, 16))


def _tiff_values(page: tifffile.TiffPage) -> np.ndarray:
    kinds = tifffile.PHOTOMETRIC
    colours = {kinds.MINISWHITE: 1, kinds.MINISBLACK: 1, kinds.RGB: 3}.get(kinds(page.photometric))
    has_alpha = any(page.extrasamples)
    if page.imagedepth > 1 or colours != page.samplesperpixel - has_alpha:
        raise ValueError(f"its {page.samplesperpixel} channels are neither grey nor RGB")
    values = page.asarray()
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)
    if page.photometric == kinds.MINISWHITE and values.dtype.kind == "u" and not has_alpha:
        return 2**page.bitspersample - 1 - values
    if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return values[..., :-1]  # its colours are already on black
    return values


def _turned(values: np.ndarray, turn: Image.Transpose | None) -> np.ndarray:
    if turn is None:
        return values
    planes = np.moveaxis(np.atleast_3d(values), 2, 0).astype(np.float32)
    turned = [np.asarray(Image.fromarray(plane).transpose(turn)) for plane in planes]
    return np.dstack(turned).astype(values.dtype)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
