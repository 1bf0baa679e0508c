"""Finding the feature map that class activation maps are made from."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import xaibench

_CHANNELS_FIRST = {"conv2d", "convolution", "batch_norm", "group_norm", "instance_norm"}
_CHANNELS_LAST = {"linear", "layer_norm", "rms_norm"}
_JOINS = {"cat", "concat", "concatenate"}
# The steps that a block can end with. Pooling and reshaping only summarise its features.
_ENDINGS = (_CHANNELS_FIRST | _CHANNELS_LAST) - {"linear"} | {
    *("add", "iadd", "mul", "imul", *_JOINS, "relu", "relu6", "hardtanh", "leaky_relu"),
    *("prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "hardswish", "softplus", "tanh"),
}
# Class, distillation and register tokens, which stand before the patches.
_MOST_OTHER_TOKENS = 8


@dataclass(frozen=True)
class Features:
    layer: str
    activations: Tensor
    """C×h×w."""
    gradient: Tensor
    """Of the class's logit, in the same shape."""


class _Recording(TorchFunctionMode):
    """Follows calls rather than modules, as activations and residual sums are often functions."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self._size = size
        self._channels_first: dict[torch.Size, bool] = {}
        self.endings: list[tuple[str, Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        if isinstance(result, Tensor) and result.requires_grad:
            if name in _CHANNELS_FIRST | _CHANNELS_LAST:
                self._channels_first[result.shape] = name in _CHANNELS_FIRST
            elif name in _JOINS and args and (part := args[0][0].shape) in self._channels_first:
                self._channels_first[result.shape] = self._channels_first[part]
            if name in _ENDINGS and result.shape in self._channels_first:
                self.endings.append((name, result))
        return result

    def as_map(self, tensor: Tensor) -> Tensor | None:
        """As C×h×w, if it covers the image with more than one cell."""
        if tensor.ndim not in (3, 4) or len(tensor) != 1:
            return None
        if tensor.ndim == 3:
            grid = None if self._channels_first.get(tensor.shape) else self._grid(tensor.shape[1])
            return tensor[0, -math.prod(grid) :].T.unflatten(1, grid) if grid else None
        first = self._channels_first.get(tensor.shape, True)
        cells = tensor[0] if first else tensor[0].permute(2, 0, 1)
        fits = first or self._grid(cells[0].numel()) == cells.shape[1:]
        return cells if fits and cells[0].numel() > 1 else None

    def _grid(self, tokens: int) -> tuple[int, int] | None:
        """The patches' rows and columns: those of a convolution, or else of square patches."""
        height, width = self._size
        seen = [shape for shape, first in self._channels_first.items() if first and len(shape) == 4]
        convolved = [(shape[2], shape[3]) for shape in seen]
        square = [(math.ceil(height / n), math.ceil(width / n)) for n in range(1, max(self._size))]
        for grids in (convolved, square):
            spare = {grid: tokens - math.prod(grid) for grid in grids if math.prod(grid) > 1}
            if fitting := [grid for grid in spare if 0 <= spare[grid] <= _MOST_OTHER_TOKENS]:
                return min(fitting, key=spare.__getitem__)
        return None


def find_features(case: xaibench.Case, layer: str | None) -> Features:
    """The named submodule's output, or else the last feature map that the logit depends on.

    In a transformer that reads its class token, that is the input of the last attention.
    """
    module = case.model.module
    layers = dict(module.network.named_modules())
    if any(isinstance(part, torch.jit.ScriptModule) for part in layers.values()):
        raise xaibench.NotApplicable("TorchScript hides the network's feature maps")
    if layer is not None and layer not in layers:
        raise xaibench.NotApplicable(
            f"the network has no layer '{layer}'. {xaibench.nearest(layer, layers)}"
        )
    images = case.image[None].clone().requires_grad_()
    outputs: list[tuple[str, Tensor]] = []

    def keep(name: str, _: nn.Module, __: Any, output: Any) -> Any:
        main = output[0] if isinstance(output, tuple) and output else output
        if isinstance(main, Tensor):
            outputs.append((name, main))
        # The next step may work in place.
        return output.clone() if name == layer and main is output else None

    with ExitStack() as hooks, _Recording(case.model.preprocessing.size) as recording:
        for name in layers if layer is None else [layer]:
            hooks.enter_context(layers[name].register_forward_hook(partial(keep, name)))
        logit = module(images)[0, case.target]
    if not logit.requires_grad:
        raise xaibench.NotApplicable("the model shows neither feature maps nor a gradient")
    names = {id(output): name for name, output in outputs}
    named = [(names.get(id(result), step), result) for step, result in recording.endings]
    grid = None
    for tensor, found in _usable(named if layer is None else outputs, logit, recording):
        grid = grid or found.activations.shape[1:]
        if found.activations.shape[1:] != grid:
            break
        # Attention's input is always bypassed by the residual path.
        if layer is not None or tensor.ndim == 3 or not _bypassed(tensor, logit, images):
            return found
    if grid:
        raise xaibench.NotApplicable("the network ends in several feature maps: choose a `layer`")
    where = "the network has" if layer is None else f"'{layer}' gives"
    raise xaibench.NotApplicable(f"{where} no feature map that the logits depend on")


def _usable(
    candidates: list[tuple[str, Tensor]], logit: Tensor, recording: _Recording
) -> Iterator[tuple[Tensor, Features]]:
    for name, tensor in reversed(candidates):
        activations = recording.as_map(tensor.detach())
        if activations is None or not tensor.requires_grad:
            continue
        (whole,) = torch.autograd.grad(logit, tensor, retain_graph=True, allow_unused=True)
        gradient = None if whole is None else recording.as_map(whole)
        # After the last attention, only the class token has a gradient.
        if gradient is not None and (gradient.any() or not whole.any()):
            yield tensor, Features(name, activations, gradient)


def _bypassed(tensor: Tensor, logit: Tensor, images: Tensor) -> bool:
    """Whether the images reach the logit by some other way than through the tensor."""
    seen, waiting = {tensor.grad_fn, None}, [logit.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return any(getattr(node, "variable", None) is images for node in seen)
