"""Boxes and regions on a small picture of a photo."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from xaibench.image import outline, resize_mask

# Bright on dark and on grey parts, and unlike the cyan of a true mask.
_COLOURS = ("#ffb000", "#ff5fd2", "#7dff4d", "#ff5a4d", "#fff44d", "#b79bff")
_LEAST_SIDE = 192
_TINT = 0.3
_MOST_CAPTIONS = 3
"""More would hide the photo."""


def _enlarged(picture: Image.Image) -> Image.Image:
    """So that lines and letters hide little of a small photo."""
    factor = max(1, _LEAST_SIDE // max(picture.size))
    size = (picture.width * factor, picture.height * factor)
    return picture.convert("RGB").resize(size, Image.Resampling.NEAREST)


def _write(picture: Image.Image, text: str, x: float, y: float, colour: str) -> None:
    """Above a point, but inside the picture."""
    pen = ImageDraw.Draw(picture)
    _, _, width, height = pen.textbbox((0, 0), text)
    x, y = max(0, min(x, picture.width - width - 2)), max(0, y - height - 2)
    pen.rectangle((x, y, x + width + 2, y + height + 1), fill=colour)
    pen.text((x + 1, y), text, fill="black")


def with_boxes(picture: Image.Image, boxes: Sequence[tuple[int, str, list[float]]]) -> Image.Image:
    """Each has a class, a caption and edges in fractions. The first is drawn on top, and bold."""
    picture = _enlarged(picture)
    for rank, (index, caption, edges) in reversed(list(enumerate(boxes))):
        corners = np.sort(np.clip(edges, 0, 1).reshape(2, 2), axis=0) * picture.size
        left, top, right, bottom = corners.ravel().tolist()
        colour = _COLOURS[index % len(_COLOURS)]
        ImageDraw.Draw(picture).rectangle((left, top, right, bottom), None, colour, 1 + (rank == 0))
        if rank < _MOST_CAPTIONS:
            _write(picture, caption, left, top, colour)
    return picture


def with_regions(picture: Image.Image, regions: Sequence[tuple[int, str, Tensor]]) -> Image.Image:
    """Each has a class, a caption and an H×W mask."""
    picture, captions = _enlarged(picture), []
    for index, caption, mask in regions:
        shown, colour = resize_mask(mask, picture.size[::-1]), _COLOURS[index % len(_COLOURS)]
        opacity = (255 * (_TINT * shown + outline(shown))).byte().numpy()
        picture.paste(colour, mask=Image.fromarray(opacity))
        top, left = shown.nonzero()[0].tolist()
        captions.append((caption, left, top - 1, colour))
    for text, left, top, colour in captions:
        if text:
            _write(picture, text, left, top, colour)
    return picture
