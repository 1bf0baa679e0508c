"""Recomputing only what a local change reaches.

An image that differs from a reference in one window differs, at each layer, only inside that
window's footprint. The rest is taken from the reference's activations, so the result is exact.
From a global operation on, such as squeeze-and-excitation, everything is computed.
"""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from xaibench_speed.convolution import FastConv
from xaibench_speed.local import LocalInterpreter, axes_of, padding_value
from xaibench_speed.tracing import layer_of

# Shares of an image and of a feature map. From these on, computing all of it is as fast.
_LARGEST_WINDOW, _LARGEST_FOOTPRINT = 0.25, 0.85
# Below this many multiplications per convolution, cutting out windows costs more than it saves.
LEAST_WORK = 5_000_000


@dataclass(frozen=True)
class _Span:
    """Along one axis: where each image's window starts, and the length that all share."""

    starts: list[int]
    length: int

    @classmethod
    def covering(cls, lows: list[int], highs: list[int], limit: int) -> "_Span":
        pairs = zip(lows, highs, strict=True)
        length = max(1, *(min(high, limit) - max(low, 0) for low, high in pairs))
        return cls([max(0, min(low, limit - length)) for low in lows], length)

    @property
    def ends(self) -> list[int]:
        return [start + self.length for start in self.starts]


_Window = tuple[_Span, _Span]


@dataclass(frozen=True)
class _Patches:
    """A batch that equals `whole` outside each image's window."""

    values: Tensor
    window: _Window
    whole: Tensor

    def cut(self, window: _Window, outside: float = 0) -> Tensor:
        """Each image's values in another window, which may reach past the edges."""
        if window == self.window:
            return self.values
        (rows, columns), (own_rows, own_columns) = window, self.window
        shape = (len(self.values), self.whole.shape[1], rows.length, columns.length)
        result = torch.empty(shape, memory_format=torch.channels_last)
        spans = zip(window, self.whole.shape[2:], strict=True)
        if any(min(span.starts) < 0 or max(span.ends) > limit for span, limit in spans):
            result.fill_(outside)
        # Through NumPy, whose slicing costs a tenth of torch's.
        targets, whole, patches = result.numpy(), self.whole.numpy()[0], self.values.numpy()
        for index, (top, left) in enumerate(zip(rows.starts, columns.starts, strict=True)):
            _paste(targets[index], whole, -top, -left)
            own_top, own_left = own_rows.starts[index], own_columns.starts[index]
            _paste(targets[index], patches[index], own_top - top, own_left - left)
        return result

    def dense(self) -> Tensor:
        height, width = (_Span([0] * len(self.values), n) for n in self.whole.shape[2:])
        return self.cut((height, width))


def _paste(target: Any, source: Any, top: int, left: int) -> None:
    first_row, last_row = max(top, 0), min(top + source.shape[1], target.shape[1])
    first, last = max(left, 0), min(left + source.shape[2], target.shape[2])
    if first_row < last_row and first < last:
        part = source[:, first_row - top : last_row - top, first - left : last - left]
        target[:, first_row:last_row, first:last] = part


class Incremental(nn.Module):
    """A traced network that caches the activations of one image, its `reference`.

    A batch that differs from that image in one window recomputes only that window. At the first
    such batch, `agree` compares its outputs for two made-up changes with the whole network's.
    """

    def __init__(self, traced: fx.GraphModule, agree: Callable[[Any, Any], bool]) -> None:
        super().__init__()
        self.traced, self._agree = traced, agree
        self._is_exact: bool | None = None
        self._reference: Tensor | None = None
        self._activations: dict[fx.Node, Any] | None = None

    def refer_to(self, reference: Tensor | None) -> None:
        if reference is None or self._reference is None or not reference.equal(self._reference):
            self._reference, self._activations = reference, None

    def forward(self, images: Tensor) -> Any:
        window = None if torch.is_grad_enabled() else self._changed_window(images)
        if window is None or self._is_exact is False or not self._reference_activations():
            return self.traced(images)
        if self._is_exact is None:
            self._is_exact = self._windows_agree()
        return self._run_windows(images, window) if self._is_exact else self.traced(images)

    def _windows_agree(self) -> bool:
        assert self._reference is not None
        height, width = self._reference.shape[2:]
        changed = self._reference.repeat(2, 1, 1, 1)
        changed[0, :, : height // 5, -width // 5 :] -= 1
        changed[1, :, height // 2 : height // 2 + height // 5, width // 3 : width // 2] += 1
        with suppress(Exception):
            if window := self._changed_window(changed):
                return self._agree(self._run_windows(changed, window), self.traced(changed))
        return False

    def _run_windows(self, images: Tensor, window: _Window) -> Any:
        (rows, columns), activations = window, self._reference_activations()
        corners = zip(images, rows.starts, columns.starts, strict=True)
        values = torch.stack(
            [x[:, y : y + rows.length, z : z + columns.length] for x, y, z in corners]
        )
        first = _Patches(values, window, next(iter(activations.values())))
        return _WindowInterpreter(self.traced, activations).run(first)

    def _changed_window(self, images: Tensor) -> _Window | None:
        reference = self._reference
        if reference is None or reference.shape[1:] != images.shape[1:] or self._activations == {}:
            return None
        largest = _LARGEST_WINDOW * images[0, 0].numel()
        # A look at a few pixels of one image turns most other batches away at almost no cost.
        if (images[-1, 0, ::8, ::8] != reference[0, 0, ::8, ::8]).sum() * 64 > 1.5 * largest:
            return None
        changed: Any = (images != reference).numpy()
        spans = []
        for hit in (changed.any(3).any(1), changed.any(2).any(1)):
            lows, highs = hit.argmax(1), (hit.shape[1] - hit[:, ::-1].argmax(1)) * hit.any(1)
            spans.append(_Span.covering(lows.tolist(), highs.tolist(), hit.shape[1]))
        if spans[0].length * spans[1].length > largest:
            return None
        # An image that is the reference itself doesn't repay recording the reference.
        return (spans[0], spans[1]) if self._activations or changed.any() else None

    def _reference_activations(self) -> dict[fx.Node, Any]:
        """None at all if the network is too small for this to pay."""
        if self._activations is None and self._reference is not None:
            recorder = _Recorder(self.traced)
            recorder.run(self._reference.clone(memory_format=torch.channels_last))
            pays = sum(recorder.work) >= LEAST_WORK * len(recorder.work)
            self._activations = recorder.activations if pays else {}
        return self._activations or {}


class _Recorder(fx.Interpreter):
    """Runs the reference image, and keeps each feature map."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.traced = traced
        self.activations: dict[fx.Node, Any] = {}
        self.work: list[int] = []

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if isinstance(value, Tensor) and value.ndim == 4 and n.op != "get_attr":
            # A copy, as a later step may work in place.
            self.activations[n] = value.clone(memory_format=torch.channels_last)
        if isinstance(layer := layer_of(self.traced, n), FastConv):
            self.work.append(value.numel() * layer.weight[0].numel())
        return value


class _WindowInterpreter(LocalInterpreter):
    """Recomputes only the windows in which images differ from the reference."""

    compact_form = _Patches

    def __init__(self, traced: fx.GraphModule, activations: dict[fx.Node, Any]) -> None:
        super().__init__(traced)
        self.activations = activations

    def run_node(self, n: fx.Node) -> Any:
        if n in self.activations and (patches := self.run_compactly(n)):
            return patches
        for source in n.all_input_nodes:
            if isinstance(self.env[source], _Patches):
                self.env[source] = self.env[source].dense()
        return super().run_node(n)

    def per_pixel(self, node: fx.Node, given: dict[fx.Node, _Patches]) -> _Patches | None:
        whole = self.activations[node]
        if len(whole) != 1 or any(x.whole.shape[2:] != whole.shape[2:] for x in given.values()):
            return None
        window = _union([patches.window for patches in given.values()], whole)
        cuts = {source: patches.cut(window) for source, patches in given.items()}
        return _Patches(self.call_with(node, cuts), window, whole)

    def windowed(
        self, node: fx.Node, layer: Any, source: _Patches, added: list[_Patches]
    ) -> _Patches | None:
        whole = self.activations[node]
        if any(patches.whole.shape != whole.shape for patches in added):
            return None
        axes = [(axis.extent, axis.stride, axis.padding) for axis in axes_of(layer)]
        reached = [
            _Span.covering(
                [math.ceil((start + pad - extent + 1) / stride) for start in span.starts],
                [(end - 1 + pad) // stride + 1 for end in span.ends],
                limit,
            )
            for span, (extent, stride, pad), limit in zip(
                source.window, axes, whole.shape[2:], strict=True
            )
        ]
        window = _union([reached, *(patches.window for patches in added)], whole)
        if window[0].length * window[1].length > _LARGEST_FOOTPRINT * whole[0, 0].numel():
            return None
        needed = tuple(
            _Span(
                [start * stride - pad for start in span.starts], (span.length - 1) * stride + extent
            )
            for span, (extent, stride, pad) in zip(window, axes, strict=True)
        )
        x = source.cut(needed, padding_value(layer))  # type: ignore[arg-type]
        if isinstance(layer, FastConv):
            plus = added[0].cut(window) if added else None
            return _Patches(layer.run(x, plus, (0, 0), layer.activation), window, whole)
        unpadded = copy.copy(layer)
        unpadded.padding = 0
        return _Patches(unpadded(x), window, whole)


def _union(windows: list[Any], whole: Tensor) -> _Window:
    rows, columns = (
        _Span.covering(
            [min(starts) for starts in zip(*(span.starts for span in spans), strict=True)],
            [max(ends) for ends in zip(*(span.ends for span in spans), strict=True)],
            limit,
        )
        for spans, limit in zip(zip(*windows, strict=True), whole.shape[2:], strict=True)
    )
    return rows, columns
