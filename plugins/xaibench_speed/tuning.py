"""The tuned path: faster forms of a network, each used only if it matches the plain module."""

import copy
import math
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.autograd.function import BackwardCFunction

from xaibench.contracts import LogitModule, backward_steps, cpu_batch, named_outputs, slices
from xaibench.devices import Precision, allows_channels_last
from xaibench_speed.convolution import FastConv
from xaibench_speed.fusing import fuse, speed_up_layers, trace
from xaibench_speed.heap import keep_freed_memory
from xaibench_speed.incremental import Incremental
from xaibench_speed.mixtures import share_first_layers
from xaibench_speed.steps import watch

# Reordered float32 sums differ by about 1e-6 of the logits' scale; a wrong rewrite by far more.
_LOGIT_TOLERANCE = 5e-5
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2
# Each costs a backward pass. With more classes than this, several are checked in one sum.
_GRADIENT_CHECKS = 4
# On larger images, memory matters more than what packed weights and a kept heap gain.
_LARGEST_FUSED_PIXELS = 640 * 640
# For fewer, finding the variants takes longer than a small network saves.
LEAST_MIXTURES = 100
# Timings are noisy, so a form is slower only if it takes this much longer in every round.
_SLOWER, _ROUNDS = 1.1, 3
# In seconds. The time of a shorter pass says more about the clock and Python than about the form.
SHORTEST_TIMED = 0.02


class ChannelsLast(nn.Module):
    """A network whose weights and activations keep each pixel's channels together."""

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


def _fused(network: nn.Module, images: Tensor) -> fx.GraphModule:
    traced = trace(network, images)
    fuse(traced)
    return traced


def _in_any_layout(network: nn.Module, images: Tensor) -> nn.Module:
    if watch(network, images).relies_on_layout:
        raise ValueError("the network writes to a value that is a view in one layout only")
    return network


# Each takes a network and images for it, and raises if the network's structure rules it out.
Rewrite = Callable[[nn.Module, Tensor], nn.Module]
_CPU_FORMS: dict[str, Rewrite] = {
    "fused, incremental": lambda network, images: Incremental(
        _fused(network, images), _same_outputs
    ),
    "fast layers": lambda network, images: speed_up_layers(_in_any_layout(network, images)),
}
_CHANNELS_LAST_FORMS: dict[str, Rewrite] = {
    "folded, channels-last": lambda network, images: ChannelsLast(trace(network, images)),
    "channels-last": lambda network, images: ChannelsLast(_in_any_layout(network, images)),
}


def has_memory_to_spare(probe: Tensor, device: torch.device) -> bool:
    return device.type == "cpu" and probe[0, 0].numel() <= _LARGEST_FUSED_PIXELS


def _forms(probe: Tensor, device: torch.device, precision: Precision) -> dict[str, Rewrite]:
    """Those to try, fastest first."""
    forms: dict[str, Rewrite] = {}
    if has_memory_to_spare(probe, device):
        keep_freed_memory()
        if precision == "float32":
            forms |= _CPU_FORMS
    if allows_channels_last(device):
        forms |= _CHANNELS_LAST_FORMS
    forms["folded"] = trace
    if precision != "float32":
        forms["plain"] = lambda network, _: network
    return forms


def tune(
    plain: LogitModule, probe: Tensor, precision: Precision, gradients: bool = False
) -> tuple[LogitModule, str]:
    """The fastest form with the plain module's logits, and gradients if asked; and its name."""
    start, expected = time.process_time(), _logits(plain, probe)
    plain_seconds = time.process_time() - start
    # The structure shows on one image, if the network takes one.
    watched = plain.normalise(probe if plain.needs_pairs else probe[:1])
    for name, rewrite in _forms(probe, plain.mean.device, precision).items():
        # Whatever stops a rewrite, the next form or the plain module serves.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            # Weights are shared, not copied: no rewrite changes one in place.
            weights = {id(tensor): nn.Parameter(tensor, False) for tensor in plain.parameters()}
            candidate = copy.deepcopy(plain, weights)
            rewritten = rewrite(candidate.network, watched)
            candidate.network = rewritten.eval().requires_grad_(False)
            if not gives(candidate, probe, expected):
                continue
            if gradients and not serves_gradients(candidate, plain, probe[:1]):
                continue
            if precision == "float32":
                timed = partial(_forward_seconds, images=probe)
                if _is_slower(candidate, plain, timed, (timed(candidate), plain_seconds)):
                    continue
                return candidate, name
            candidate.network = Reduced(candidate.network, getattr(torch, precision))
            error = _error(_logits(candidate, probe), expected)
            return candidate, f"{name}, {precision} (logits off by {error:.2%} on a probe)"
    return plain, "plain"


def gives(module: LogitModule, images: Tensor, expected: Tensor) -> bool:
    return _error(_logits(module, images), expected) <= _LOGIT_TOLERANCE


def serves_gradients(tuned: LogitModule, plain: LogitModule, image: Tensor) -> bool:
    """Whether it keeps the network's backward functions and all gradients, and is no slower."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        found, expected = _gradients(tuned, image), _gradients(plain, image)
        errors = map(_error, found.sums, expected.sums)
        if found.custom != expected.custom or not all(e <= _GRADIENT_TOLERANCE for e in errors):
            return False
        first = (found.seconds, expected.seconds)
        return not _is_slower(tuned, plain, lambda form: _gradients(form, image).seconds, first)
    return False


def _is_slower(
    tuned: LogitModule,
    plain: LogitModule,
    timed: Callable[[LogitModule], float],
    first: tuple[float, float],
) -> bool:
    """On this machine's CPU. `first` holds the two times of a round that was run anyway."""
    if plain.mean.device.type != "cpu":
        return False
    rounds = (first if n == 0 else (timed(tuned), timed(plain)) for n in range(_ROUNDS))
    return all(ours > _SLOWER * max(theirs, SHORTEST_TIMED) for ours, theirs in rounds)


def _forward_seconds(module: LogitModule, images: Tensor) -> float:
    start = time.process_time()
    _logits(module, images)
    return time.process_time() - start


class _Gradients(NamedTuple):
    custom: Counter[str]
    """The custom autograd functions that the network calls."""
    sums: list[Tensor]
    """Gradients that together cover all classes."""
    seconds: float
    """Of the fastest backward pass."""


@torch.enable_grad()
def _gradients(module: LogitModule, image: Tensor) -> _Gradients:
    image = image.clone().requires_grad_()
    (logits,) = module(image).cpu()
    custom = Counter(
        type(step).__name__
        for step in backward_steps(logits)
        if isinstance(step, BackwardCFunction)
        and not isinstance(getattr(step, "layer", None), FastConv)
    )
    # Random weights, so that the errors of two classes don't cancel.
    weights = 1 + torch.rand(len(logits), generator=torch.Generator().manual_seed(0))
    groups = (weights * logits).tensor_split(min(len(logits), _GRADIENT_CHECKS))
    sums: list[Tensor] = []
    seconds = []
    for group in groups:
        start = time.process_time()
        sums += torch.autograd.grad(group.sum(), image, retain_graph=True)
        seconds.append(time.process_time() - start)
    return _Gradients(custom, sums, min(seconds))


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
    """The logits of mixtures from cached activations, if the graph allows. The first is checked."""
    if not isinstance(module.network, Incremental):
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


def _same_outputs(found: object, expected: object) -> bool:
    ours, theirs = (list(named_outputs(side).values()) for side in (found, expected))
    errors = map(_error, ours, theirs)
    return 0 < len(ours) == len(theirs) and all(error <= _LOGIT_TOLERANCE for error in errors)


@torch.no_grad()
def _logits(module: LogitModule, images: Tensor) -> Tensor:
    return module(images.clone())


def _error(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return math.inf
    found, expected = found.cpu().double(), expected.cpu().double()  # MPS has no float64
    return float((found - expected).norm() / expected.norm().clamp(min=1e-300))
