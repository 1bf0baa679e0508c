"""The readable photos of a dataset, each known by its content."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import PLUGIN_ERRORS, InputError, Unreadable, reason
from xaibench.imaging.images import Photo, read_photo
from xaibench.keys import digest, path_digest
from xaibench.storage.store import Current, Store
from xaibench.usercode import code_digest

Report = Callable[[str, int, int], None]
"""Shows progress: a step's name, the work done, the work in all."""
_FITTED_BYTES = 400_000_000
# The most of its file's range that 14-bit data, stored in 16 bits, can fill.
_SLIVER = 0.25


@dataclass(frozen=True)
class Facts:
    """What reading a photo once has shown."""

    pixels: str
    masks: str
    width: int
    height: int
    format: str | None
    has_mask: bool
    deep_range: list[float] | None = None
    """As in `Photo`."""


class _Fitted:
    """Large photos at the models' sizes, as many as fit, so that each is decoded once."""

    def __init__(self) -> None:
        self.photos: dict[object, Photo] = {}
        self._room = _FITTED_BYTES

    @staticmethod
    def key(name: str, preprocessing: Preprocessing) -> object:
        return name, preprocessing.model_dump_json(exclude={"mean", "std"})

    def offer(self, name: str, photo: Photo, preprocessing: Preprocessing) -> None:
        size, key = 12 * math.prod(preprocessing.size), self.key(name, preprocessing)
        # One that is hardly larger than the model's size is decoded in no time.
        if key not in self.photos and size <= min(self._room, photo.image.nbytes / 4):
            self.photos[key], self._room = preprocessing.fit(photo), self._room - size


@dataclass(frozen=True)
class Photos:
    """Photos by name. Iterating gives the names."""

    dataset: Dataset
    items: dict[str, Item]
    facts: dict[str, Facts]
    _store: Store
    _current: Current
    _fitted: _Fitted
    report: Report

    def __iter__(self) -> Iterator[str]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def digest(self) -> str:
        """Of the names, labels, groups, metadata, pixels and masks."""
        return digest(
            [
                (name, item.label, item.group, item.metadata, self.facts[name])
                for name, item in self.items.items()
            ]
        )

    def read(self, name: str, preprocessing: Preprocessing | None = None) -> Photo:
        """The photo as it is, or fitted to a model."""
        if preprocessing is None:
            return self.dataset.read(self.items[name])
        key, kept = _Fitted.key(name, preprocessing), self._fitted.photos
        if key not in kept:
            photo = self.read(name)
            self._fitted.offer(name, photo, preprocessing)
            if key not in kept:
                return preprocessing.fit(photo)
        return copy.deepcopy(kept[key])

    def batch(self, names: Iterable[str], preprocessing: Preprocessing) -> torch.Tensor:
        """N×3×H×W, ready for a model."""
        return torch.stack([self.read(name, preprocessing).image for name in names])

    def cached(
        self,
        name: str,
        function: Callable[[Photo], Any],
        *key: object,
        preprocessing: Preprocessing | None = None,
    ) -> Any:
        """`function(photo)`, stored by the photo's pixels, the function's code and `key`."""
        base = digest("cached", code_digest(function), self.facts[name].pixels, key, preprocessing)
        read = partial(self.read, name, preprocessing)
        return self._store.get(base, lambda: function(read()), self._current).load()

    def only(self, names: Iterable[str]) -> "Photos":
        items = {name: self.items[name] for name in names}
        return replace(self, items=items, facts={name: self.facts[name] for name in items})


def survey(
    dataset: Dataset,
    items: list[Item],
    store: Store,
    current: Current,
    report: Report,
    wanted: Callable[[Item], list[Preprocessing]],
) -> tuple[Photos, dict[str, str]]:
    """Read what is new or changed. Also gives the reason for each photo that is skipped.

    `wanted` says at which sizes a photo will be needed.
    """
    reader = digest("survey", dataset.fingerprint(file_contents=False), code_digest(read_photo))
    facts, skipped, fitted = {}, {}, _Fitted()

    def read(item: Item) -> dict[str, Any]:
        found = _facts(photo := dataset.read(item))
        for preprocessing in wanted(item):
            fitted.offer(item.name, photo, preprocessing)
        return found

    for done, item in enumerate(items):
        report("Reading photos", done, len(items))
        try:
            base = digest(reader, item, [_content(item.path), _content(item.mask)])
            facts[item.name] = Facts(**store.get(base, partial(read, item), current).load())
        except PLUGIN_ERRORS as error:
            skipped[item.name] = reason(error)
    report("Reading photos", len(items), len(items))
    _check_range(list(facts.values()))
    readable = {item.name: item for item in items if item.name in facts}
    return Photos(dataset, readable, facts, store, current, fitted, report), skipped


def _check_range(facts: list[Facts]) -> None:
    """Stop if the deep files, taken together, would reach the model as nearly one shade."""
    ranges = [fact.deep_range for fact in facts if fact.deep_range]
    for white in {white for _, _, white in ranges}:
        alike = [each for each in ranges if each[2] == white]
        low, high = min(each[0] for each in alike), max(each[1] for each in alike)
        is_one_among_others = len(alike) == 1 < len(facts)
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


def _content(path: Path | None) -> str | None:
    return None if path is None else path_digest(path)


def _facts(photo: Photo) -> dict[str, Any]:
    image = photo.image
    if image.ndim != 3 or len(image) != 3 or image.dtype != torch.float32:
        raise Unreadable(f"an image must be 3×H×W float32, not {image.dtype} {tuple(image.shape)}")
    if not 0 <= image.min() <= image.max() <= 1:
        raise Unreadable("an image's values must lie in [0, 1]")
    masks = [mask for mask in (photo.mask, *photo.regions.values()) if mask is not None]
    if any(mask.shape != image.shape[1:] for mask in masks):
        raise Unreadable("a mask must have its image's height and width")
    return {
        "deep_range": photo.deep_range and list(photo.deep_range),
        "pixels": digest(image),
        "masks": digest(photo.mask, photo.regions),
        "width": image.shape[2],
        "height": image.shape[1],
        "format": photo.format,
        "has_mask": photo.mask is not None,
    }
