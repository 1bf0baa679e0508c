"""Which pixels of a mask image are marked."""

import numpy as np
from PIL import Image

from xaibench.image.decoding import Decoded, on_black

# Values that all lie below this are class numbers, not shades.
_LABEL_VALUES = 32
# What segmentation datasets write beside class numbers for "don't score this pixel".
_IGNORE = 255
# Fewer pixels of one shade can be level with their neighbours by chance.
_LEAST_FLAT_PIXELS = 16


def marked(mask: Decoded) -> np.ndarray:
    """H×W, true on every kind of fault."""
    if isinstance(mask.pixels, np.ndarray):
        planes = np.atleast_3d(mask.pixels)
        return _marked_values(planes[..., : 3 if planes.shape[2] > 2 else 1].max(axis=2))
    picture = mask.pixels
    if picture.mode in ("1", "L") and not picture.has_transparency_data:
        return _marked_values(np.array(picture, np.uint8))
    colours = np.array(on_black(picture))
    values = colours.max(axis=2)
    if picture.mode == "P":
        indices = np.array(picture)
        if (values != colours.min(axis=2)).any():
            return np.asarray((indices > 0) & (indices != _IGNORE))
        if (values != indices).any():  # else it is a grey image that was saved with a palette
            values[indices == _IGNORE] = 0
    if not values.any() and picture.has_transparency_data:
        values = _opacity(picture)
    return _marked_values(values)


def class_numbers(mask: Decoded) -> Image.Image | None:
    """Its values or palette indices, unless it has colours or is a plain mask of 0 and 255."""
    values = np.atleast_3d(np.asarray(mask.pixels))[..., :3]
    is_grey = values.shape[2] == 1 or (values == values[..., :1]).all()
    if not is_grey or values.dtype.kind not in "iu" or values.max() > _IGNORE:
        return None
    has_numbers = ((values > 0) & (values < _IGNORE)).any()
    return Image.fromarray(values[..., 0].astype(np.uint8)) if has_numbers else None


def _opacity(picture: Image.Image) -> np.ndarray:
    alpha = np.array(picture.convert("RGBA").getchannel("A"))
    return np.asarray(alpha - alpha.min())


def _marked_values(values: np.ndarray) -> np.ndarray:
    shades = np.unique(values[values > 0])
    if len(shades) <= 1:
        return np.asarray(values > 0)
    if (shades % 1).any():
        return np.asarray(values >= shades[-1] / 2)
    if shades[shades != _IGNORE].max() < _LABEL_VALUES:
        return np.asarray((values > 0) & (values != _IGNORE))
    faintest = _faintest_fault(values, shades) if values.min() == 0 else shades[-1]
    return np.asarray(values >= faintest / 2)


def _faintest_fault(values: np.ndarray, shades: np.ndarray) -> float:
    """The lowest shade that stands for a kind of fault, and isn't a soft edge or JPEG noise."""
    from scipy import ndimage

    inside = values > 0
    shade_of_pixel = np.searchsorted(shades, values[inside])
    # On a soft edge, a pixel has a brighter neighbour. Inside a region, it has none.
    is_top = (ndimage.maximum_filter(values, 3) == values)[inside]
    is_flat = is_top & (ndimage.minimum_filter(values, 3) == values)[inside]
    pixels, tops, flats = (np.bincount(shade_of_pixel, kept) for kept in (None, is_top, is_flat))
    is_region = 2 * tops > pixels
    if not is_region.all():
        # Where there are edges or noise, a stray bright pixel is no region.
        is_region &= (flats >= _LEAST_FLAT_PIXELS) & (shades >= _LABEL_VALUES)
    return float(shades[is_region].min(initial=shades[-1]))
