"""The small grey pictures by which photos are compared."""

from collections.abc import Callable

import torch
from torch import Tensor

import xaibench
from xaibench.image import as_bytes, resize

SIDE = 96
"""A thumbnail's width and height."""


def thumbnail(photo: xaibench.Photo) -> Tensor:
    return as_bytes(resize(photo.image.mean(0), (SIDE, SIDE)))


class Thumbnails:
    """The thumbnails of different photos, by index. Each is loaded when it is first needed."""

    def __init__(self, ids: Tensor, aspects: Tensor, load: Callable[[int], Tensor]) -> None:
        self.ids = ids
        """A hash of each photo's pixels, by which a later search knows it again."""
        self.aspects = aspects
        """Each photo's width over its height."""
        self._load = load
        self._pixels = torch.empty(len(ids), SIDE, SIDE, dtype=torch.uint8)
        self._is_loaded = torch.zeros(len(ids), dtype=torch.bool)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Tensor) -> Tensor:
        for row in rows[~self._is_loaded[rows]].unique().tolist():
            self._pixels[row] = self._load(row)
        self._is_loaded[rows] = True
        return self._pixels[rows]

    def only(self, rows: Tensor) -> "Thumbnails":
        return Thumbnails(self.ids[rows], self.aspects[rows], lambda n: self[rows[n, None]][0])
