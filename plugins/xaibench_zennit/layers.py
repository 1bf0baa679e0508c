"""Calls as modules, which is what zennit's rules hook."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from xaibench_zennit.calls import Call

# An affine step's scale is read from its values at 0 and here. That is far from 0, so that a small
# scale isn't lost in the rounding of a large shift.
_PROBE = 2.0**20


class Step(nn.Module):
    """A function of one tensor."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, given: Tensor) -> Tensor:
        return self._function(given)


class Weighted(nn.Module):
    """One call of a convolution or a linear layer, with its input."""

    def __init__(
        self,
        call: Call,
        given: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        bounds: tuple[Tensor, Tensor] | None,
    ) -> None:
        super().__init__()
        self._call, self.given, self.bounds = call, given, bounds
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        self.shape = torch.Size()
        """Of its output, once it has run."""

    @classmethod
    def called(cls, call: Call, extremes: tuple[Tensor, Tensor] | None) -> "Weighted":
        bounds = extremes and (torch.minimum(*extremes), torch.maximum(*extremes))
        # A copy, as the network may change its input in place before a batch norm is merged.
        given = call.tensors[0].clone()
        return cls(call, given, call.argument(1, "weight"), call.argument(2, "bias"), bounds)

    @property
    def prototype(self) -> nn.Module:
        """A layer of the kind by which a composite chooses the rule."""
        # timm writes dense layers as convolutions whose kernel is as large as their input.
        whole = self.weight.shape[1:] == self.given.shape[1:] and self.bounds is None
        dense = self._call.name == "linear" or whole
        return nn.Linear(1, 1, device="meta") if dense else nn.Conv2d(1, 1, 1, device="meta")

    def forward(self, given: Tensor) -> Tensor:
        named = {k: v for k, v in self._call.kwargs.items() if k not in ("input", "weight", "bias")}
        output = self._call.func(given, self.weight, self.bias, *self._call.args[3:], **named)
        self.shape = output.shape
        return output

    def merged(self, affine: Call, output: Tensor) -> "Weighted | None":
        """With the next step inside it, if that scales and shifts whole channels of its output."""
        channel = -1 if self._call.name == "linear" else 1
        tried, shape = output, self.shape
        if affine.name == "batch_norm" and channel == 1 and output.shape == shape:
            # It treats all places alike, so one will do.
            shape = torch.Size([1, shape[1], *[1] * (len(shape) - 2)])
            tried = output.new_empty(shape)
        shift, far = (affine.on((output, torch.full_like(tried, x))) for x in (0, _PROBE))
        if shift.shape != tried.shape:
            return None
        both = torch.stack([(far - shift) / _PROBE, shift]).reshape(2, *shape)
        both = both.movedim(channel + (channel > 0), 1).flatten(2)
        if not (both == both[..., :1]).all():
            return None
        scale, shift = both[..., 0]
        weight = self.weight * scale.view(-1, *[1] * (self.weight.ndim - 1))
        bias = shift if self.bias is None else shift + scale * self.bias
        merged = Weighted(self._call, self.given, weight, bias, self.bounds)
        merged.shape = self.shape
        return merged
