"""The contract for faster forms of a network, and the batch sizes that suit a CPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from xaibench.contracts.module import LogitModule

# On a CPU small batches win, because their activations stay in the cache.
_CPU_BATCH = 12
_CPU_ACTIVATION_BYTES = 60_000_000
LARGEST_BATCH = 256


@dataclass(frozen=True)
class Traits:
    """What running a network on a few images has shown."""

    images: Tensor
    """A made-up image, any real photos, and another made-up one."""
    outputs: Tensor
    batch: int
    independent: bool
    """Whether an image's result is the same in any batch."""
    seconds: float
    """The CPU time of one image's pass."""

    @property
    def probe(self) -> Tensor:
        """Two images, or one if the network must take them one at a time."""
        return self.images[: min(2, self.batch)]


class FastPath:
    """Chooses the form of a network that serves each call. This base class keeps the plain one.

    Any other form must give the plain module's results, and step aside where it can't.
    """

    def __init__(self, plain: LogitModule) -> None:
        self.plain = plain
        self.names: dict[str, str] = {}
        """For the manifest: the form that has served forward passes, and gradients."""

    def expect(self, passes: float) -> None:
        """About this many forward passes are coming."""

    def restart(self) -> None:
        """Forget the calls so far, so that the next ones are served as a first call would be."""

    def module_for(self, count: int, gradients: bool, image: Tensor | None) -> LogitModule:
        """For `count` images, which may be small changes of `image`."""
        return self.plain

    def mixtures(self, mixed: Callable[[slice], Tensor], *parts: Tensor) -> Tensor | None:
        """`Predictor.mixtures(*parts)` by a shorter way, or None. `mixed` builds its images."""
        return None

    def free_memory(self, everything: bool) -> None:
        """Called after each job, and with `everything` when the model is put aside."""


def cpu_batch(activation_bytes: int, size: Sequence[int]) -> int:
    """The batch size for a CPU, given the bytes of one image's largest activation."""
    by_pixels = max(_CPU_BATCH, _CPU_BATCH * 224 * 224 // math.prod(size))
    return max(1, min(_CPU_ACTIVATION_BYTES // max(1, activation_bytes), by_pixels, LARGEST_BATCH))


def slices(count: int, size: int) -> Iterator[slice]:
    """`range(count)` in pieces of this size."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
