"""DeepLIFT's rules, on each non-linear call that a network makes.

The reference needs only a forward pass. Captum also sends it backward, and knows only modules.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import xaibench
from xaibench.contracts import ACTIVATIONS

_ELEMENTWISE = ACTIVATIONS | {"sigmoid", "hardsigmoid", "clamp", "clamp_min"}
_POOLS: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "max_pool2d": functional.max_pool2d_with_indices,
    "adaptive_max_pool2d": functional.adaptive_max_pool2d_with_indices,
}
_WITHOUT_RULE = {
    *("layer_norm", "group_norm", "instance_norm", "rms_norm", "local_response_norm"),
    *("scaled_dot_product_attention", "multi_head_attention_forward"),
}
# Where a step's input changes by less, its gradient stands in for the ratio, as in Captum.
_NO_CHANGE = 1e-10
_OTHER_STEPS = "the network takes other steps for the image than for its reference"


class Rescaled(TorchFunctionMode):
    """A network whose gradient is DeepLIFT's multipliers, for one pass of a batch of images.

    It must have no trainable parameter, so that whatever has a gradient depends on the image.
    """

    def __init__(self, network: nn.Module, references: Tensor) -> None:
        super().__init__()
        self._network, self._is_reference = network, True
        self._steps: deque[tuple[str, list[Tensor]]] = deque()
        """What each non-linear call took and gave for the references, in order."""
        with torch.enable_grad(), self:
            self.reference_logits: Tensor = network(references.clone().requires_grad_()).detach()
        self._is_reference = False

    def logits(self, images: Tensor) -> Tensor:
        with self:
            logits: Tensor = self._network(images)
        if self._steps:
            raise xaibench.NotApplicable(_OTHER_STEPS)
        return logits

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        spelling = getattr(func, "__name__", "").partition(".")[0]
        name = spelling.strip("_")
        varies = [isinstance(one, Tensor) and one.requires_grad for one in args]
        if varies[:1] != [True]:
            return func(*args, **kwargs)
        if name in _WITHOUT_RULE or (name in ("matmul", "bmm") and all(varies)):
            raise xaibench.NotApplicable(f"there is no rule for {name}, which the network uses")
        in_place = spelling in (f"{name}_", "__imul__") or kwargs.get("inplace")
        if name in _ELEMENTWISE:

            def step(given: Tensor) -> Tensor:
                return func(given.clone() if in_place else given, *args[1:], **kwargs)

            result = self._elementwise(name, step, args[0])
        elif name in ("mul", "imul") and varies == [True, True]:
            result = self._product(*args)
        elif name in _POOLS:
            result = self._largest(args[0], *_POOLS[name](*args, **kwargs))
        else:
            return func(*args, **kwargs)
        return args[0].copy_(result) if in_place else result

    def _references(self, name: str, *values: Tensor) -> list[Tensor] | None:
        """These values as they were for the references; None while that pass is running."""
        if self._is_reference:
            # Copies, as the network may change them in place.
            self._steps.append((name, [value.detach().clone() for value in values]))
            return None
        earlier, references = self._steps.popleft() if self._steps else ("", [])
        if earlier != name or [one.shape for one in references] != [one.shape for one in values]:
            raise xaibench.NotApplicable(_OTHER_STEPS)
        return references

    def _elementwise(self, name: str, step: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        """The rescale rule: the output's change over the input's."""
        result = step(given)
        if not (references := self._references(name, given, result)):
            return result
        (slope,) = torch.autograd.grad(result, given, result.new_ones(()).expand_as(result))
        return _rescaled(given, result, references[0], references[1], slope)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        """Each factor's change is weighted by the other's mean, which gives Shapley values."""
        if not (references := self._references("mul", left, right)):
            return left * right
        left_mean, right_mean = (
            (left.detach() + references[0]) / 2,
            (right.detach() + references[1]) / 2,
        )
        linear = left * right_mean + right * left_mean
        return (left * right).detach() + (linear - linear.detach())

    def _largest(self, given: Tensor, result: Tensor, places: Tensor) -> Tensor:
        """A window's change goes to where its largest value is, in the image or the reference."""
        if not (references := self._references("pool", given, result, places)):
            return result
        given_before, result_before, places_before = references
        chosen = torch.where(result >= result_before, places, places_before).flatten(-2)
        now, before = (
            x.flatten(-2).gather(-1, chosen).view_as(result) for x in (given, given_before)
        )
        return _rescaled(now, result, before, result_before, 1)


def _rescaled(
    given: Tensor, result: Tensor, given_before: Tensor, result_before: Tensor, slope: Tensor | int
) -> Tensor:
    change = given.detach() - given_before
    ratio = (result.detach() - result_before).div_(change)
    multiplier = torch.where(change.abs_() < _NO_CHANGE, slope, ratio)
    rescaled: Tensor = _WithMultiplier.apply(given, (result.detach(), multiplier))
    return rescaled


class _WithMultiplier(torch.autograd.Function):
    """A known result, whose gradient with respect to `given` is a known multiplier."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, known: tuple[Tensor, Tensor]) -> Tensor:
        ctx.save_for_backward(known[1])
        return known[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * ctx.saved_tensors[0], None
