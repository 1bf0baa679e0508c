"""Calling oneDNN's convolution with a weight that is laid out once."""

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
        def pack(weight: Tensor) -> tuple[bytes, Tensor]:
            ops, self._size = torch.ops.mkldnn, weight.shape
            packed = ops._reorder_convolution_weight(
                weight.contiguous(), padding, *self._geometry, shape
            )
            return ops._get_mkldnn_serialized_md(packed).numpy().tobytes(), packed

        # Packing a blank shows the layout, which most shapes share.
        if (
            self._size is not None
            and (layout := pack(torch.empty(self._size))[0]) in self._by_layout
        ):
            return self._by_layout[layout]
        return self._by_layout.setdefault(*pack(self._weight()))
