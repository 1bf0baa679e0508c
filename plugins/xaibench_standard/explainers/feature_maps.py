"""Recording the values that a network computes, and laying them out as maps of the image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from xaibench.contracts import ACTIVATIONS

_CONVOLUTIONS = {"conv2d", "convolution", "conv_transpose2d"}
_RESAMPLINGS = {"max_pool2d", "avg_pool2d", "interpolate"}
_CHANNEL_NORMS = {"batch_norm", "group_norm", "instance_norm"}
_TOKEN_NORMS = {"layer_norm", "rms_norm"}
_JOINS = {"cat", "concat", "concatenate"}
# The steps that a block can end with. Pooling and reshaping only summarise its features.
_ENDINGS = {
    *(*_CONVOLUTIONS, *_CHANNEL_NORMS, *_TOKEN_NORMS, *_JOINS, "add", "mul"),
    *(*ACTIVATIONS, "addcmul"),
}
# With fewer places, a value is pooled features or a class and a distillation token.
_FEWEST_PLACES = 4


@dataclass(frozen=True, eq=False)
class Value:
    """What a step or a layer gave."""

    name: str
    tensor: Tensor
    channel_axis: int | None
    """1 or -1, or None where no step shows it."""

    @property
    def is_summary(self) -> bool:
        shape = self.tensor.shape
        channels = max(shape, default=1) if self.channel_axis is None else shape[self.channel_axis]
        return self.tensor.numel() < _FEWEST_PLACES * channels


class Recording(TorchFunctionMode):
    """Follows calls rather than modules, as activations and residual sums are often functions."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.endings: list[Value] = []
        self.channel_axes: dict[torch.Size, int] = {}
        self.inside: list[str] = []
        """The names of the modules that are running, outermost first."""
        self._size = images.shape[2:]
        self._convolved: list[tuple[int, int]] = []
        self._patches: dict[int, list[int]] = {}
        """For a count of tokens that includes class or register tokens, which are the patches."""
        self._from_image = WeakIdKeyDictionary()
        """Each value that depends on the images, with the name of the step that made it."""
        self._from_image[images] = ""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        given = [tensor for tensor in _tensors((args, kwargs)) if tensor in self._from_image]
        if given:
            name = step_name(func)
            for tensor in _tensors(result):
                # A step that does nothing, such as dropout, returns the tensor that it got.
                if name in _ENDINGS or tensor not in self._from_image:
                    self._from_image[tensor] = name
            if isinstance(result, Tensor) and result.ndim > 1:
                self._note_layout(name, args, given, result)
                self._note_ending(name, given, result)
        return result

    def step_of(self, tensor: Tensor) -> str:
        return str(self._from_image.get(tensor, ""))

    def as_map(self, tensor: Tensor, channel_axis: int | None) -> Tensor | None:
        """As C×h×w, if it covers the image with more than one cell."""
        if tensor.ndim == 3 and channel_axis == -1 and 1 in tensor.shape[:2]:
            tokens = tensor.flatten(0, 1)  # the batch of one may come first or second
            if len(tokens) in self._patches:
                tokens = tokens[self._patches[len(tokens)]]
            grid = self._grid(len(tokens))
            return tokens.T.unflatten(1, grid) if grid else None
        if tensor.ndim != 4 or len(tensor) != 1 or channel_axis is None:
            return None
        cells = tensor[0] if channel_axis == 1 else tensor[0].permute(2, 0, 1)
        fits = channel_axis == 1 or self._grid(cells[0].numel()) == cells.shape[1:]
        return cells if fits and cells[0].numel() > 1 else None

    def _note_layout(self, name: str, args: Any, given: list[Tensor], result: Tensor) -> None:
        if name in _CONVOLUTIONS and result.ndim == 4:
            self._convolved.append((result.shape[2], result.shape[3]))
        # A layer norm over several axes says nothing about which of them holds the channels.
        over_one_axis = name in _TOKEN_NORMS and (len(args) < 2 or len(args[1]) == 1)
        if name in _CONVOLUTIONS | _RESAMPLINGS | _CHANNEL_NORMS:
            self.channel_axes[result.shape] = 1
        elif name == "linear" or over_one_axis:
            self.channel_axes[result.shape] = -1
        elif name in _JOINS and args:
            for part in given:
                if part.shape in self.channel_axes:
                    self.channel_axes[result.shape] = self.channel_axes[part.shape]
            if result.ndim == 3 and result.shape[2] == given[0].shape[2]:
                self._note_patches(args[0], result)

    def _note_patches(self, parts: Sequence[Tensor], joined: Tensor) -> None:
        """Find the patches among tokens that were joined, wherever the others were put."""
        runs, start = [], 0
        for part in parts:
            count = part.numel() // joined.shape[2]
            if part in self._from_image and count > 1:
                runs.append([start + place for place in self._patches.get(count, range(count))])
            start += count
        for places in (max(runs, key=len, default=[]), [place for run in runs for place in run]):
            if self._grid(len(places)):
                self._patches[start] = places
                return

    def _note_ending(self, name: str, given: list[Tensor], result: Tensor) -> None:
        axis = self.channel_axes.get(result.shape)
        is_residual_sum = name == "add" and len(given) == 2
        if name in _ENDINGS and result.requires_grad and (axis is not None or is_residual_sum):
            where = f"{name} in {self.inside[-1]}" if self.inside and self.inside[-1] else name
            self.endings.append(Value(where, result, axis))

    def _grid(self, patches: int) -> tuple[int, int] | None:
        """The patches' rows and columns: those of a convolution, or else of square patches."""
        height, width = self._size
        square = [(math.ceil(height / n), math.ceil(width / n)) for n in range(1, max(self._size))]
        grids = (grid for grid in self._convolved + square if math.prod(grid) == patches > 1)
        return next(grids, None)


def step_name(func: Callable[..., Any]) -> str:
    """The same for a function, a method, an operator and their in-place forms."""
    name: str = getattr(func, "__name__", "").partition(".")[0].strip("_")
    return name.removeprefix("i") if name in ("iadd", "imul") else name


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
