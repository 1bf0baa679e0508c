"""Telling where on the image the places of a network's inner values lie."""

import math

import torch
from torch import Tensor

from xaibench_zennit.calls import Call


class Grids:
    """The grids that a network has cut the image into, and which of its tokens are patches."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self._convolved: list[tuple[int, int]] = []
        self._patches: dict[int, list[int]] = {}
        """For a count of tokens that includes class or register tokens, which are the patches."""

    def note(self, call: Call, signals: list[Tensor], result: Tensor) -> None:
        if call.name == "conv2d" and result.ndim == 4:
            self._convolved.append((result.shape[2], result.shape[3]))
        if not call.name.startswith(("cat", "concat")) or result.ndim != 3:
            return
        longest = max(signals, key=Tensor.numel)
        if longest.shape[2] == result.shape[2]:
            parts = call.tensors
            counts = [part.numel() // result.shape[2] for part in parts]
            position = [part is longest for part in parts].index(True)
            inside = self._patches.get(counts[position], range(counts[position]))
            # Blocks may split the tokens and join them again, which moves none.
            self._patches.setdefault(sum(counts), [sum(counts[:position]) + n for n in inside])

    def channel_axis(self, shape: torch.Size) -> int:
        """For a step that doesn't show it."""
        known = self._known()
        return 1 if len(shape) == 4 and shape[2:] in known and shape[1:3] not in known else -1

    def as_map(self, places: Tensor) -> Tensor | None:
        """As h×w, for a value summed over its channels. None for windows, or for a summary."""
        if places.ndim == 3 and len(places) == 1 and places.shape[1:] in self._known():
            return places[0]
        if places.ndim != 2 or 1 not in places.shape:
            return None
        tokens = places.flatten()[self._patches.get(places.numel(), slice(None))]
        grid = next((grid for grid in self._known() if math.prod(grid) == len(tokens)), None)
        return tokens.view(grid) if grid else None

    def _known(self) -> list[tuple[int, int]]:
        """The convolutions' grids and what merging makes of them; or else square patches."""
        if self._convolved:
            bases, steps = dict.fromkeys(self._convolved), [1, 2, 4, 8]
        else:
            bases, steps = {self._size: None}, list(range(1, max(self._size)))
        grids = [(math.ceil(h / n), math.ceil(w / n)) for n in steps for h, w in bases]
        return [grid for grid in grids if grid != (1, 1)]
