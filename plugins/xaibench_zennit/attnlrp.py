"""AttnLRP (Achtibat and others, 2024), computed as value × a changed gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from xaibench_zennit.calls import Call
from xaibench_zennit.linearising import Linearised


@dataclass(eq=False)
class _Layer:
    """A convolution or linear layer. Its gamma is settled once its use in the network is known."""

    call: Call
    gamma: float


class _GammaRule(torch.autograd.Function):
    """zennit's generalised gamma rule, in four products with the weights where zennit takes twelve.

    With z the output and m the output for absolute inputs and parameters, the terms that have z's
    sign sum to (z + sign(z) m) / 2. The rule counts them gamma times more.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, given: Tensor, layer: _Layer) -> Tensor:
        ctx.layer = layer
        # Copies, as the network may change either in place.
        ctx.save_for_backward(output, given.clone())
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        half, (output, given) = ctx.layer.gamma / 2, ctx.saved_tensors
        if not half:
            return gradient, None, None
        size = given.abs().requires_grad_()
        with torch.enable_grad():
            total = ctx.layer.call.changed(Tensor.abs).with_argument(0, "input", size).run()
        denominator = (1 + half) * output.abs() + half * total
        scaled = gradient * (output.abs() / denominator).nan_to_num(0)
        (back,) = torch.autograd.grad(total, size, half * scaled * output.sign())
        return (1 + half) * scaled, back * given.sign(), None


class AttnLrpRules(Linearised):
    """The gamma rule on weighted layers, but for attention's projections, which keep LRP-0."""

    def __init__(
        self, network: nn.Module, gamma: float, linear_gamma: float, through_attention: bool
    ) -> None:
        super().__init__(network, through_attention)
        self._gamma, self._linear_gamma = gamma, linear_gamma

    def weighted(self, call: Call) -> tuple[Tensor, _Layer]:
        gamma = self._linear_gamma if call.name == "linear" else self._gamma
        layer = _Layer(call.with_argument(0, "input", None), gamma)
        return _GammaRule.apply(call.run(), call.tensors[0], layer), layer

    def note_projections(self, layers: frozenset[_Layer]) -> None:
        for layer in layers:
            layer.gamma = 0
