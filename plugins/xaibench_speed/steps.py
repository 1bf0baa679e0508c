"""Watching the steps that a network takes, to see which rewrites keep its meaning."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from xaibench.contracts import outline

# These return a view in one memory layout and a copy in another.
_VIEW_OR_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}


class Step(NamedTuple):
    """A torch call on a value that depends on the images, and the modes that it ran in."""

    name: str
    gradients: bool
    autocast: bool


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def memory_of(tensor: Tensor) -> int:
    """The same for all views of a tensor, for as long as one of them lives."""
    return tensor.untyped_storage()._cdata


class Steps(TorchFunctionMode):
    """Lists the steps that depend on `images`."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.taken: list[Step] = []
        self.result: Any = None
        """What the network returned."""
        self.relies_on_layout = False
        """Whether it writes to memory that is shared in one layout only."""
        self._dependent = WeakIdKeyDictionary()
        self._dependent[images] = True
        self._maybe_shared: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = [tensor for tensor in tensors_in((args, kwargs)) if tensor in self._dependent]
        versions = [tensor._version for tensor in given]
        result = func(*args, **kwargs or {})
        if not given:
            return result
        name, made = getattr(func, "__name__", ""), tensors_in(result)
        for tensor in made:
            self._dependent[tensor] = True
        if name in _VIEW_OR_COPY:
            self._maybe_shared |= {memory_of(tensor): tensor for tensor in given + made}
        for tensor, version in zip(given, versions, strict=True):
            if tensor._version != version and memory_of(tensor) in self._maybe_shared:
                self.relies_on_layout = True
        # Tracing may move the reading of an attribute or a size, which changes nothing.
        if name != "__get__" and (made or result is None):
            casting = torch.is_autocast_enabled(given[0].device.type)
            self.taken.append(Step(name, torch.is_grad_enabled(), casting))
        return result


def watch(network: Callable[[Tensor], Any], images: Tensor, gradients: bool = False) -> Steps:
    images = images.clone()
    with torch.set_grad_enabled(gradients), Steps(images) as steps:
        steps.result = network(images)
    watched: Steps = steps
    return watched


def fixed_steps(network: nn.Module, images: Tensor) -> list[Step]:
    """The steps with gradients on. Raises if they may be others in another call."""
    before = _state(network)
    with_gradients, without = (watch(network, images, mode).taken for mode in (True, False))
    if _state(network) != before:
        raise ValueError("the network keeps state between calls")
    if [step.name for step in with_gradients] != [step.name for step in without]:
        raise ValueError("the network takes other steps when gradients are on")
    return with_gradients


def _state(network: nn.Module) -> list[Any]:
    attributes = [value for layer in network.modules() for value in vars(layer).values()]
    tensors = [value for value in (*attributes, *network.buffers()) if isinstance(value, Tensor)]
    lengths = [len(value) for value in attributes if isinstance(value, list | dict)]
    return [outline(network), lengths, [(id(tensor), tensor._version) for tensor in tensors]]


def is_customised(layer: nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`."""
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(layer) or any(
        getattr(layer, name) or getattr(nn.modules.module, f"_global{name}") for name in hooks
    )
