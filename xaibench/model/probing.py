"""Learning how a network behaves, by running it on a few photos: together, and each alone."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.contracts import FirstPass, LogitModule, Reader, Traits, cpu_batch, named_outputs
from xaibench.contracts.network import Network
from xaibench.contracts.speed import LARGEST_BATCH
from xaibench.errors import PLUGIN_ERRORS, InputError, reason
from xaibench.model.watching import Watcher

# Another batch size or layout reorders float32 sums, which moves logits by less than this share.
_ROUNDING = 1e-4
# Of the real photos that a network is checked on: how many at most, and their pixels together.
_MOST_PHOTOS, _PHOTO_PIXELS = 6, 2 * 224 * 224
# Of a first batch on an accelerator. It is halved whenever memory runs out.
_ACCELERATOR_PIXELS = 128 * 224 * 224
ChooseReader = Callable[[Network, FirstPass], Reader]


def probe_images(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth images with some grain, the same every time."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(2, 3, 6, 6, generator=generator)
    shapes = nn.functional.interpolate(coarse, size, mode="bilinear")
    return (0.8 * shapes + 0.2 * torch.rand(shapes.shape, generator=generator))[:count]


def photos_to_try(size: tuple[int, int]) -> int:
    """How many real photos a network is checked on: fewer, the larger they are."""
    return max(1, min(_MOST_PHOTOS, _PHOTO_PIXELS // math.prod(size)))


@torch.no_grad()
def probe_network(
    plain: LogitModule, network: Network, choose: ChooseReader, photos: Tensor | None
) -> Traits:
    """Set how the module is read and called, and see how many images it can take at once."""
    size = network.preprocessing.size
    usual, dark = probe_images(2, size).split(1)
    real = [] if photos is None else [photos[: photos_to_try(size)].cpu()]
    # The dark image shows up a network that scales a batch by its brightest pixel.
    images = torch.cat([usual, *real, dark / 4])
    expected, watcher = _first_pass(plain, network, choose, images)
    alone, seconds = _run_each_alone(plain, images, expected)
    plain.one_at_a_time |= watcher.pools_batch or not agree(alone, expected)

    batch = min(_ACCELERATOR_PIXELS // math.prod(size), LARGEST_BATCH)
    if plain.mean.device.type == "cpu":
        batch = cpu_batch(watcher.largest_bytes // len(images), size)
    batch = 1 if plain.one_at_a_time else max(1, batch)
    return Traits(images, alone, batch, not plain.one_at_a_time, seconds)


def _run_each_alone(plain: LogitModule, images: Tensor, expected: Tensor) -> tuple[Tensor, float]:
    """Set the module up to read single images. Gives their outputs, and the CPU time of one."""

    def each_alone() -> Tensor:
        return torch.cat([plain(image) for image in images.split(1)])

    # Layers that work in place upset hooks, but a network may rely on the change to their input.
    in_place: list[Any] = [
        layer for layer in plain.modules() if getattr(layer, "inplace", 0) is True
    ]
    for layer in in_place:
        layer.inplace = False
    start = time.process_time()
    try:
        alone = each_alone()
    except (RuntimeError, IndexError, ValueError):
        plain.needs_pairs = True  # a bare `squeeze` drops a batch of one
        alone = each_alone()
    seconds = (time.process_time() - start) / len(images)
    if not agree(alone, expected):
        for layer in in_place:
            layer.inplace = True
        alone = each_alone()
        if not all(agree(each_alone(), alone) for _ in range(2)):
            raise InputError(
                "The network gives other outputs for the same photo each time, so nothing can be "
                "measured on it. Is dropout or a random augmentation left on in eval mode? "
                "`functional.dropout` needs `training=self.training`."
            )
    return alone, seconds


def agree(found: Tensor, expected: Tensor, tolerance: float = _ROUNDING) -> bool:
    """Whether each image's outputs are equal, to a share of their norm.

    An image that gives NaN is reported with the predictions, and not here.
    """
    if found.shape != expected.shape:
        return False
    # A logit of minus infinity rules a class out, and must not hide the other classes.
    if not found.isinf().equal(expected.isinf()):
        return bool(found.isnan().any() or expected.isnan().any())
    found, expected = (side.nan_to_num(math.nan, 0, 0) for side in (found, expected))
    distances, scales = (found - expected).flatten(1).norm(dim=1), expected.flatten(1).norm(dim=1)
    return not (distances > tolerance * scales.clamp(min=scales.nanmedian())).any()


def _first_pass(
    plain: LogitModule, network: Network, choose: ChooseReader, images: Tensor
) -> tuple[Tensor, Watcher]:
    """Choose the reader, and give the outputs by it."""
    try:
        return _read_watched(plain, network, choose, [images])
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        plain.one_at_a_time = True
        with suppress(RuntimeError, ValueError, IndexError, TypeError, AssertionError):
            return _read_watched(plain, network, choose, images.split(1))
        layers = (layer for layer in plain.modules() if hasattr(layer, "in_channels"))
        if getattr(next(layers, None), "in_channels", 3) == 1 and plain.channels != "grey":
            raise InputError("The network takes one channel: set `channels: grey`.") from error
        shape = "×".join(map(str, plain.normalise(images).shape[1:]))
        raise InputError(
            f"The network fails on a {shape} image; check `size` and `channels`. {reason(error)}"
        ) from error


def _read_watched(
    plain: LogitModule, network: Network, choose: ChooseReader, batches: Sequence[Tensor]
) -> tuple[Tensor, Watcher]:
    parts = []
    for batch in batches:
        given = plain.normalise(batch)
        with Watcher(given) as watcher:
            returned = plain.network(given)
        parts.append(named_outputs(returned))
    outputs, count = parts[-1], sum(map(len, batches))
    endings = {place: watcher.ending(output) for place, output in outputs.items()}
    if len(parts) > 1:
        outputs = {place: _joined([part[place] for part in parts]) for place in outputs}
    plain.reader = choose(network, FirstPass(count, outputs, endings | network.endings))
    if plain.reader.watches_network:
        return torch.cat([plain(batch) for batch in batches]), watcher
    return plain.reader.read(outputs, count).cpu().float(), watcher


def _joined(outputs: list[Tensor]) -> Tensor:
    """Single images' outputs as a batch, whether or not they kept its dimension."""
    return torch.cat(outputs) if outputs[0].shape[:1] == (1,) else torch.stack(outputs)
