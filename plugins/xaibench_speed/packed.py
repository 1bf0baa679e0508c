"""Calling oneDNN's convolution with a weight that is laid out once."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Pair = tuple[int, int]
_ACTIVATION_OPTIONS: dict[str | None, Any] = {"hardtanh": ([0.0, 6.0], ""), "gelu": ([], "none")}


class Packed:
    """A weight in the layouts that oneDNN prefers, which depend on the input's shape."""

    def __init__(self, weight: Callable[[], Tensor], bias: Tensor | None, *geometry: Any) -> None:
        self._weight, self._bias = weight, bias  # made again when needed, as Winograd's is large
        self._size: torch.Size | None = None
        self._geometry = geometry  # stride, dilation, groups
        self._by_shape: dict[object, Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(
        self, x: Tensor, padding: Pair, activation: str | None = None, plus: Tensor | None = None
    ) -> Tensor:
        ops, place = torch.ops.mkldnn, (x.shape, padding)
        if place not in self._by_shape:
            self._by_shape[place] = self._packed_for(x.shape, padding)
        common = (self._by_shape[place], self._bias, padding, *self._geometry)
        if plus is None:
            options = _ACTIVATION_OPTIONS.get(activation, ([], ""))
            return ops._convolution_pointwise(x, *common, activation or "none", *options)
        return ops._convolution_pointwise.binary(x, plus, *common, "add", 1.0, activation, [], "")

    def _packed_for(self, shape: torch.Size, padding: Pair) -> Tensor:
        """Most shapes share a layout, and many layers their sizes."""
        call, threads = (padding, *self._geometry, shape), torch.get_num_threads()
        if self._size and (layout := _layout_for(self._size, call, threads)) in self._by_layout:
            return self._by_layout[layout]
        weight = self._weight().contiguous()
        self._size = weight.shape
        return self._by_layout.setdefault(*_pack(weight, *call))


def _pack(weight: Tensor, *call: Any) -> tuple[bytes, Tensor]:
    """The layout that oneDNN prefers for this call, and the weight in it."""
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *call)
    return torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes(), packed


@functools.lru_cache(maxsize=1024)
def _layout_for(size: torch.Size, call: tuple[Any, ...], threads: int) -> bytes:
    """Packing a blank shows it. It may depend on the number of threads."""
    return _pack(torch.empty(size), *call)[0]
