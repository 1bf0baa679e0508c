"""What the datasets of photo files share: finding the files, and reading one with its mask."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator

import xaibench
from xaibench.image import Box
from xaibench.names import is_run_folder
from xaibench_standard.datasets import formats
from xaibench_standard.datasets.annotations import Annotation, Shape

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information"),
    *("desktop.ini", "thumbs.db"),
}


class PhotoFiles(xaibench.Dataset):
    """A dataset whose photos are files. An item's recipe is its annotation, if it has one."""

    # Each photo's item holds what these say of it.
    not_in_key = ("masks", "file", "columns")
    masks: Path | None = None
    """A COCO file, or a folder of mask images or of COCO, VOC, YOLO or LabelMe annotations."""
    bits: int | None = Field(None, ge=1, le=32)
    """How many bits are in use in files of over 8, such as 12; by default all."""
    window: tuple[float, float] | None = None
    """In place of `bits`: the values of black and white. Those beyond are clipped."""
    page: PositiveInt | None = None
    """Which page or frame to read where files have several, from 1."""

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.bits and self.window:
            raise ValueError("give `bits` or `window`, not both")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("`window` is [black, white], with black below white")
        return self

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        if item.path is None:
            return super().read(item)
        read = partial(formats.read, item.path, bits=self.bits, window=self.window, page=self.page)
        annotation = item.recipe
        if not isinstance(annotation, Annotation):
            return read(item.mask)
        if annotation.mask_files:
            first, *others = map(read, annotation.mask_files)
            masks = [photo.mask for photo in (first, *others) if photo.mask is not None]
            return replace(first, mask=torch.stack(masks).any(0), numbers=None)
        return _annotated(read, annotation)


def _annotated(read: Callable[..., xaibench.Photo], annotation: Annotation) -> xaibench.Photo:
    """With the mask, the boxes and, where it marks several classes, a region for each."""
    labels = annotation.marked or ()
    parts = {label: annotation.of_class(label) for label in labels if len(labels) > 1}
    if not (size := annotation.size):
        photo = read(None)
        size = (photo.image.shape[2], photo.image.shape[1])
        mask, *regions = (
            torch.from_numpy(np.array(one.drawn(size)) > 0) for one in (annotation, *parts.values())
        )
        photo = replace(photo, mask=mask, regions=dict(zip(parts, regions, strict=True)))
        return replace(photo, boxes=tuple(annotation.boxes(size)))
    # Like a mask image, it may have been drawn on a scaled or unturned copy.
    photo = read(annotation.drawn(size), regions={k: one.drawn(size) for k, one in parts.items()})
    boxes = tuple(annotation.boxes(size))
    if (size[0] - size[1]) * (photo.image.shape[2] - photo.image.shape[1]) < 0:
        boxes = tuple(_turned(read, boxes, size))
    return replace(photo, boxes=boxes)


def _turned(
    read: Callable[..., xaibench.Photo], boxes: tuple[Box, ...], size: tuple[int, int]
) -> Iterator[Box]:
    """Boxes that were drawn before the photo was turned upright by its EXIF tag.

    Reading a mask of the top left quarter shows which way it was turned.
    """
    corner = Annotation((Shape("box", (0, 0, 0.5, 0.5)),), in_fractions=True).drawn(size)
    mask = np.asarray(read(corner).mask)
    for box in boxes:
        down, across = np.array(box.edges[::2]), np.array(box.edges[1::2])
        top, bottom = sorted((down if mask[0].any() else 1 - down).tolist())
        left, right = sorted((across if mask[:, 0].any() else 1 - across).tolist())
        yield replace(box, edges=(left, top, right, bottom))


def files_below(folder: Path, skipped: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All but hidden files, system files and run folders. Follows links, but not in circles."""
    skipped |= {folder.resolve()}
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in skipped and not is_run_folder(entry):
            yield from files_below(entry, skipped)
