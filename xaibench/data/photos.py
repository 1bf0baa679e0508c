"""Reading a dataset's photos, each as seldom as memory allows."""

import copy
import math
from typing import TypedDict

import torch

from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import InputError, Unreadable
from xaibench.image import Photo
from xaibench.keys import digest, recording

_CACHE_BYTES = 400_000_000
# The most of its file's range that 14-bit data, stored in 16 bits, can fill.
_SLIVER = 0.25
_BYTES_PER_PIXEL = 12  # three channels of float32
# A photo that shrinks by less than this factor is decoded in no time, and isn't kept.
_LEAST_SHRINKING = 4


class PhotoDescription(TypedDict):
    """What a run needs to know of a photo without reading it again."""

    pixels: str
    masks: str
    """Like `pixels`, a digest."""
    width: int
    height: int
    format: str | None
    has_mask: bool
    deep_range: list[float] | None
    """As `Photo.deep_range`."""


class PhotoReader:
    """Keeps large photos at the models' sizes, as many as fit, so that each is decoded once."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._cache: dict[object, Photo] = {}
        self._room = _CACHE_BYTES

    def read(self, item: Item, preprocessing: Preprocessing | None = None) -> Photo:
        """The photo as it is, or fitted to a model."""
        if preprocessing and (fitted := self._cache.get(_cache_key(item, preprocessing))):
            return copy.deepcopy(fitted)
        # What the dataset reads for it has gone into the photo's pixels, and so into every key.
        with recording():
            photo = self.dataset.read(item)
            if preprocessing is None:
                return photo
            return copy.deepcopy(self.keep(item, photo, preprocessing)) or preprocessing.fit(photo)

    def keep(self, item: Item, photo: Photo, preprocessing: Preprocessing) -> Photo | None:
        """The fitted photo, if it is worth keeping and there is room for it."""
        key = _cache_key(item, preprocessing)
        size = _BYTES_PER_PIXEL * math.prod(preprocessing.size)
        if key not in self._cache and size <= min(
            self._room, photo.image.nbytes / _LEAST_SHRINKING
        ):
            self._cache[key], self._room = preprocessing.fit(photo), self._room - size
        return self._cache.get(key)


def _cache_key(item: Item, preprocessing: Preprocessing) -> object:
    return item.name, preprocessing.model_dump_json(exclude={"mean", "std"})


def describe(photo: Photo) -> PhotoDescription:
    """Raises `Unreadable` for a photo that breaks the contract of `Photo`."""
    image = photo.image
    if image.ndim != 3 or len(image) != 3 or image.dtype != torch.float32:
        raise Unreadable(f"an image must be 3×H×W float32, not {image.dtype} {tuple(image.shape)}")
    if not 0 <= image.min() <= image.max() <= 1:
        raise Unreadable("an image's values must lie in [0, 1]")
    masks = [mask for mask in (photo.mask, *photo.regions.values()) if mask is not None]
    if any(mask.shape != image.shape[1:] for mask in masks):
        raise Unreadable("a mask must have its image's height and width")
    return {
        "deep_range": list(photo.deep_range) if photo.deep_range else None,
        "pixels": digest(image),
        "masks": digest(photo.mask, photo.regions, photo.numbers, photo.boxes),
        "width": image.shape[2],
        "height": image.shape[1],
        "format": photo.format,
        "has_mask": photo.mask is not None,
    }


def check_range(descriptions: list[PhotoDescription]) -> None:
    """Stop if the deep files, taken together, would reach the model as nearly one shade."""
    ranges = [one["deep_range"] for one in descriptions if one["deep_range"]]
    for white in {white for _, _, white in ranges}:
        alike = [each for each in ranges if each[2] == white]
        low, high = min(each[0] for each in alike), max(each[1] for each in alike)
        is_one_among_others = len(alike) == 1 < len(descriptions)
        if high - low > _SLIVER * white or is_one_among_others:
            continue
        choices = f"`window: [{low:g}, {high:g}]` to stretch them from black to white"
        if white > 1 and high <= _SLIVER * white:
            bits = max(8, 2 * math.ceil(round(high).bit_length() / 2))
            choices = f"`bits: {bits}` if that is the camera's depth, {choices}"
        raise InputError(
            f"The {len(alike)} photos of over 8 bits use only the values {low:g} to {high:g} of 0 "
            f"to {white:g}, so the model would see them with hardly any contrast. Tell the dataset "
            f"how your own pipeline scales them: {choices}, or `window: [0, {white:g}]` to leave "
            "them as they are."
        )
