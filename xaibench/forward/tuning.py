"""The tuned path: faster forms of a network, each used only if it matches the plain module."""

import copy
import ctypes
import functools
import platform
import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from xaibench.forward.fusing import fuse, speed_up_layers, trace
from xaibench.forward.incremental import Incremental
from xaibench.forward.logits import LogitModule

# Reordered float32 sums differ by about 1e-6 of the logits' scale; a wrong rewrite by far more.
_LOGIT_TOLERANCE = 5e-5
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2


class ChannelsLast(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> object:
        return self.network(images.contiguous(memory_format=torch.channels_last))


def _fused(network: nn.Module) -> nn.Module:
    traced = trace(network)
    fuse(traced)
    return traced


Rewrite = Callable[[nn.Module], nn.Module]
_CPU_FORMS: dict[str, Rewrite] = {
    "fused, incremental": lambda network: Incremental(_fused(network)),  # type: ignore[arg-type]
    "fused": _fused,
    "fast layers": speed_up_layers,
}
_FORMS: dict[str, Rewrite] = {
    "folded, channels-last": lambda network: ChannelsLast(trace(network)),
    "channels-last": ChannelsLast,
}


def tune(plain: LogitModule, probe: Tensor, gradients: bool) -> tuple[LogitModule, str]:
    """The fastest form that gives the plain module's results, and its name."""
    on_cpu = plain.mean.device.type == "cpu"
    if on_cpu:
        _keep_freed_memory()
    try:
        expected = _results(plain, probe, gradients)
    except RuntimeError:  # no gradient to compare with; the caller's own pass will say why
        return plain, "plain"
    forms = _CPU_FORMS | _FORMS if on_cpu else _FORMS
    # Weights are shared, not copied: no rewrite changes one in place.
    weights = {id(tensor): nn.Parameter(tensor, False) for tensor in plain.parameters()}
    for name, rewrite in list(forms.items())[gradients and on_cpu :]:
        # Whatever stops a rewrite, the next form or the plain module serves.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            candidate = copy.deepcopy(plain, dict(weights))
            candidate.network = rewrite(candidate.network).eval().requires_grad_(False)
            found = _results(candidate, probe, gradients)
            if _agree(found, expected) and _short_way_agrees(candidate, probe[:1]):
                return candidate, name
    return plain, "plain"


def refer_to(module: LogitModule, image: Tensor | None) -> None:
    """Say which image the coming batches may be small changes of."""
    if isinstance(module.network, Incremental):
        module.network.refer_to(None if image is None else module.normalise(image[None]))


def _short_way_agrees(module: LogitModule, image: Tensor) -> bool:
    if not isinstance(module.network, Incremental):
        return True
    height, width = image.shape[2:]
    changed = image.repeat(2, 1, 1, 1)
    changed[0, :, : height // 5, -width // 5 :] = 0
    changed[1, :, height // 2 : height // 2 + height // 5, width // 3 : width // 2] = 1
    expected = _results(module, changed, False)
    refer_to(module, image[0])
    found = _results(module, changed, False)
    refer_to(module, None)
    return _agree(found, expected)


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


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands each batch's activations back to the kernel, then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 1 << 25)  # the most that versions before 2.35 accept
        mallopt(mmap_threshold, 1 << 27)
