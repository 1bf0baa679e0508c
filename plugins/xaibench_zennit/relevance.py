"""Layer-wise relevance propagation and excitation backprop."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

import xaibench
from xaibench.contracts import ACTIVATIONS, require_gradient
from xaibench_zennit.calls import RECTIFIERS
from xaibench_zennit.canonizing import Canonized

# A map this many times the logit's size sums to it only by cancellation that float32 can't hold.
_DIVERGED = 1e5


class Propagation(xaibench.Explainer):
    """Passes relevance back through the layers, by a zennit composite."""

    def propagate(
        self,
        case: xaibench.Case,
        composite: Callable[[Tensor, Tensor], Any],
        activations: set[str],
        start: Callable[[Tensor], Tensor],
    ) -> xaibench.Attribution:
        """Hand `start(logit)` back from the class's output to the pixels."""
        images = case.image[None].clone().requires_grad_()
        with closing(Canonized(case.model.module, composite, activations)) as network:
            logit = network.logits(images)[0, case.target]
            require_gradient(logit, images)
            given = start(logit.detach())
            (relevance,) = torch.autograd.grad(logit, images, given)
        totals = {"start": float(given), "arrived": float(relevance.double().sum())}
        return xaibench.Attribution(relevance[0], totals)

    def passes(self, size: tuple[int, int]) -> float:
        return 30


class Lrp(Propagation):
    """Layer-wise relevance propagation: the class's logit, handed back to the pixels by rules.

    Batch norm is merged, and residual sums share in proportion to their terms. Activations pass
    relevance on, and a sigmoid gate takes none. `details` holds the relevance at the `start`, and
    how much `arrived`.
    """

    name = "lrp"
    composite: Literal[
        "epsilon-plus-flat",
        "epsilon-plus",
        "epsilon-gamma-box",
        "epsilon-alpha2-beta1",
        "epsilon-alpha2-beta1-flat",
        "epsilon",
    ] = "epsilon-plus-flat"
    """zennit's rules for linear layers, for convolutions and, if named, for the first layer."""
    epsilon: PositiveFloat = 1e-6
    """What the rule for linear layers adds to its denominator."""
    gamma: NonNegativeFloat = 0.25
    """How much epsilon-gamma-box favours positive weights."""
    biases: bool = True
    """Whether biases keep their share. Without them, the map sums to about the logit."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        made = self.propagate(case, self._composite, set(ACTIVATIONS), lambda logit: logit)
        if not self.biases and made.values.abs().sum() > _DIVERGED * abs(made.details["start"]):
            raise xaibench.Undefined(
                "without biases the rule divides by nearly 0, and the relevance diverges: "
                "keep `biases`, or use an epsilon-plus composite"
            )
        return made

    def passes(self, size: tuple[int, int]) -> float:
        return 60 if "gamma" in self.composite or "alpha" in self.composite else 30

    def _composite(self, low: Tensor, high: Tensor) -> Any:
        from zennit import composites, rules, types

        options = {"epsilon": self.epsilon, "zero_params": None if self.biases else "bias"}
        if self.composite == "epsilon":
            return composites.LayerMapComposite([(types.Linear, rules.Epsilon(**options))])
        if self.composite == "epsilon-gamma-box":
            return composites.EpsilonGammaBox(low, high, gamma=self.gamma, **options)
        return composites.COMPOSITES[self.composite.replace("-", "_")](**options)


class ExcitationBackprop(Propagation):
    """The chance of reaching each pixel from the class along connections that excite it."""

    name = "excitation-backprop"

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        from zennit.composites import ExcitationBackprop

        composite = ExcitationBackprop(zero_params="bias")
        # Chances can't be negative, so neither may the activations be.
        return self.propagate(case, lambda low, high: composite, RECTIFIERS, torch.ones_like)
