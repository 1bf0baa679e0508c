"""Reading, resizing and drawing photos, masks and maps."""

from xaibench.image.fills import Fill, filled
from xaibench.image.pictures import outline, overlay, stretched, to_picture
from xaibench.image.reading import IMAGE_SUFFIXES, Box, Photo, read_photo, resize, resize_mask
from xaibench.image.resampling import Interpolation
