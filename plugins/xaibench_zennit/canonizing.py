"""Canonizing a network while it runs, so that each step is a layer that zennit has a rule for.

zennit's canonizers know torchvision's blocks by class and merge batch norm in declaration order.
This follows the calls themselves, so it needs to know no architecture, and it refuses a step
that has no rule where zennit would pass the plain gradient through it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

import xaibench
from xaibench_zennit.calls import (
    AVERAGES,
    GATES,
    MOVES,
    RESHAPES,
    Call,
    Interception,
    redirected,
    tensors_in,
    without_rule,
)
from xaibench_zennit.layers import Step, Weighted

_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "batch_norm"}
# Merging batch norm may move the logits by this much in float32.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 1e-6
_checked: WeakSet[nn.Module] = WeakSet()
"""The networks whose merged layers have been seen to give their logits."""


@dataclass(frozen=True)
class _Origin:
    """What is known of a tensor that depends on the image."""

    extremes: tuple[Tensor, Tensor] | None = None
    """Before the first weighted layer: its values for a black and for a white image."""
    layer: Weighted | None = None
    """The layer whose output it is."""
    gate: bool = False


class TransformerStepError(Exception):
    """The network has attention or a layer norm, which zennit's composites have no rule for."""


class Canonized(Interception):
    """Gives each step the rule that `composite(low, high)` has for a layer of its kind."""

    def __init__(
        self,
        network: nn.Module,
        composite: Callable[[Tensor, Tensor], Any],
        activations: set[str],
        stop_at_transformer: bool = False,
    ) -> None:
        super().__init__(network)
        self._stop_at_transformer = stop_at_transformer
        self._network, self._composite, self._activations = network, composite, activations
        self._origins = WeakTensorKeyDictionary()
        self._runs_merged_layers = False
        """If not, the network's own values stand in for theirs, which saves a pass."""

    def logits(self, images: Tensor) -> Tensor:
        if self._network not in _checked:
            self._check(images[:1].detach().requires_grad_())
        return self._run(images)

    def _run(self, images: Tensor) -> Tensor:
        self._origins[images] = _Origin((torch.zeros_like(images), torch.ones_like(images)))
        with self:
            logits = self._network(images)
        if logits not in self._origins or not logits.requires_grad:
            raise xaibench.NotApplicable("the model gives no gradient through layers with a rule")
        return logits

    def _check(self, image: Tensor) -> None:
        self._runs_merged_layers = True
        logits, self._runs_merged_layers = self._run(image).detach(), False
        with torch.no_grad():
            plain = self._network(image)
        if (logits - plain).norm() > _RELATIVE_ROUNDING * plain.norm() + _ABSOLUTE_ROUNDING:
            raise xaibench.NotApplicable("canonizing the network changes its logits")
        if image.min() < image.max():  # A flat image shows too little.
            _checked.add(self._network)

    def instead(self, call: Call) -> Any:
        # Without its parameters' gradients, whatever has a gradient depends on the image.
        call = call.changed(lambda one: one.detach() if isinstance(one, nn.Parameter) else one)
        signals = list(tensors_in(call.tensors))
        if not signals:
            return None if call.in_place else call.run()
        if call.name == "setitem":
            raise xaibench.NotApplicable("there is no rule for assigning to part of a tensor")
        if self._stop_at_transformer and call.is_of_transformer:
            raise TransformerStepError
        if all(signal in self._origins for signal in signals):
            result, origin = self._step(call, signals)
        else:
            result, origin = without_rule(call, "a custom autograd function"), _Origin()
        for tensor in [call.tensors[0]] if call.in_place else tensors_in(result):
            self._origins[tensor] = origin
        return result

    def _step(self, call: Call, signals: list[Tensor]) -> tuple[Any, _Origin]:
        first, name = signals[0], call.name
        known: _Origin = self._origins[first]
        alone = len(signals) == 1
        if name in ("conv1d", "conv2d", "linear") and alone and first is call.tensors[0]:
            return self._weighted_layer(Weighted.called(call, known.extremes))
        origin = _Origin(self._extremes(call, signals))
        if name in MOVES:
            same = name in RESHAPES
            return call.on(), replace(origin, layer=known.layer if same else None, gate=known.gate)
        if name in self._activations | GATES and alone:
            return _passing_relevance(call.on(), first), replace(origin, gate=name in GATES)
        if name in AVERAGES and alone:
            step = Step(lambda given: call.on((first, given)))
            # A copy, as the network may change it in place before the backward pass.
            return self._sharing_relevance(step, first.clone(), origin), origin
        if name in _ARITHMETIC and alone and _is_affine(call, first):
            if merged := known.layer and known.layer.merged(call, first):
                values = None if self._runs_merged_layers else call.on().reshape(merged.shape)
                result, origin = self._weighted_layer(merged, values)
                return result.reshape(first.shape), origin
            # Where the network multiplies by a mask of its own, what is hidden has no share.
            shown = call.on((first, torch.ones_like(first))) != 0 if name == "mul" else True
            return _passing_relevance(call.on(), first * shown), origin
        if name in ("add", "sub") and len(signals) == 2 and first is not signals[1]:
            terms = [
                _passing_relevance(call.on((other, torch.zeros_like(other))), own)
                for own, other in (signals, signals[::-1])
            ]
            step = Step(lambda given: given.sum(0))
            return self._sharing_relevance(step, torch.stack(terms), origin), origin
        gated = [signal for signal in signals if not self._origins[signal].gate]
        if name == "mul" and len(signals) == 2 and len(gated) == 1:
            return _passing_relevance(call.on(), gated[0]), origin
        return without_rule(call, name), _Origin()

    def _weighted_layer(
        self, layer: Weighted, output: Tensor | None = None
    ) -> tuple[Tensor, _Origin]:
        low, high = layer.bounds or (torch.zeros(()), torch.ones(()))
        composite = self._composite(low, high)
        context: dict[str, Any] = {}
        # On a dense first layer, the flat rule would give every pixel the same relevance.
        if layer.bounds is None or isinstance(layer.prototype, nn.Linear):
            # A composite gives its rule for pixels to the first convolution that it is asked about.
            composite.module_map(context, "", nn.Conv2d(1, 1, 1, device="meta"))
        rule = _shortened(composite.module_map(context, "", layer.prototype), layer.given)
        return _with_rule(layer, rule, layer.given, output), _Origin(layer=layer)

    def _sharing_relevance(self, step: Step, given: Tensor, origin: _Origin) -> Tensor:
        """In proportion to the values; but among pixels evenly, as black has relevance too."""
        from zennit.rules import Flat, Norm

        return _with_rule(step, Flat() if origin.extremes else Norm(), given)

    def _extremes(self, call: Call, signals: list[Tensor]) -> tuple[Tensor, Tensor] | None:
        pairs = [self._origins[signal].extremes for signal in signals]
        if None in pairs:
            return None
        black, white = (call.on(*zip(signals, e, strict=True)) for e in zip(*pairs, strict=True))
        return (black, white) if isinstance(black, Tensor) else None


def _with_rule(layer: nn.Module, rule: Any, given: Tensor, output: Tensor | None = None) -> Tensor:
    """`layer(given)`, which may be known already, with a zennit rule for its backward pass."""
    values = given.detach()
    # What the rule's forward hook would store. That hook's arguments differ from zennit 1.0 on.
    rule.stored_tensors.update(input=(values,), kwargs={})
    output = layer(values) if output is None else output
    return redirected(
        output, given, lambda upstream: rule.backward(layer, (values,), (upstream,))[0]
    )


def _shortened(rule: Any, given: Tensor) -> Any:
    """A copy of the rule. Half of z⁺ is for negative inputs, and after a ReLU there are none."""
    from zennit.core import BasicHook
    from zennit.rules import ZPlus

    if isinstance(rule, ZPlus) and given.min() >= 0:
        return BasicHook(param_modifiers=rule.param_modifiers[:1])
    return rule.copy()


def _is_affine(call: Call, signal: Tensor) -> bool:
    if call.name == "batch_norm":
        return not call.argument(5, "training")
    return call.name != "div" or (signal is call.args[0] and not call.is_reflected)


def _passing_relevance(result: Tensor, signal: Tensor) -> Tensor:
    """The result, with all its relevance handed on to the signal unchanged."""
    return redirected(result, signal, lambda upstream: upstream)
