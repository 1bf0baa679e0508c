"""The readable photos of a dataset, each known by its content."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import PLUGIN_ERRORS, Unreadable, reason
from xaibench.images import Photo, read_photo
from xaibench.keys import digest, path_digest
from xaibench.store import Current, Store
from xaibench.usercode import code_digest

Report = Callable[[str, int, int], None]
"""Shows progress: a step's name, the work done, the work in all."""


@dataclass(frozen=True)
class Facts:
    """What reading a photo once has shown."""

    pixels: str
    masks: str
    width: int
    height: int
    format: str | None
    has_mask: bool


@dataclass(frozen=True)
class Photos:
    """Photos by name. Iterating gives the names."""

    dataset: Dataset
    items: dict[str, Item]
    facts: dict[str, Facts]
    _store: Store
    _current: Current
    report: Report

    def __iter__(self) -> Iterator[str]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def digest(self) -> str:
        """Of the names, labels, groups, pixels and masks."""
        return digest(
            [(n, item.label, item.group, self.facts[n]) for n, item in self.items.items()]
        )

    def read(self, name: str, preprocessing: Preprocessing | None = None) -> Photo:
        """The photo as it is, or fitted to a model."""
        photo = self.dataset.read(self.items[name])
        return photo if preprocessing is None else preprocessing.fit(photo)

    def batch(self, names: Iterable[str], preprocessing: Preprocessing) -> torch.Tensor:
        """N×3×H×W, ready for a model."""
        return torch.stack([self.read(name, preprocessing).image for name in names])

    def cached(self, name: str, function: Callable[..., Any], *key: object) -> Any:
        """`function(photo)`, stored by the photo's pixels, the function's code and `key`."""
        base = digest("cached", code_digest(function), self.facts[name].pixels, key)
        return self._store.get(base, lambda: function(self.read(name)), self._current).load()

    def only(self, names: Iterable[str]) -> "Photos":
        items = {name: self.items[name] for name in names}
        return replace(self, items=items, facts={name: self.facts[name] for name in items})


def survey(
    dataset: Dataset, items: list[Item], store: Store, current: Current, report: Report
) -> tuple[Photos, dict[str, str]]:
    """Read what is new or changed. Also gives the reason for each photo that is skipped."""
    reader = digest("survey", dataset.fingerprint(file_contents=False), code_digest(read_photo))
    facts, skipped = {}, {}
    for done, item in enumerate(items):
        report("Reading photos", done, len(items))
        try:
            base = digest(reader, item, [_content(item.path), _content(item.mask)])
            record = store.get(base, partial(_facts, dataset, item), current)
            facts[item.name] = Facts(**record.load())
        except PLUGIN_ERRORS as error:
            skipped[item.name] = reason(error)
    report("Reading photos", len(items), len(items))
    readable = {item.name: item for item in items if item.name in facts}
    return Photos(dataset, readable, facts, store, current, report), skipped


def _content(path: Path | None) -> str | None:
    return None if path is None else path_digest(path)


def _facts(dataset: Dataset, item: Item) -> dict[str, Any]:
    photo = dataset.read(item)
    image = photo.image
    if image.ndim != 3 or len(image) != 3 or image.dtype != torch.float32:
        raise Unreadable(f"an image must be 3×H×W float32, not {image.dtype} {tuple(image.shape)}")
    if not 0 <= image.min() <= image.max() <= 1:
        raise Unreadable("an image's values must lie in [0, 1]")
    masks = [mask for mask in (photo.mask, *photo.regions.values()) if mask is not None]
    if any(mask.shape != image.shape[1:] for mask in masks):
        raise Unreadable("a mask must have its image's height and width")
    return {
        "pixels": digest(image),
        "masks": digest(photo.mask, photo.regions),
        "width": image.shape[2],
        "height": image.shape[1],
        "format": photo.format,
        "has_mask": photo.mask is not None,
    }
