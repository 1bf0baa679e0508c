"""Private copies of a network, and telling whether one has been changed."""

import copy
from typing import Any

import numpy as np
from torch import Tensor, nn

from xaibench.contracts.module import outline


def evaluation_copy(module: nn.Module) -> nn.Module:
    """A float32 copy in eval mode, so that the caller's module is never touched."""
    # deepcopy refuses computed tensors, which weight_norm, pruning and saved activations leave.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    if isinstance(module, nn.DataParallel):
        module = module.module
    private = copy.deepcopy(getattr(module, "_orig_mod", module), computed).float().eval()
    for parameter in private.parameters():
        parameter.detach_().grad = None
    return private


def plain_attributes(module: nn.Module) -> dict[str, Any]:
    """The numbers and arrays that layers hold outside the state dict, by their paths."""
    saved = module.state_dict().keys()
    found: dict[str, Any] = {name: t for name, t in module.named_buffers() if name not in saved}
    for path, layer in module.named_modules():
        for name, value in vars(layer).items():
            parts = value if isinstance(value, list | tuple) and value else [value]
            if all(isinstance(part, int | float | Tensor | np.ndarray) for part in parts):
                found[f"{path}.{name}"] = value
    return found


def same_weights(first: nn.Module, second: nn.Module) -> bool:
    ours, theirs = ([*module.parameters(), *module.buffers()] for module in (first, second))
    return len(ours) == len(theirs) and all(
        a.dtype == b.dtype and a.equal(b) for a, b in zip(ours, theirs, strict=True)
    )


class ModuleCopy:
    """A copy of a module for plugins to hook. One that they leave changed is replaced."""

    def __init__(self, original: nn.Module) -> None:
        self._original = original
        self._copy: nn.Module | None = None
        self._outline: list[Any] = []
        self.in_use = False

    def get(self) -> Any:
        if self._copy is None:
            self._copy = copy.deepcopy(self._original).requires_grad_()
            self._outline = outline(self._copy)
        self.in_use = True
        return self._copy

    def discard_if_changed(self) -> None:
        if self.in_use and (used := self._copy) is not None:
            used.zero_grad()
            trainable = all(parameter.requires_grad for parameter in used.parameters())
            unchanged = trainable and outline(used) == self._outline
            if not (unchanged and same_weights(used, self._original)):
                self._copy = None
        self.in_use = False
