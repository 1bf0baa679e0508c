"""Learning how a network behaves by running it on two made-up images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from xaibench.errors import PLUGIN_ERRORS, InputError, reason
from xaibench.forward.logits import LogitModule, find_reading

# On a CPU small batches win, because their activations stay in the cache.
_CPU_BATCH = 12
_CPU_ACTIVATION_BYTES = 60_000_000
_ACCELERATOR_PIXELS = 128 * 224 * 224
_LARGEST_BATCH = 256


@dataclass(frozen=True)
class Traits:
    probe: Tensor
    """Two images, or one if the network must take them one at a time."""
    logits: Tensor
    batch: int
    independent: bool
    """Whether an image's result is the same in any batch."""
    channels_last: bool
    """Whether it gives the same logits in that faster layout."""


class _LargestActivation(TorchFunctionMode):
    size = 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result._base is None:
            self.size = max(self.size, result.nbytes)
        return result


def cpu_batch(activation_bytes: int, size: Sequence[int]) -> int:
    """From the largest activation of one image."""
    by_pixels = max(_CPU_BATCH, _CPU_BATCH * 224 * 224 // math.prod(size))
    return max(1, min(_CPU_ACTIVATION_BYTES // max(1, activation_bytes), by_pixels, _LARGEST_BATCH))


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def probe_images(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth images with some grain, the same every time."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(2, 3, 6, 6, generator=generator)
    shapes = nn.functional.interpolate(coarse, size, mode="bilinear")
    return (0.8 * shapes + 0.2 * torch.rand(shapes.shape, generator=generator))[:count]


def settle(plain: LogitModule, size: tuple[int, int], classes: list[str] | None) -> Traits:
    """Set how the module is read and called, and see how many images it can take at once."""
    probe = probe_images(2, size)
    with _LargestActivation() as largest:
        expected = _first_pass(plain, probe, classes)

    def agrees_alone(layout: torch.memory_format = torch.contiguous_format) -> bool:
        with torch.no_grad():
            found = plain(probe[:1].clone(memory_format=layout))
        return bool((found[0] - expected[0]).norm() <= 1e-4 * expected[0].norm())

    # Layers that work in place upset hooks, but a network may rely on the change to their input.
    in_place: list[Any] = [
        layer for layer in plain.modules() if getattr(layer, "inplace", 0) is True
    ]
    for layer in in_place:
        layer.inplace = False
    channels_last = False
    with suppress(*PLUGIN_ERRORS):
        channels_last = agrees_alone(torch.channels_last)
    try:
        independent = channels_last or agrees_alone()
    except (RuntimeError, IndexError, ValueError):
        plain.needs_pairs = True  # a bare `squeeze` drops a batch of one
        independent = agrees_alone()
    if not independent:
        for layer in in_place:
            layer.inplace = True
        independent = agrees_alone()

    batch = _ACCELERATOR_PIXELS // (size[0] * size[1])
    if plain.mean.device.type == "cpu":
        batch = cpu_batch(largest.size // 2, size)
    # Where an image's result depends on the others in its batch, each goes alone.
    together = independent and len(expected) > 1
    batch = max(1, min(batch, _LARGEST_BATCH)) if together else 1
    return Traits(probe[:batch], expected[:batch], batch, together, channels_last)


def _first_pass(plain: LogitModule, probe: Tensor, classes: list[str] | None) -> Tensor:
    """The logits of both images, or of the first if the network takes only one at a time."""
    try:
        return find_reading(plain, probe, classes)
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        with suppress(*PLUGIN_ERRORS):
            return find_reading(plain, probe[:1], classes)
        layers = (layer for layer in plain.modules() if hasattr(layer, "in_channels"))
        if getattr(next(layers, None), "in_channels", 3) == 1 and plain.channels != "grey":
            raise InputError("The network takes one channel: set `channels: grey`.") from error
        shape = "×".join(map(str, plain.normalise(probe).shape[1:]))
        raise InputError(
            f"The network fails on a {shape} image; check `size` and `channels`. {reason(error)}"
        ) from error
