"""The tuned path: faster forms of a network, each used only if it matches the plain module."""

import copy
import math
import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from xaibench.forward.devices import Precision
from xaibench.forward.fusing import fuse, speed_up_layers, trace
from xaibench.forward.gradients import class_gradient
from xaibench.forward.heap import keep_freed_memory
from xaibench.forward.incremental import Incremental
from xaibench.forward.logits import LogitModule
from xaibench.forward.mixtures import share_first_layers
from xaibench.forward.probing import cpu_batch, slices

# Reordered float32 sums differ by about 1e-6 of the logits' scale; a wrong rewrite by far more.
_LOGIT_TOLERANCE = 5e-5
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2
# On larger images, memory matters more than what packed weights and a kept heap gain.
_LARGEST_FUSED_PIXELS = 640 * 640
# For fewer, finding the variants takes longer than a small network saves.
LEAST_MIXTURES = 100


class ChannelsLast(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> object:
        return self.network(images.contiguous(memory_format=torch.channels_last))


class Reduced(nn.Module):
    """Convolutions and linear layers in 16 bits, which only the user may choose."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(dtype)

    def forward(self, images: Tensor) -> object:
        with torch.autocast(images.device.type, self.dtype):
            return self.network(images)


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


def tune(plain: LogitModule, probe: Tensor, precision: Precision) -> tuple[LogitModule, str]:
    """The fastest form that gives the plain module's logits, and its name."""
    on_cpu = plain.mean.device.type == "cpu" and probe[0, 0].numel() <= _LARGEST_FUSED_PIXELS
    if on_cpu:
        keep_freed_memory()
    expected = _logits(plain, probe)
    forms = _CPU_FORMS | _FORMS if on_cpu and precision == "float32" else _FORMS
    # Weights are shared, not copied: no rewrite changes one in place.
    weights = {id(tensor): nn.Parameter(tensor, False) for tensor in plain.parameters()}
    for name, rewrite in forms.items():
        # Whatever stops a rewrite, the next form or the plain module serves.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            candidate = copy.deepcopy(plain, dict(weights))
            candidate.network = rewrite(candidate.network).eval().requires_grad_(False)
            if not (gives(candidate, probe, expected) and _short_way_agrees(candidate, probe[:1])):
                continue
            if precision == "float32":
                return candidate, name
            candidate.network = Reduced(candidate.network, getattr(torch, precision))
            error = _error(_logits(candidate, probe), expected)
            return candidate, f"{name}, {precision} (logits off by {error:.2%} on a probe)"
    return plain, "plain"


def gives(module: LogitModule, images: Tensor, expected: Tensor) -> bool:
    return _error(_logits(module, images), expected) <= _LOGIT_TOLERANCE


def gradients_agree(tuned: LogitModule, plain: LogitModule, image: Tensor) -> bool:
    if isinstance(tuned.network, Reduced):
        return True  # its error is the user's choice
    with suppress(Exception):
        found, expected = (class_gradient(module, image, 0) for module in (tuned, plain))
        return _error(found, expected) <= _GRADIENT_TOLERANCE
    return False


def refer_to(module: LogitModule, image: Tensor | None) -> None:
    """Say which image the coming batches may be small changes of."""
    if isinstance(module.network, Incremental):
        module.network.refer_to(None if image is None else module.normalise(image[None]))


@torch.no_grad()
def shared_layers(
    module: LogitModule,
    mixed: Callable[[slice], Tensor],
    image: Tensor,
    cover: Tensor,
    segments: Tensor,
    kept: Tensor,
) -> Tensor | None:
    """The logits of mixtures by a short way, if there is one and it is right for the first."""
    if len(kept) < LEAST_MIXTURES or not isinstance(module.network, Incremental):
        return None
    with suppress(Exception):
        both = module.normalise(torch.stack([image, cover]))
        rest = share_first_layers(module.network.traced, both[0], both[1], segments, kept)
        if rest is None:
            return None

        def logits(rows: slice) -> Tensor:
            return module.logits_of(lambda: rest.run(rows), rows.stop - rows.start)

        if gives(module, mixed(slice(0, 1)), logits(slice(0, 1))):
            batch = cpu_batch(rest.largest_activation(), segments.shape)
            return torch.cat([logits(rows) for rows in slices(len(kept), batch)])
    return None


def _short_way_agrees(module: LogitModule, image: Tensor) -> bool:
    if not isinstance(module.network, Incremental):
        return True
    height, width = image.shape[2:]
    changed = image.repeat(2, 1, 1, 1)
    changed[0, :, : height // 5, -width // 5 :] = 0
    changed[1, :, height // 2 : height // 2 + height // 5, width // 3 : width // 2] = 1
    expected = _logits(module, changed)
    refer_to(module, image[0])
    agrees = gives(module, changed, expected)
    refer_to(module, None)
    return agrees


@torch.no_grad()
def _logits(module: LogitModule, images: Tensor) -> Tensor:
    return module(images.clone())


def _error(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return math.inf
    return float((found - expected).double().norm() / expected.double().norm().clamp(min=1e-300))
