"""Layer-wise relevance propagation and excitation backprop."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

import xaibench
from xaibench.contracts import ACTIVATIONS, require_gradient
from xaibench_zennit.attnlrp import AttnLrpRules
from xaibench_zennit.calls import RECTIFIERS, TRANSFORMER_STEPS
from xaibench_zennit.canonizing import Canonized, TransformerStepError

# A map this many times the logit's size sums to it only by cancellation that float32 can't hold.
_DIVERGED = 1e5
_FOR_TRANSFORMERS = ("attn-lrp", "cp-lrp")


class Propagation(xaibench.Explainer):
    """Passes relevance back through the layers, by a zennit composite."""

    def propagate(
        self,
        case: xaibench.Case,
        composite: Callable[[Tensor, Tensor], Any],
        activations: set[str],
        start: Callable[[Tensor], Tensor],
        stop_at_transformer: bool = False,
    ) -> xaibench.Attribution:
        """Hand `start(logit)` back from the class's output to the pixels."""
        images = case.image[None].clone().requires_grad_()
        network = Canonized(case.model.module, composite, activations, stop_at_transformer)
        with closing(network):
            logit = case.target_score(network.logits(images), "logit")[0]
            require_gradient(logit, images)
            given = start(logit.detach())
            (relevance,) = torch.autograd.grad(logit, images, given)
        return _with_totals(relevance[0], given)

    def passes(self, size: tuple[int, int]) -> float:
        return 30


def _with_totals(relevance: Tensor, start: Tensor, note: str = "") -> xaibench.Attribution:
    totals = {"start": float(start), "arrived": float(relevance.double().sum())}
    return xaibench.Attribution(relevance, totals, note=note)


class Lrp(Propagation):
    """Layer-wise relevance propagation: the class's logit, handed back to the pixels by rules.

    Batch norm is merged, and residual sums share in proportion to their terms. Activations pass
    relevance on, and a sigmoid gate takes none. A network with attention or layer norm gets
    AttnLRP. `details` holds the relevance at the `start`, and how much `arrived`.
    """

    name = "lrp"
    composite: Literal[
        "auto",
        "attn-lrp",
        "cp-lrp",
        "epsilon-plus-flat",
        "epsilon-plus",
        "epsilon-gamma-box",
        "epsilon-alpha2-beta1",
        "epsilon-alpha2-beta1-flat",
        "epsilon",
    ] = "auto"
    """The rules. auto is attn-lrp where there is attention or layer norm, else epsilon-plus-flat.
    cp-lrp is attn-lrp with the attention weights held constant. The others are zennit's rules for
    linear layers, for convolutions and, if named, for the first layer."""
    epsilon: PositiveFloat = 1e-6
    """What zennit's rule for linear layers adds to its denominator."""
    gamma: NonNegativeFloat = 0.25
    """How much epsilon-gamma-box, attn-lrp and cp-lrp favour positive weights in convolutions."""
    linear_gamma: NonNegativeFloat = 0.05
    """The same in linear layers other than attention's projections, for attn-lrp and cp-lrp."""
    biases: bool = True
    """Whether biases keep their share. Without them, the map sums to about the logit."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        if self.composite != "auto" and self.composite not in _FOR_TRANSFORMERS:
            return self._by_named_composite(case)
        if self.composite == "auto":
            with suppress(TransformerStepError):
                return self._by_zennit(case, stop_at_transformer=True)
        through_attention = self.composite != "cp-lrp"
        rules = AttnLrpRules(case.model.module, self.gamma, self.linear_gamma, through_attention)
        logit, relevance = rules.relevance(case)
        if self.composite == "auto" and not rules.passed_transformer_step:
            return self._by_zennit(case)  # only another output has such steps
        if not self.biases:
            raise xaibench.NotApplicable("the rules for attention and layer norm keep `biases`")
        return _with_totals(relevance, logit, "AttnLRP" if through_attention else "CP-LRP")

    def _by_named_composite(self, case: xaibench.Case) -> xaibench.Attribution:
        try:
            return self._by_zennit(case)
        except xaibench.NotApplicable as refusal:
            if any(step in str(refusal) for step in TRANSFORMER_STEPS):
                raise xaibench.NotApplicable(f"{refusal}: leave `composite` out") from None
            raise

    def _by_zennit(
        self, case: xaibench.Case, stop_at_transformer: bool = False
    ) -> xaibench.Attribution:
        made = self.propagate(
            case, self._composite, set(ACTIVATIONS), lambda logit: logit, stop_at_transformer
        )
        if not self.biases and made.values.abs().sum() > _DIVERGED * abs(made.details["start"]):
            raise xaibench.Undefined(
                "without biases the rule divides by nearly 0, and the relevance diverges: "
                "keep `biases`, or use an epsilon-plus composite"
            )
        return made

    def passes(self, size: tuple[int, int]) -> float:
        if self.composite in _FOR_TRANSFORMERS:
            return 6
        return 60 if "gamma" in self.composite or "alpha" in self.composite else 30

    def _composite(self, low: Tensor, high: Tensor) -> Any:
        from zennit import composites, rules, types

        options = {"epsilon": self.epsilon, "zero_params": None if self.biases else "bias"}
        if self.composite == "epsilon":
            return composites.LayerMapComposite([(types.Linear, rules.Epsilon(**options))])
        if self.composite == "epsilon-gamma-box":
            return composites.EpsilonGammaBox(low, high, gamma=self.gamma, **options)
        name = "epsilon-plus-flat" if self.composite == "auto" else self.composite
        return composites.COMPOSITES[name.replace("-", "_")](**options)


class ExcitationBackprop(Propagation):
    """The chance of reaching each pixel from the class along connections that excite it."""

    name = "excitation-backprop"

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        from zennit.composites import ExcitationBackprop

        composite = ExcitationBackprop(zero_params="bias")
        # Chances can't be negative, so neither may the activations be.
        return self.propagate(case, lambda low, high: composite, RECTIFIERS, torch.ones_like)
