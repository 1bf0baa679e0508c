"""Computing the first layers once for many mixtures of two images, as LIME makes them.

Early layers see few segments from each place, so they are computed once per variant, and each
mixture looks its activations up. The layers that see too much are computed as usual.
"""

import copy
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from xaibench_speed.convolution import FastConv
from xaibench_speed.local import LocalInterpreter, axes_of, padding_value
from xaibench_speed.variants import Variants

# A variant costs several times what a pixel of a whole image does, as it has to be gathered.
_LARGEST_SHARE = 1 / 5
_LARGEST_TABLE_BYTES = 400_000_000
_PIECE_BYTES = 4_000_000


@dataclass(frozen=True, eq=False)
class _Table:
    """A row of channels for each variant, and a last one for padding."""

    rows: Tensor
    variants: Variants

    def look_up(self, mixtures: np.ndarray, places: np.ndarray) -> Tensor:
        """N×C×H×W, for indices that broadcast to N×H×W."""
        numbers = torch.from_numpy(self.variants.of(mixtures, places) % len(self.rows))
        return torch.embedding(self.rows, numbers).permute(0, 3, 1, 2)

    def whole(self, mixtures: slice) -> Tensor:
        size = self.variants.size
        chosen = np.arange(mixtures.start, mixtures.stop).reshape(-1, 1, 1)
        return self.look_up(chosen, np.arange(math.prod(size)).reshape(size))


class RemainingSteps:
    """The steps that follow the tables."""

    def __init__(
        self, traced: fx.GraphModule, done: list[fx.Node], needed: dict[fx.Node, _Table]
    ) -> None:
        self._traced, self._done, self._needed = traced, dict.fromkeys(done), needed

    def run(self, mixtures: slice, values: dict[fx.Node, Any] | None = None) -> Any:
        """The network's output. `values`, if given, gets that of every step."""
        known = {} if values is None else values
        known |= self._done | {node: table.whole(mixtures) for node, table in self._needed.items()}
        return fx.Interpreter(self._traced, values is None).run(initial_env=known)

    def largest_activation(self) -> int:
        values: dict[fx.Node, Any] = {}
        self.run(slice(0, 1), values)
        computed = (value for node, value in values.items() if node.op != "get_attr")
        return max(value.nbytes for value in computed if isinstance(value, Tensor))


def share_first_layers(
    traced: fx.GraphModule, image: Tensor, cover: Tensor, segments: Tensor, kept: Tensor
) -> RemainingSteps | None:
    """Compute what can be shared, if anything, and give what remains."""
    variants = Variants.of_pixels(segments.numpy(), kept.T.int().contiguous().numpy())
    mixtures, places = map(torch.from_numpy, variants.examples)
    choices = kept[mixtures, segments.flatten()[places]].long()
    rows = torch.stack([cover, image]).flatten(2)[choices, :, places]
    tabulator = _Tabulator(traced, len(kept))
    tabulator.run(_Table(torch.cat([rows, rows[:1]]), variants))
    if len(tabulator.done) <= 1:
        return None
    return RemainingSteps(traced, tabulator.done, tabulator.needed)


class _Tabulator(LocalInterpreter):
    """Computes what it can as tables, and skips the rest."""

    compact_form = _Table

    def __init__(self, traced: fx.GraphModule, count: int) -> None:
        super().__init__(traced)
        self.count = count
        self.done: list[fx.Node] = []
        self.needed: dict[fx.Node, _Table] = {}
        """The tables that the skipped steps read."""

    def run_node(self, n: fx.Node) -> Any:
        if n.op == "get_attr":
            return super().run_node(n)
        table = super().run_node(n) if n.op == "placeholder" else self.run_compactly(n)
        if isinstance(table, _Table):
            self.done.append(n)
        else:
            inputs = {source: self.env[source] for source in n.all_input_nodes}
            self.needed |= {source: x for source, x in inputs.items() if isinstance(x, _Table)}
        return table

    def windowed(self, node: fx.Node, layer: Any, source: _Table, added: list[_Table]) -> Any:
        axes = axes_of(layer)
        variants, windows = source.variants.under(axes)
        if any(table.variants.size != variants.size for table in added):
            return None
        source.rows[-1] = padding_value(layer)
        tiled = _tiled(layer, tuple(axis.kernel_size for axis in axes))

        def compute(mixtures: np.ndarray, places: np.ndarray) -> Tensor:
            # The windows stand side by side in one image, which the layer steps through.
            row = windows[places].transpose(1, 0, 2)
            x = source.look_up(mixtures[:, None], row).transpose(0, 1).flatten(2)[None]
            plus = [table.look_up(mixtures, places[None, None]) for table in added]
            result: Tensor = tiled(x, *plus)
            return result

        width = windows[0].size * source.rows.shape[1]
        channels = len(layer.weight) if isinstance(layer, FastConv) else source.rows.shape[1]
        return self._table(
            [variants, *(table.variants for table in added)], compute, width, channels
        )

    def per_pixel(self, node: fx.Node, given: dict[fx.Node, _Table]) -> Any:
        if len({table.variants.size for table in given.values()}) > 1:
            return None

        def compute(mixtures: np.ndarray, places: np.ndarray) -> Tensor:
            values = {n: table.look_up(mixtures, places[None, None]) for n, table in given.items()}
            return self.call_with(node, values)

        one = np.zeros(1, int)
        count, channels, *size = compute(one, one).shape
        if (count, *size) != (1, 1, 1):
            return None
        return self._table(
            [table.variants for table in given.values()], compute, channels, channels
        )

    def _table(
        self,
        parts: list[Variants],
        compute: Callable[[np.ndarray, np.ndarray], Tensor],
        width: int,
        channels: int,
    ) -> _Table | None:
        variants = functools.reduce(operator.or_, parts)
        pixels = self.count * math.prod(variants.size)
        if variants.most > min(_LARGEST_SHARE * pixels, _LARGEST_TABLE_BYTES / 4 / channels):
            return None
        mixtures, places = variants.examples
        rows = torch.empty(len(places) + 1, channels)
        # Pieces all have one size, as oneDNN compiles a kernel for each.
        length = min(1 << (_PIECE_BYTES // 4 // max(width, channels)).bit_length(), len(places))
        for start in (*range(0, len(places) - length, length), len(places) - length):
            piece = slice(start, start + length)
            rows[piece] = compute(mixtures[piece], places[piece])[0, :, 0].T
        return _Table(rows, variants)


def _tiled(layer: Any, kernel: tuple[int, ...]) -> Any:
    """The layer for windows that are cut out and don't overlap."""
    if isinstance(layer, FastConv):
        return layer.tiled
    tiled = copy.copy(layer)
    tiled.stride, tiled.padding, tiled.dilation = kernel, 0, 1
    return tiled
