"""One torch call of a running network, as something that can be inspected and made again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import xaibench

RECTIFIERS = {"relu", "relu6", "hardtanh"}
GATES = {"sigmoid", "hardsigmoid"}
# These keep every value, in its order.
RESHAPES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("contiguous", "clone", "to", "float", "type_as", "dropout", "dropout1d", "dropout2d"),
}
# These move or pick values, so their gradient already hands relevance back to where it came from.
MOVES = RESHAPES | {
    *("permute", "transpose", "flip", "roll", "getitem", "select", "narrow", "index_select", "pad"),
    *("cat", "concat", "concatenate", "stack", "chunk", "split", "unbind", "expand", "expand_as"),
    *("repeat", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "max", "amax", "maximum"),
    *("max_pool1d", "max_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"),
}
AVERAGES = {"mean", "sum", "interpolate"} | {
    f"{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2)
}
ATTENTIONS = {"scaled_dot_product_attention", "multi_head_attention_forward"}
TRANSFORMER_STEPS = ATTENTIONS | {"softmax", "layer_norm", "rms_norm"}
# Without the i of an in-place operator or the r of a reflected one.
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "truediv": "div"}


@dataclass(frozen=True)
class Call:
    """One call of a torch function, as seen while a network runs."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def _spelling(self) -> str:
        return str(getattr(self.func, "__name__", "")).partition(".")[0]

    @property
    def name(self) -> str:
        """The same for a function, a method, an operator and their in-place forms."""
        name = self._spelling.strip("_")
        return _OPERATORS.get(name[1:], name) if name[:1] in ("i", "r") else name

    @property
    def in_place(self) -> bool:
        if self._spelling.startswith("__"):
            return self._spelling[2:-2] in {f"i{operator}" for operator in _OPERATORS}
        return self._spelling.endswith("_") or bool(self.kwargs.get("inplace"))

    @property
    def is_reflected(self) -> bool:
        """Whether the operands are swapped, as in `1 / tensor`."""
        return self._spelling.startswith("__r")

    @property
    def is_of_transformer(self) -> bool:
        """Whether it is attention or a layer norm. A softmax over classes has only two axes."""
        name = self.name
        return name in TRANSFORMER_STEPS and (name != "softmax" or self.tensors[0].ndim > 2)

    @property
    def tensors(self) -> list[Tensor]:
        return [one for one in tree_leaves((self.args, self.kwargs)) if isinstance(one, Tensor)]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Call":
        """With `change` applied to each tensor."""
        args, kwargs = tree_map_only(Tensor, change, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_argument(self, position: int, name: str, value: Any) -> "Call":
        if position >= len(self.args):
            return replace(self, kwargs=self.kwargs | {name: value})
        return replace(self, args=(*self.args[:position], value, *self.args[position + 1 :]))

    def run(self) -> Any:
        return self.func(*self.args, **self.kwargs)

    def on(self, *swaps: tuple[Tensor, Tensor]) -> Any:
        """The result with each (old, new) tensor swapped. Nothing is changed in place."""
        new = {id(old): tensor for old, tensor in swaps}
        call = self.changed(lambda tensor: new.get(id(tensor), tensor))
        return (call.changed(Tensor.clone) if self.in_place else call).run()


class Interception(TorchFunctionMode):
    """Sees each call that a network makes, whether a module, a function or an operator made it.

    zennit hooks modules, so by itself it misses functions and confuses modules that are shared.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        from torch.jit import ScriptModule

        if any(isinstance(layer, ScriptModule) for layer in network.modules()):
            raise xaibench.NotApplicable("TorchScript hides the network's layers from the rules")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call = Call(func, tuple(args), kwargs or {})
        result = self.instead(call)
        if result is None:
            return call.run()
        return call.tensors[0].copy_(result) if call.in_place else result

    def instead(self, call: Call) -> Any:
        """What to return for the call, computed out of place; None to leave it alone."""
        raise NotImplementedError


class _Redirected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Tensor, known: tuple[Tensor, Callable[..., Any]]) -> Tensor:
        result, ctx.hand_back = known
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.hand_back(upstream), None


def redirected(result: Tensor, given: Tensor, hand_back: Callable[[Tensor], Any]) -> Tensor:
    """`result`, whose backward pass gives `hand_back(upstream)` to `given`, and nothing else.

    zennit's own hooks would first compute the plain gradient, only to replace it.
    """
    # In a tuple, so that autograd doesn't take the result for a view of an input.
    made: Tensor = _Redirected.apply(given, (result.detach(), hand_back))
    return made


def refused(result: Tensor, reason: str) -> Tensor:
    """`result`, which ends the explanation if the backward pass reaches it.

    A network may compute what the logits don't depend on, such as a softmax or a second head.
    """

    def refuse(_: Tensor) -> None:
        raise xaibench.NotApplicable(reason)

    if result.requires_grad:
        result.register_hook(refuse)
    return result


def without_rule(call: Call, what: str) -> Any:
    """The call's result, refused."""
    result = call.on()
    for tensor in tensors_in(result):
        refused(tensor, f"there is no rule for {what}, which the network uses")
    return result


def tensors_in(result: Any) -> Iterator[Tensor]:
    return (one for one in tree_leaves(result) if isinstance(one, Tensor) and one.requires_grad)
