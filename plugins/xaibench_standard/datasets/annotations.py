"""What is marked on a photo, as shapes, and the mask that they describe."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

from xaibench.errors import Unreadable
from xaibench.image import Box
from xaibench.names import composed, sorted_classes

_UNNAMED = "object"


@dataclass(frozen=True)
class Shape:
    """One marked region."""

    kind: Literal["box", "polygon", "line"]
    points: tuple[float, ...]
    """x and y in turn; for a box, two opposite corners."""
    label: str = ""
    is_crowd: bool = False

    def __post_init__(self) -> None:
        points = tuple(map(float, self.points))
        if not points or len(points) % 2 or (self.kind == "box" and len(points) != 4):
            raise ValueError(f"a {self.kind} has {len(points)} coordinates")
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "label", composed(self.label.strip()) or _UNNAMED)


@dataclass(frozen=True)
class Annotation:
    """All that is marked on one photo. It is part of the photo's key, so it holds nothing else."""

    shapes: tuple[Shape, ...] = ()
    size: tuple[int, int] | None = None
    """The width and height that it was drawn at, where the file says."""
    in_fractions: bool = False
    run_lengths: tuple[dict[str, Any], ...] = ()
    """Regions in COCO's run-length encoding."""
    mask_files: tuple[Path, ...] = ()
    """Mask images to join, where a photo has several."""
    mask_digests: tuple[str, ...] = ()
    """Of those files, so that the key follows their content."""
    objects: tuple[Shape, ...] | None = None
    """A box for each object, where the shapes aren't one for each."""
    categories: tuple[str, ...] = ()
    """A COCO file's classes, each at the position of its id."""

    @property
    def marked(self) -> tuple[str, ...] | None:
        """The classes on the photo. Mask images name none."""
        labels = {shape.label for shape in self.objects or self.shapes}
        return None if self.mask_files else tuple(sorted_classes(labels))

    def of_class(self, label: str) -> "Annotation":
        shapes = tuple(shape for shape in self.shapes if shape.label == label)
        regions = tuple(region for region in self.run_lengths if region["label"] == label)
        return replace(self, shapes=shapes, run_lengths=regions)

    def boxes(self, size: tuple[int, int]) -> Iterator[Box]:
        """Its objects, if it was drawn at this width and height."""
        for shape in self.objects or self.shapes:
            points = np.reshape(shape.points, (-1, 2)) / (1 if self.in_fractions else size)
            (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
            yield Box(shape.label, (left, top, right, bottom), shape.is_crowd)

    def drawn(self, size: tuple[int, int]) -> Image.Image:
        """The shapes and run lengths as a mask image of this width and height."""
        mask = np.zeros(size[::-1], bool)
        for shape in self.shapes:
            points = np.reshape(shape.points, (-1, 2)) * (size if self.in_fractions else 1)
            _draw(mask, shape.kind, points)
        for region in self.run_lengths:
            if tuple(region["size"]) != mask.shape:
                raise Unreadable("its run-length mask has another size than the photo")
            mask |= coco_region(region, mask.shape)
        return Image.fromarray(mask)


def _draw(mask: np.ndarray, kind: str, points: np.ndarray) -> None:
    if kind == "box":
        start, end = np.floor(np.sort(points, axis=0) + 0.5).astype(int)
        # A box under a pixel wide still marks one.
        (left, top), (right, bottom) = start.clip(0), np.maximum(end, start + 1).clip(0)
        mask[top:bottom, left:right] = True
        return
    if kind == "polygon" and len(points) > 2:
        region = coco_region([points.ravel().tolist()], mask.shape)
        if region.any():
            mask |= region
            return
    # A line, or a polygon too thin to hold a pixel's centre. Pillow draws nothing for one point.
    outline = Image.new("1", mask.shape[::-1])
    ImageDraw.Draw(outline).line([*points.ravel().tolist(), *points[-1].tolist()], fill=1)
    mask |= np.array(outline, np.uint8) > 0


def coco_region(region: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Polygons or run lengths, by COCO's own rules."""
    from pycocotools import mask as coco

    is_compressed = isinstance(region, dict) and isinstance(region["counts"], str)
    encoded = region if is_compressed else coco.frPyObjects(region, *shape)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # with numpy 2
        return np.asarray(np.atleast_3d(coco.decode(encoded)).any(axis=2))
