"""Reading, resizing and drawing photos, masks and maps."""

from xaibench.image.fills import Fill, filled
from xaibench.image.pictures import (
    HEAT_COLOURS,
    OUTLINE_COLOUR,
    SIGNED_COLOURS,
    as_bytes,
    coloured,
    encoded,
    outline,
    overlay,
    stretched,
    to_picture,
)
from xaibench.image.reading import IMAGE_SUFFIXES, Box, Photo, read_photo
from xaibench.image.resizing import Interpolation, resize, resize_mask
