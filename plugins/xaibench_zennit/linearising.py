"""A backward pass in which every step counts as affine, so that value × gradient is conserved.

The plain gradient of a transformer isn't: layer norm cancels it, and products count it twice.
Here what only scales a value (an activation's slope, a norm's divisor, a gate) is held constant,
and the two factors of a product get half each. AttnLRP and LibraGrad share these rules.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

import xaibench
from xaibench.contracts import ACTIVATIONS, require_gradient
from xaibench_zennit.calls import (
    ATTENTIONS,
    AVERAGES,
    GATES,
    MOVES,
    Call,
    Interception,
    tensors_in,
    without_rule,
)

WEIGHTED = {"conv1d", "conv2d", "linear"}
CENTRING_NORMS = {"layer_norm", "group_norm"}
# These may add a constant.
SHIFTS = {"add", "sub", "cat", "concat", "concatenate", "stack", "pad", "batch_norm"}
SHIFTS |= {"where", "masked_fill", "addcmul"}
# `get` is a property, such as `mT`.
_AFFINE = SHIFTS | MOVES | AVERAGES | {"neg", "get", "gather", "movedim", "unfold", "fold"}
_AFFINE |= {"repeat_interleave", "swapaxes", "t", "type", "tensor_split", "split_with_sizes"}
_MATRIX_PRODUCTS = {"matmul", "bmm", "mm", "einsum"}
_PRODUCTS = _MATRIX_PRODUCTS | {"mul", "div"}
# These take only a type or a shape from their second tensor.
_TAKING_A_TEMPLATE = {"type_as", "expand_as", "view_as", "reshape_as", "to"}
# Each output is its own input times some number.
_SCALINGS = ACTIVATIONS | {"rms_norm", "normalize"}
# What gates and hand-written norms and activations are made of.
_FACTORS = GATES | {"softmax", "exp", "erf", "abs", "pow", "square", "sqrt", "rsqrt", "reciprocal"}
_FACTORS |= {"var", "std", "norm", "linalg_norm", "linalg_vector_norm"}


@dataclass(frozen=True)
class Origin:
    """What is known of a tensor that depends on the image."""

    is_pixels: bool = False
    """Whether it is the image, only rearranged, scaled or shifted."""
    held: str = ""
    """For a factor that is held constant, the step that made it one."""
    layers: frozenset[Any] = frozenset()
    """What `Linearised.weighted` returned for the layers that it comes straight from."""
    since_attention: int | None = None
    """From an attention up to its residual sum: the number of weighted layers since."""


class Linearised(Interception):
    """Gives each step its rule. Subclasses add to the methods whose names are public."""

    def __init__(self, network: nn.Module, through_attention: bool) -> None:
        super().__init__(network)
        self._network, self._through_attention = network, through_attention
        self._origins, self._images = WeakTensorKeyDictionary(), torch.empty(0)
        self.passed_transformer_step = False
        """Whether the backward pass went through attention or a layer norm."""

    def relevance(self, case: xaibench.Case) -> tuple[Tensor, Tensor]:
        """The target's logit, and each pixel's value × gradient, taken after normalisation."""
        self._images = case.image[None].clone().requires_grad_()
        self._origins[self._images] = Origin(is_pixels=True)
        with self:
            logits = self._network(self._images)
        origin = self._origins.get(logits, Origin())
        if origin.held:
            raise xaibench.NotApplicable(f"there is no rule for {_as_term(origin.held)}")
        require_gradient(logits, self._images)
        logits = self._as_input(logits) if origin.is_pixels else logits
        logit = case.target_score(logits, "logit")[0]
        return logit.detach(), torch.autograd.grad(logit, self._images)[0][0]

    def weighted(self, call: Call) -> tuple[Tensor, Any]:
        """The result of a convolution or linear layer, and an object that stands for the layer."""
        return call.run(), None

    def note_projections(self, layers: frozenset[Any]) -> None:
        """These layers make queries, keys or values, or take attention's output."""

    def observed(self, call: Call, signals: list[Tensor], result: Any) -> Any:
        """A step's result. `signals` are those of its inputs that relevance goes back to."""
        return result

    def origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(tensor, Origin())

    def instead(self, call: Call) -> Any:
        if not torch.is_grad_enabled():
            return None
        given = call.tensors
        if call.name in _TAKING_A_TEMPLATE:
            given = given[:1]
            call = call.changed(lambda tensor: tensor if tensor is given[0] else tensor.detach())
        held = next((origin.held for origin in map(self.origin, given) if origin.held), "")
        call = call.changed(self._without_constants_gradient)
        signals = list(tensors_in(call.tensors))
        if signals and call.name == "setitem":
            raise xaibench.NotApplicable("there is no rule for assigning to part of a tensor")
        if not signals:
            result, origin = None if call.in_place else call.run(), Origin(held=held)
        elif not all(signal in self._origins for signal in signals):
            result, origin = without_rule(call, "a custom autograd function"), Origin()
        elif held and call.name not in _PRODUCTS | ATTENTIONS:
            result, origin = without_rule(call, _as_term(held)), Origin()
        else:
            result, origin = self._step(call, signals, held)
        for tensor in given[:1] if call.in_place else tree_leaves(result):
            # Masks and indices stay plain constants.
            is_number = isinstance(tensor, Tensor) and tensor.is_floating_point()
            if is_number and (origin.held or (signals and tensor.requires_grad)):
                self._origins[tensor] = origin
        return result

    def _without_constants_gradient(self, tensor: Tensor) -> Tensor:
        is_constant = isinstance(tensor, nn.Parameter) or self.origin(tensor).held
        return tensor.detach() if is_constant and tensor.requires_grad else tensor

    def _step(self, call: Call, signals: list[Tensor], held: str) -> tuple[Any, Origin]:
        origins, name = [self.origin(signal) for signal in signals], call.name
        is_affine = name in _AFFINE or (name in ("mul", "div") and not held)
        stays_pixels = len(signals) == 1 and origins[0].is_pixels and is_affine
        is_attention = name == "softmax" and call.is_of_transformer
        is_divisor = name == "div" and (call.is_reflected or signals[0] is not call.args[0])
        if is_divisor or (name in _FACTORS and not (is_attention and self._through_attention)):
            return call.changed(Tensor.detach).on(), Origin(held=name)
        if not stays_pixels and any(origin.is_pixels for origin in origins):
            call = call.changed(lambda t: self._as_input(t) if self.origin(t).is_pixels else t)
            signals = list(tensors_in(call.tensors))
        origin = Origin(
            stays_pixels,
            layers=frozenset().union(*(origin.layers for origin in origins)),
            since_attention=_layers_since_attention({origin.since_attention for origin in origins}),
        )
        result, origin = self._apply_rule(call, signals, origin)
        is_attending = name in _MATRIX_PRODUCTS and (len(signals) == 2 or held == "softmax")
        if is_attending or name == "scaled_dot_product_attention":
            self.note_projections(origin.layers)
            origin = Origin(since_attention=0)
        if is_attending or call.is_of_transformer:
            for tensor in tensors_in(result):
                tensor.register_hook(self._note_transformer_step)
        return self.observed(call, signals, result), origin

    def _apply_rule(self, call: Call, signals: list[Tensor], origin: Origin) -> tuple[Any, Origin]:
        name, first = call.name, signals[0]
        is_alone = len(signals) == 1 and first is call.tensors[0]
        if name in WEIGHTED and is_alone:
            result, layer = self.weighted(call)
            if origin.since_attention == 0:
                self.note_projections(frozenset({layer}))
            since_attention = None if origin.since_attention is None else origin.since_attention + 1
            return result, Origin(layers=frozenset({layer}), since_attention=since_attention)
        if name in CENTRING_NORMS and is_alone:
            return _norm_with_fixed_divisor(call), replace(origin, layers=frozenset())
        if name in ATTENTIONS:
            return self._attention(call), replace(origin, since_attention=1)
        if name in _SCALINGS and is_alone:
            slope = call.changed(Tensor.detach).on() / first.detach()
            layers = frozenset() if name == "rms_norm" else origin.layers
            return first * slope.nan_to_num_(0, 0, 0), replace(origin, layers=layers)
        if name == "div":
            divisor = call.argument(1, "other")
            divisor = divisor.detach() if isinstance(divisor, Tensor) else divisor
            return call.with_argument(1, "other", divisor).on(), origin
        if name in _PRODUCTS:
            return _with_share(call.on(), 1 / len(signals)), origin
        if name == "addcmul" and len(call.args) == 3:
            factors = len(list(tensors_in(call.args[1:])))
            shared = [_with_share(factor, 1 / max(factors, 1)) for factor in call.args[1:]]
            return replace(call, args=(call.args[0], *shared)).on(), origin
        is_fitted = name == "batch_norm" and call.argument(5, "training")
        if name in _AFFINE | {"softmax"} and not is_fitted:
            return call.on(), origin
        return without_rule(call, name), origin

    def _attention(self, call: Call) -> Any:
        """Fused attention is two products: halving at each leaves the query and key a quarter."""
        shares = (0.25, 0.25, 0.5) if self._through_attention else (0, 0, 1)
        for position, name in enumerate(("query", "key", "value")):
            shared = _with_share(call.argument(position, name), shares[position])
            call = call.with_argument(position, name, shared)
        return call.run()

    def _as_input(self, pixels: Tensor) -> Tensor:
        """`pixels`, whose value × gradient goes back to the image in place of their gradient."""
        # How far they move if the whole image brightens by 1, which the way back multiplies by.
        probe = torch.zeros_like(pixels, requires_grad=True)
        (back,) = torch.autograd.grad(pixels, self._images, probe, create_graph=True)
        (slope,) = torch.autograd.grad(back.sum(), probe, retain_graph=True)
        entered = _with_share(pixels, (pixels.detach() / slope).nan_to_num(0, 0, 0))
        self._origins[entered] = Origin()
        return entered

    def _note_transformer_step(self, _: Tensor) -> None:
        self.passed_transformer_step = True


def _layers_since_attention(since_attention: set[int | None]) -> int | None:
    """A residual sum joins an attention's branch with tokens that aren't on it, and so ends it."""
    return None if None in since_attention else max(count or 0 for count in since_attention)


def _as_term(step: str) -> str:
    return f"{step} other than as a factor"


def _with_share(tensor: Tensor, share: float | Tensor) -> Tensor:
    """The same values, with their gradient multiplied."""
    if not tensor.requires_grad:
        return tensor
    if not isinstance(share, Tensor) and share in (0, 1):
        return tensor if share else tensor.detach()
    copy = tensor.clone()
    copy.register_hook(lambda gradient: gradient * share)
    return copy


def _norm_with_fixed_divisor(call: Call) -> Tensor:
    """A layer or group norm, with its divisor held constant."""
    given = call.tensors[0]
    weight, bias = call.argument(2, "weight"), call.argument(3, "bias")
    if call.name == "layer_norm":
        groups = given.flatten(-len(call.argument(1, "normalized_shape")))
    else:
        groups = given.reshape(len(given), call.argument(1, "num_groups"), -1)
        channels = (-1, *[1] * (given.ndim - 2))
        weight, bias = (part if part is None else part.view(channels) for part in (weight, bias))
    centred = groups - groups.mean(-1, keepdim=True)
    variance = centred.detach().square().mean(-1, keepdim=True)
    result = (centred * (variance + call.argument(4, "eps", 1e-5)).rsqrt()).reshape(given.shape)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias
