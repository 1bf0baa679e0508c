"""CPU convolutions on oneDNN, with packed weights, a fused activation and sum, and Winograd."""

import math
import operator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

from xaibench_speed import winograd
from xaibench_speed.packed import Packed, Pair
from xaibench_speed.steps import is_customised

_ACTIVATIONS: dict[str, Any] = {
    "relu": nn.functional.relu,
    "swish": nn.functional.silu,
    "hardswish": nn.functional.hardswish,
    "hardtanh": nn.functional.relu6,
    "gelu": lambda x, inplace=False: nn.functional.gelu(x),
}
# Winograd's intermediate values are made in pieces of about this size, which stay in the cache.
_PIECE_BYTES = 4_000_000
# Its transforms are repaid if it leaves under this share of the multiplications, and if the layer
# has so many weights per place of the kernel and channel, as one from 64 to 64 channels has.
_MOST_PRODUCTS, _LEAST_WEIGHTS_PER_CHANNEL = 0.56, 32


def supports(layer: nn.Module | None) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and not is_customised(layer)
    )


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
        plain = (self.stride, self.dilation, self.groups) == ((1, 1), (1, 1), 1)
        self._scheme: Any = winograd.SCHEMES.get(self.kernel_size) if plain else None

    def forward(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        if not has_torch_function((x,)):
            return self._activated(x, plus, self.activation)
        # Whoever watches the network's calls sees one step, and then the activation.
        step: Any = self.conv2d if plus is None else self.add
        y: Tensor = handle_torch_function(step, (x,), x, plus)
        if self.activation is None:
            return y
        y = _ACTIVATIONS[self.activation](y, inplace=not y.requires_grad)
        return y

    def conv2d(self, x: Tensor, plus: None) -> Tensor:
        return self._activated(x, plus, None)

    def add(self, x: Tensor, plus: Tensor) -> Tensor:
        return self._activated(x, plus, None)

    def _activated(self, x: Tensor, plus: Tensor | None, activation: str | None) -> Tensor:
        varies = x.requires_grad or (plus is not None and plus.requires_grad)
        if not (varies and torch.is_grad_enabled()):
            return self.run(x, plus, self.padding, activation)
        y: Tensor = _Differentiable.apply(x, plus, self, activation == "relu")
        return y if activation in (None, "relu") else _ACTIVATIONS[str(activation)](y)

    def run(
        self,
        x: Tensor,
        plus: Tensor | None,
        padding: Pair,
        activation: str | None,
        ties: bool = False,
    ) -> Tensor:
        """With `ties`, equal windows give equal bits."""
        x = _channels_last(x)
        size = self.output_size(x, padding)
        if self._covers_whole_input(x.shape, padding):
            y = nn.functional.linear(x.flatten(1), self.weight.flatten(1), self.bias)[
                ..., None, None
            ]
        elif self._winograd_pays(len(x), *size) and not (ties and _has_flat_areas(x)):
            if plus is None and activation == "relu":
                return self._by_winograd(x, padding, size, 0)
            y = self._by_winograd(x, padding, size, -math.inf)
        elif plus is None:
            return self._direct(x, padding, activation)
        elif plus.shape == (len(x), len(self.weight), *size) and activation in (None, "relu"):
            return self._direct(x, padding, activation, _channels_last(plus))
        else:
            y = self._direct(x, padding)
        if plus is not None:
            y = y.add_(plus) if plus.shape == y.shape else y + plus
        return y if activation is None else _ACTIVATIONS[activation](y, inplace=True)

    def output_size(self, x: Tensor, padding: Pair) -> Pair:
        axes = zip(x.shape[2:], padding, self.kernel_size, self.stride, self.dilation, strict=True)
        height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, k, s, d in axes)
        return height, width

    def input_gradient(self, upstream: Tensor, shape: torch.Size) -> Tensor:
        if self._covers_whole_input(shape, self.padding):
            return (upstream.flatten(1) @ self.weight.flatten(1)).view(shape)
        if self._transposed is None:
            like = torch.empty(shape, memory_format=torch.channels_last)
            geometry = (self.stride, self.padding, self.dilation, False, [0, 0], self.groups)
            wanted = [True, False, False]
            return torch.ops.aten.convolution_backward(
                upstream, like, self.weight, None, *geometry, wanted
            )[0]
        gradient: Tensor = self._transposed(upstream)
        if self.stride == (1, 1):
            return gradient
        (above, beside), (height, width) = self.padding, shape[2:]
        padded = nn.functional.pixel_shuffle(gradient, self.stride[0])
        margins = (
            -beside,
            beside + width - padded.shape[3],
            -above,
            above + height - padded.shape[2],
        )
        return nn.functional.pad(padded, margins)

    def _covers_whole_input(self, shape: torch.Size, padding: Pair) -> bool:
        """Then it is a linear layer, whose weight may be too large to copy."""
        return (shape[2:], padding, self.groups) == (self.kernel_size, (0, 0), 1)

    @cached_property
    def tiled(self) -> "FastConv":
        """This layer for windows that are cut out and stand side by side."""
        tiled = FastConv(_layer_from(self.weight, self.bias, self.groups, stride=self.kernel_size))
        tiled.activation = self.activation
        return tiled

    @cached_property
    def _transposed(self) -> "FastConv | None":
        """The backward pass as a convolution, with the kernel turned round, where that pays.

        A strided first layer has too few input channels to fill a vector. So each place within a
        stride gets channels of its own, which `pixel_shuffle` puts back.
        """
        weight, stride, padding = self.weight, self.stride[0], self.padding
        if self.stride != (1, 1):
            simple = (self.stride, self.dilation, self.groups) == ((stride, stride), (1, 1), 1)
            if not simple or weight.shape[1] > 3:
                return None
            height, width = self.kernel_size
            weight = nn.functional.pad(weight, (0, -width % stride, 0, -height % stride))
            weight, padding = nn.functional.pixel_unshuffle(weight, stride), (0, 0)
        axes = zip(weight.shape[2:], self.dilation, padding, strict=True)
        padding = tuple(d * (k - 1) - p for k, d, p in axes)
        if min(padding) < 0:
            return None
        turned = weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        turned = turned if turned.shape[2:] == (1, 1) else turned.flip(2, 3)
        return FastConv(
            _layer_from(turned, None, padding=padding, dilation=self.dilation, groups=self.groups)
        )

    @cached_property
    def _direct(self) -> Packed:
        return Packed(self.weight.detach, self.bias, self.stride, self.dilation, self.groups)

    @cached_property
    def _mixer(self) -> Packed:
        scheme = self._scheme
        bias = None if self.bias is None else scheme.bias(self.bias)
        return Packed(partial(scheme.weight, self.weight), bias, (1, 1), (1, 1), scheme.points)

    def _winograd_pays(self, count: int, height: int, width: int) -> bool:
        """It needs enough channels to repay the transforms, and pixels to repay larger weights."""
        if self._scheme is None or any(map(operator.ge, self.padding, self.kernel_size)):
            return False
        products = self._scheme.points * self._scheme.tiles(height, width)
        saves = products < _MOST_PRODUCTS * math.prod(self.kernel_size) * height * width
        outputs, inputs = self.weight.shape[:2]
        wide = outputs * inputs >= _LEAST_WEIGHTS_PER_CHANNEL * (outputs + inputs)
        return bool(saves) and wide and min(outputs, inputs) <= 2 * count * height * width

    def _by_winograd(self, x: Tensor, padding: Pair, size: Pair, least: float) -> Tensor:
        (height, width), (above, beside), scheme = size, padding, self._scheme
        tile_bytes = 4 * scheme.points * max(self.weight.shape[:2])
        tiles = max(_PIECE_BYTES // tile_bytes, min(self.weight.shape[:2]))

        def piece(images: Tensor, top: int, bottom: int) -> Tensor:
            first, last = top - above, bottom + self.kernel_size[0] - 1 - above
            margins = ((max(0, -first), max(0, last - x.shape[2])), (beside, beside))
            points = scheme.to_points(images[:, :, max(0, first) : last], margins)
            y: Tensor = scheme.from_points(
                self._mixer(points, (0, 0)), len(images), bottom - top, width
            )
            return y

        count = max(1, tiles // scheme.tiles(height, width))
        rows = scheme.rows.tile * max(1, tiles // scheme.columns.tiles(width))
        if count >= len(x) and rows >= height:
            return piece(x, 0, height).clamp_(min=least)
        y = torch.empty(len(x), len(self.weight), *size, memory_format=torch.channels_last)
        for start in range(0, len(x), count):
            for top in range(0, height, rows):
                bottom, chosen = min(top + rows, height), slice(start, start + count)
                torch.clamp(piece(x[chosen], top, bottom), least, out=y[chosen, :, top:bottom])
        return y


class _Differentiable(torch.autograd.Function):
    """A tuned convolution with a gradient for its input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, plus: Tensor | None, layer: FastConv, relu: bool) -> Tensor:
        # Winograd's rounding would break a flat area's ties, and so reroute max pooling's gradient.
        y = layer.run(x, plus, layer.padding, "relu" if relu else None, ties=True)
        ctx.layer, ctx.shape = layer, x.shape
        y = y.detach()  # autograd refuses to let a view be changed in place
        if relu:
            ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        for y in ctx.saved_tensors:
            upstream = torch.ops.aten.threshold_backward(_channels_last(upstream), y, 0)
        for_x, for_plus, *_ = ctx.needs_input_grad
        gradient = ctx.layer.input_gradient(upstream, ctx.shape) if for_x else None
        return gradient, upstream if for_plus else None, None, None


class FastLinear(nn.Linear):
    """A linear layer over many tokens, as a 1×1 convolution. On AMD that is twice as fast."""

    activation: str | None = None

    @cached_property
    def _convolution(self) -> FastConv:
        convolution = FastConv(_layer_from(self.weight[:, :, None, None], self.bias))
        convolution.activation = self.activation
        return convolution

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim < 3:
            y = super().forward(input)
            return y if self.activation is None else _ACTIVATIONS[self.activation](y)
        tokens = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return self._convolution(tokens).permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def _layer_from(weight: Tensor, bias: Any, groups: int = 1, **geometry: Any) -> nn.Conv2d:
    outputs, inputs, height, width = weight.shape
    layer = nn.Conv2d(
        inputs * groups, outputs, (height, width), groups=groups, device="meta", **geometry
    )
    layer.weight, layer.bias = nn.Parameter(weight), bias if bias is None else nn.Parameter(bias)
    return layer


def _has_flat_areas(x: Tensor) -> bool:
    """Whether three pixels in a line, two apart, are equal. That includes stripes and checks."""
    sums = x.sum(1)
    lines = (sums, sums.mT)
    return any(((s[:, :-4] == s[:, 2:-2]) & (s[:, 2:-2] == s[:, 4:])).any() for s in lines)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
