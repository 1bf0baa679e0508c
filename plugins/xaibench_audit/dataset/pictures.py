"""Photos as the audit's figures show them."""

from PIL.Image import Image

from xaibench.contracts import Photos
from xaibench.image import to_picture

_LONGEST_SIDE = 256


def captioned(photos: Photos, name: str, *facts: str | None) -> tuple[Image, str]:
    """A cell for `picture_grid`: a small photo, with its file's name and a line for each fact."""
    picture = to_picture(photos.read(name).image)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture, "\n".join(filter(None, [name.rpartition("/")[2], *facts]))
