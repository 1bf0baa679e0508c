"""The tuned path: faster forms of a network, each used only if it matches the plain module."""

import copy
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, fx, nn

from xaibench.forward.folding import fold_batch_norm
from xaibench.forward.logits import LogitModule

# Reordered float32 sums differ by about 1e-6 of the logits' scale; a wrong rewrite by far more.
_LOGIT_TOLERANCE = 1e-4
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2


class ChannelsLast(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> object:
        return self.network(images.contiguous(memory_format=torch.channels_last))


def _folded(network: nn.Module) -> nn.Module:
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in network.modules()):
        raise ValueError("tracing would drop the network's hooks")
    traced = fx.symbolic_trace(network)
    fold_batch_norm(traced)
    return ChannelsLast(traced)


_FORMS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "folded, channels-last": _folded,
    "channels-last": ChannelsLast,
}


def tune(plain: LogitModule, probe: Tensor, gradients: bool) -> tuple[LogitModule, str]:
    """The fastest form that gives the plain module's results, and its name."""
    try:
        expected = _results(plain, probe, gradients)
    except RuntimeError:  # no gradient to compare with; the caller's own pass will say why
        return plain, "plain"
    for name, rewrite in _FORMS.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                candidate = copy.deepcopy(plain)
                candidate.network = rewrite(candidate.network).eval().requires_grad_(False)
                if _agree(_results(candidate, probe, gradients), expected):
                    return candidate, name
        except Exception:  # whatever stops a rewrite, the next form or the plain module serves
            continue
    return plain, "plain"


def _results(module: nn.Module, probe: Tensor, gradients: bool) -> list[Tensor]:
    with torch.set_grad_enabled(gradients):
        images = probe.clone().requires_grad_(gradients)
        logits = module(images)
        slopes = torch.autograd.grad(logits[:, 0].sum(), images) if gradients else ()
    return [logits.detach(), *slopes]


def _agree(found: list[Tensor], expected: list[Tensor]) -> bool:
    tolerances = (_LOGIT_TOLERANCE, _GRADIENT_TOLERANCE)
    return all(
        ours.shape == plain.shape and (ours - plain).norm() <= tolerance * plain.norm()
        for ours, plain, tolerance in zip(found, expected, tolerances, strict=False)
    )
