"""Private copies of a network, and telling whether one has been changed."""

import copy
from typing import Any

from torch import Tensor, nn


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


def outline(module: nn.Module) -> list[Any]:
    """Changes when a layer is swapped, hooked, given other settings or switched to training."""

    def described(name: str, value: Any) -> Any:
        if "hook" in name:
            return list(value) if isinstance(value, dict) else None
        return value if isinstance(value, int | float | str) else type(value)

    return [
        (id(layer), type(layer), {name: described(name, v) for name, v in vars(layer).items()})
        for layer in module.modules()
    ]


def same_weights(first: nn.Module, second: nn.Module) -> bool:
    ours, theirs = ([*module.parameters(), *module.buffers()] for module in (first, second))
    return len(ours) == len(theirs) and all(
        a.dtype == b.dtype and a.equal(b) for a, b in zip(ours, theirs, strict=True)
    )


class Loan:
    """A copy for others to hook. One that comes back changed is replaced."""

    def __init__(self, original: nn.Module) -> None:
        self._original = original
        self._lent: nn.Module | None = None
        self._outline: list[Any] = []
        self.out = False

    def lend(self) -> Any:
        if self._lent is None:
            self._lent = copy.deepcopy(self._original).requires_grad_()
            self._outline = outline(self._lent)
        self.out = True
        return self._lent

    def take_back(self) -> None:
        if self.out and (lent := self._lent) is not None:
            lent.zero_grad()
            trainable = all(parameter.requires_grad for parameter in lent.parameters())
            if not (trainable and outline(lent) == self._outline) or not same_weights(
                lent, self._original
            ):
                self._lent = None
        self.out = False
