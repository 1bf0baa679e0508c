"""CPU convolutions on oneDNN, with packed weights, a fused activation and sum, and Winograd."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.forward import winograd

Pair = tuple[int, int]
ACTIVATIONS: dict[str, Any] = {
    "relu": torch.relu_,
    "swish": torch.ops.aten.silu_,
    "hardswish": torch.ops.aten.hardswish_,
}
# Winograd's intermediate values are made in pieces of about this size, which stay in the cache.
_PIECE_BYTES = 4_000_000


def supports(layer: nn.Module | None) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and not (layer._forward_hooks or layer._forward_pre_hooks)
    )


class _Packed:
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
            return ops._convolution_pointwise(x, *common, activation or "none", [], "")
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


class FastConv(nn.Module):
    """`activation(convolution(x) + plus)`, differentiable with respect to its inputs only."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight = layer.weight.detach()
        self.bias = None if layer.bias is None else layer.bias.detach()
        self.activation: str | None = None
        self.kernel_size, self.stride, self.dilation = (
            layer.kernel_size,
            layer.stride,
            layer.dilation,
        )
        self.padding: Any = layer.padding
        self.groups = layer.groups

    def forward(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        if not torch.is_grad_enabled():
            return self.run(x, plus, self.padding, self.activation)
        y: Tensor = _Differentiable.apply(x, plus, self)
        return y if self.activation in (None, "relu") else ACTIVATIONS[str(self.activation)](y)

    def run(self, x: Tensor, plus: Tensor | None, padding: Pair, activation: str | None) -> Tensor:
        x = _channels_last(x)
        size = self.output_size(x, padding)
        if self._winograd_pays(len(x), *size):
            y = self._by_winograd(x, padding, size)
        elif plus is None:
            return self._direct(x, padding, activation)
        elif plus.shape == (len(x), len(self.weight), *size) and activation in (None, "relu"):
            return self._direct(x, padding, activation, _channels_last(plus))
        else:
            y = self._direct(x, padding)
        if plus is not None:
            y = y.add_(plus) if plus.shape == y.shape else y + plus
        return y if activation is None else ACTIVATIONS[activation](y)

    def output_size(self, x: Tensor, padding: Pair) -> Pair:
        axes = zip(x.shape[2:], padding, self.kernel_size, self.stride, self.dilation, strict=True)
        height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, k, s, d in axes)
        return height, width

    def input_gradient(self, upstream: Tensor, shape: torch.Size) -> Tensor:
        if self._transposed is not None:
            return self._transposed(upstream)
        like = torch.empty(shape, memory_format=torch.channels_last)
        geometry = (self.stride, self.padding, self.dilation, False, [0, 0], self.groups)
        wanted = [True, False, False]
        return torch.ops.aten.convolution_backward(
            upstream, like, self.weight, None, *geometry, wanted
        )[0]

    @cached_property
    def _transposed(self) -> "FastConv | None":
        """At stride 1, the backward pass is a convolution too, with the kernel turned round."""
        axes = zip(self.kernel_size, self.dilation, self.padding, strict=True)
        padding = tuple(d * (k - 1) - p for k, d, p in axes)
        if self.stride != (1, 1) or min(padding) < 0:
            return None
        grouped = self.weight.unflatten(0, (self.groups, -1))
        turned = grouped.transpose(1, 2).flatten(0, 1).flip(2, 3)
        return FastConv(
            _bare(turned, None, padding=padding, dilation=self.dilation, groups=self.groups)
        )

    @cached_property
    def _direct(self) -> _Packed:
        return _Packed(self.weight.detach, self.bias, self.stride, self.dilation, self.groups)

    @cached_property
    def _mixer(self) -> _Packed:
        bias = None if self.bias is None else winograd.transformed_bias(self.bias)
        return _Packed(
            partial(winograd.transformed_weight, self.weight), bias, (1, 1), (1, 1), winograd.POINTS
        )

    def _winograd_pays(self, count: int, height: int, width: int) -> bool:
        """It needs enough channels to repay the transforms, and pixels to repay larger weights."""
        plain = (self.kernel_size, self.stride, self.dilation, self.groups) == (
            (3, 3),
            (1, 1),
            (1, 1),
            1,
        )
        channels = min(self.weight.shape[:2])
        saves = winograd.POINTS * winograd.tile_count(height, width) < 5 * height * width
        return (
            plain
            and saves
            and max(self.padding) <= 2
            and 32 <= channels <= 2 * count * height * width
        )

    def _by_winograd(self, x: Tensor, padding: Pair, size: Pair) -> Tensor:
        (height, width), (above, beside) = size, padding
        tile_bytes = 4 * winograd.POINTS * max(self.weight.shape[:2])
        tiles = max(_PIECE_BYTES // tile_bytes, min(self.weight.shape[:2]))

        def piece(images: Tensor, top: int, bottom: int) -> Tensor:
            first, last = top - above, bottom + 2 - above
            margins = ((max(0, -first), max(0, last - x.shape[2])), (beside, beside))
            points = winograd.to_points(images[:, :, max(0, first) : last], margins)
            return winograd.from_points(
                self._mixer(points, (0, 0)), len(images), bottom - top, width
            )

        count = max(1, tiles // winograd.tile_count(height, width))
        rows = 4 * max(1, tiles // math.ceil(width / 4))
        if count >= len(x) and rows >= height:
            return piece(x, 0, height)
        y = torch.empty(len(x), len(self.weight), *size, memory_format=torch.channels_last)
        for start in range(0, len(x), count):
            for top in range(0, height, rows):
                bottom, chosen = min(top + rows, height), slice(start, start + count)
                y[chosen, :, top:bottom] = piece(x[chosen], top, bottom)
        return y


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, plus: Tensor | None, layer: FastConv) -> Tensor:
        relu = layer.activation == "relu"
        y = layer.run(x, plus, layer.padding, "relu" if relu else None)
        ctx.layer, ctx.shape = layer, x.shape
        ctx.save_for_backward(*[y] * relu)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        for y in ctx.saved_tensors:
            upstream = torch.ops.aten.threshold_backward(_channels_last(upstream), y, 0)
        for_x, for_plus, _ = ctx.needs_input_grad
        gradient = ctx.layer.input_gradient(upstream, ctx.shape) if for_x else None
        return gradient, upstream if for_plus else None, None


class FastLinear(nn.Linear):
    """A linear layer over many tokens, as a 1×1 convolution. On AMD that is twice as fast."""

    @cached_property
    def _convolution(self) -> FastConv:
        return FastConv(_bare(self.weight[:, :, None, None], self.bias))

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3:
            return super().forward(input)
        tokens = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return self._convolution(tokens).permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def _bare(weight: Tensor, bias: Any, groups: int = 1, **geometry: Any) -> nn.Conv2d:
    outputs, inputs, height, width = weight.shape
    layer = nn.Conv2d(
        inputs * groups, outputs, (height, width), groups=groups, device="meta", **geometry
    )
    layer.weight, layer.bias = nn.Parameter(weight), bias
    return layer


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
