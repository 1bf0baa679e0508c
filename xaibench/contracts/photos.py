"""A dataset's readable photos, as a view that records what a job reads of them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from xaibench.contracts.data import Dataset, Item
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.image import Photo
from xaibench.keys import note_read

Progress = Callable[[str, int, int], None]
"""Shows progress: a step's name, the work done, the work in all."""


@dataclass(frozen=True)
class PhotoFacts:
    """What reading a photo once has shown."""

    pixels: str
    """A digest, equal for photos with the same pixels."""
    width: int
    height: int
    format: str | None


class PhotoSource(Protocol):
    """What the engine puts behind `Photos`."""

    dataset: Dataset
    progress: Progress

    def read(self, name: str, preprocessing: Preprocessing | None) -> Photo: ...

    def stored(self, names: list[str], function: Any, key: object, work: Callable[[], Any]) -> Any:
        """`work()` as a job on these photos, known by `function` and `key`."""

    def has(self, names: list[str], function: Any, key: object) -> bool:
        """Whether that job is stored."""

    def versions(self, function: Any, key: object) -> Iterator[Any]:
        """All stored results of that job, whatever they have read, the latest first."""


def cached_key(
    pixels: str, key: object = (), preprocessing: Preprocessing | None = None
) -> tuple[Any, ...]:
    """What `Photos.cached` knows a result by, besides its function."""
    return pixels, key, preprocessing


class _RecordingPhoto(Photo):
    """A photo whose masks enter a job's key only if the job looks at them."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("mask", "regions", "numbers", "boxes"):
            note_read("masks")
        return super().__getattribute__(name)


class Photos:
    """Photos by name. Iterating gives the names."""

    def __init__(
        self, source: PhotoSource, items: dict[str, Item], facts: dict[str, PhotoFacts]
    ) -> None:
        self._source, self._items, self._facts = source, items, facts
        self.progress: Progress = source.progress
        """Call it as `progress(step, done, total)` in a long job. A budget can then stop that."""

    def __iter__(self) -> Iterator[str]:
        note_read("names")
        return iter(self._items)

    def __len__(self) -> int:
        note_read("names")
        return len(self._items)

    @property
    def dataset(self) -> Dataset:
        """The dataset that they come from."""
        note_read("dataset", "items", "pixels", "masks")
        return self._source.dataset

    @property
    def items(self) -> dict[str, Item]:
        """Each photo's label, group, split and metadata."""
        note_read("items")
        return self._items

    @property
    def facts(self) -> dict[str, PhotoFacts]:
        """Each photo's size, file format and a digest of its pixels."""
        note_read("names", "pixels")
        return self._facts

    def only(self, names: Iterable[str]) -> "Photos":
        """The same view, narrowed to these photos."""
        items = {name: self._items[name] for name in names}
        return Photos(self._source, items, {name: self._facts[name] for name in items})

    def read(self, name: str, preprocessing: Preprocessing | None = None) -> Photo:
        """The photo as it is, or fitted to a model."""
        note_read("pixels")
        return _RecordingPhoto(**vars(self._source.read(self._items[name].name, preprocessing)))

    def batch(self, names: Iterable[str], preprocessing: Preprocessing) -> Tensor:
        """N×3×H×W, ready for a model."""
        return torch.stack([self.read(name, preprocessing).image for name in names])

    def cached(
        self,
        name: str,
        function: Callable[[Photo], Any],
        *key: object,
        preprocessing: Preprocessing | None = None,
    ) -> Any:
        """`function(photo)`, computed once and stored.

        It is known by the photo, by the function's code and the plain values and models that it
        closes over, and by `key`, which names anything else that it depends on.
        """
        key = self._key(name, key, preprocessing)
        return self._source.stored(
            [name], function, key, lambda: function(self.read(name, preprocessing))
        )

    def _key(self, name: str, key: object, preprocessing: Preprocessing | None) -> tuple[Any, ...]:
        note_read("pixels")
        return cached_key(self._facts[name].pixels, key, preprocessing)

    def cached_together(self, function: Callable[["Photos"], Any], *key: object) -> Any:
        """`function(photos)`, stored as by `cached`."""

        def work() -> Any:
            note_read("names")
            return function(self)

        return self._source.stored(list(self), function, key, work)

    def earlier(self, function: Callable[["Photos"], Any], *key: object) -> Iterator[Any]:
        """What `cached_together` has stored for other photos, the latest first.

        `function` may save work by these, but must give the same result without them.
        """
        return self._source.versions(function, key)

    def cached_in_batches(
        self,
        function: Callable[[list[Tensor]], Iterable[Any]],
        batch: int,
        preprocessing: Preprocessing | None = None,
    ) -> Iterator[Any]:
        """As `cached`, for each photo in turn. `function` gets up to `batch` images at once."""

        def take(name: str) -> Any:
            # Each photo is a job of its own, but its batch also computes the next that are missing.
            if name not in ready:
                lacking = (one for one in later if not source.has([one], function, keys[one]))
                names = [name, *itertools.islice(lacking, batch - 1)]
                values = function([self.read(one, preprocessing).image for one in names])
                ready.update(zip(names, values, strict=True))
            return ready.pop(name)

        source, keys = self._source, {name: self._key(name, (), preprocessing) for name in self}
        ready: dict[str, Any] = {}
        later = deque(keys)
        while later:
            name = later.popleft()
            yield source.stored([name], function, keys[name], partial(take, name))

    def features(self, backbone: Predictor, progress: Progress | None = None) -> Tensor:
        """A row per photo from `model.backbone()`, computed once for all trainers and analyses."""

        def extract(images: list[Tensor]) -> Tensor:
            return backbone(torch.stack(images))

        # A CPU gains little by batches, and a photo alone gives the same bits on resuming.
        batch = 1 if backbone.device.type == "cpu" else next(backbone.batches(len(self))).stop
        rows = []
        for row in self.cached_in_batches(extract, batch, backbone.preprocessing):
            rows.append(row)
            (progress or self.progress)("features", len(rows), len(self))
        return torch.stack(rows)
