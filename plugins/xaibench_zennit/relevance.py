"""Layer-wise relevance propagation and excitation backprop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

import xaibench
from xaibench.contracts import ACTIVATIONS, LogitModule, require_gradient, targets_of
from xaibench_zennit.attnlrp import AttnLrpRules
from xaibench_zennit.calls import RECTIFIERS, TRANSFORMER_STEPS
from xaibench_zennit.canonizing import Canonized, TransformerStepError

# A map this many times the logit's size sums to it only by cancellation that float32 can't hold.
_DIVERGED = 1e5
_FOR_TRANSFORMERS = ("attn-lrp", "cp-lrp")


class Propagation(xaibench.Explainer):
    """Passes relevance back through the layers, by a zennit composite."""

    predicts = True

    def propagate(
        self,
        cases: Sequence[xaibench.Case],
        composite: Callable[[Tensor, Tensor], Any],
        activations: set[str],
        start: Callable[[Tensor], Tensor],
        stop_at_transformer: bool = False,
    ) -> list[xaibench.Attribution]:
        """Hand `start(logit)` back from the class's output to the pixels."""
        model = cases[0].model
        starts: dict[int, Tensor] = {}

        def relevance(plain: LogitModule, rows: slice) -> Tensor:
            images = torch.stack([case.image for case in cases[rows]]).requires_grad_()
            network = Canonized(plain, composite, activations, stop_at_transformer)
            outputs = network.logits(images)
            targets = zip(outputs.split(1), targets_of(cases[rows])(outputs), strict=True)
            logits = torch.cat([model.score(row, target, "logit") for row, target in targets])
            require_gradient(logits, images)
            given = start(logits.detach())
            starts.update(enumerate(given, rows.start))
            return torch.autograd.grad(logits, images, given)[0]

        # The rules change each layer's weights, which a faster form has packed.
        maps = model.plain.each_batch(len(cases), relevance, gradients=True)
        return [_with_totals(one, starts[n]) for n, one in enumerate(maps)]

    def passes(self, size: tuple[int, int]) -> float:
        return 8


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

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        if self.composite != "auto" and self.composite not in _FOR_TRANSFORMERS:
            return self._by_named_composite(cases)
        if self.composite == "auto":
            with suppress(TransformerStepError):
                return self._by_zennit(cases, stop_at_transformer=True)
        return list(map(self._for_transformer, cases))

    def _for_transformer(self, case: xaibench.Case) -> xaibench.Attribution:
        through_attention = self.composite != "cp-lrp"
        rules = AttnLrpRules(case.model.module, self.gamma, self.linear_gamma, through_attention)
        logit, relevance = rules.relevance(case)
        if self.composite == "auto" and not rules.passed_transformer_step:
            return self._by_zennit([case])[0]  # only another output has such steps
        if not self.biases:
            raise xaibench.NotApplicable("the rules for attention and layer norm keep `biases`")
        return _with_totals(relevance, logit, "AttnLRP" if through_attention else "CP-LRP")

    def _by_named_composite(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        try:
            return self._by_zennit(cases)
        except xaibench.NotApplicable as refusal:
            if any(step in str(refusal) for step in TRANSFORMER_STEPS):
                raise xaibench.NotApplicable(f"{refusal}: leave `composite` out") from None
            raise

    def _by_zennit(
        self, cases: Sequence[xaibench.Case], stop_at_transformer: bool = False
    ) -> list[xaibench.Attribution]:
        maps = self.propagate(
            cases, self._composite, set(ACTIVATIONS), lambda logit: logit, stop_at_transformer
        )
        diverged = (one.values.abs().sum() > _DIVERGED * abs(one.details["start"]) for one in maps)
        if not self.biases and any(diverged):
            raise xaibench.Undefined(
                "without biases the rule divides by nearly 0, and the relevance diverges: "
                "keep `biases`, or use an epsilon-plus composite"
            )
        return maps

    def passes(self, size: tuple[int, int]) -> float:
        if self.composite in _FOR_TRANSFORMERS:
            return 6
        return 25 if "gamma" in self.composite or "alpha" in self.composite else 8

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

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        from zennit.composites import ExcitationBackprop

        composite = ExcitationBackprop(zero_params="bias")
        # Chances can't be negative, so neither may the activations be.
        return self.propagate(cases, lambda low, high: composite, RECTIFIERS, torch.ones_like)
