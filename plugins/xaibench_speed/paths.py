"""Which form of a network serves a call."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, nn

from xaibench.contracts import FastPath, LogitModule, Traits, cpu_batch, slices
from xaibench.devices import Precision
from xaibench_speed import heap
from xaibench_speed.checking import logits_of, same_logits, serves_gradients
from xaibench_speed.forms import has_memory_to_spare
from xaibench_speed.incremental import Incremental
from xaibench_speed.mixtures import share_first_layers
from xaibench_speed.tuning import fed_channels_last, tune
from xaibench_speed.winograd import SCHEMES

# Tracing and checking a network costs about what this many passes save. A gradient counts as three.
_PASSES_THAT_REPAY_TUNING = 50
# It takes so many times more without batch norm or Winograd, and where gradients must be checked.
_TIMES_FOR_SMALL_GAINS, _TIMES_FOR_GRADIENTS = 3, 2
# Up to this many images are a prediction or a baseline, which may be all that isn't a gradient.
_FEW_IMAGES = 2
# Work that nobody has announced may end at any time, so it leads to tuning only after this many.
_UNANNOUNCED_PASSES = 160
# For fewer, finding the variants takes longer than a small network saves.
LEAST_MIXTURES = 100


class TunedPath(FastPath):
    """Serves the plain module at first, and a tuned form once that pays."""

    def __init__(self, plain: LogitModule, traits: Traits, precision: Precision) -> None:
        super().__init__(plain)
        self._traits, self._precision = traits, precision
        self._tuned: dict[bool, LogitModule] = {}
        """By whether it is for gradients."""
        gains_much = any(map(_is_rewritten, plain.modules()))
        self._repaying = _PASSES_THAT_REPAY_TUNING * (1 if gains_much else _TIMES_FOR_SMALL_GAINS)
        self.restart()

    def restart(self) -> None:
        self._expected, self._served = 0.0, 0

    def expect(self, passes: float) -> None:
        self._expected = max(self._expected, passes)
        # This needs no set-up, so it pays for a network that stays untuned too.
        if passes >= _PASSES_THAT_REPAY_TUNING:
            self._keep_freed_memory()

    def module_for(self, count: int, gradients: bool, image: Tensor | None) -> LogitModule:
        self._served += count * (3 if gradients else 1)
        if not self._pays_to_tune(count, gradients):
            return self.plain if gradients else self._untuned
        if not self._tuned:
            self._keep_freed_memory()
            self._tuned[False], self.names["forward"] = tune(
                self.plain, self._traits, self._precision
            )
        if gradients not in self._tuned:
            self._tuned[True], self.names["gradients"] = self._for_gradients()
        form = self._tuned[gradients]
        if isinstance(form.network, Incremental):
            form.network.refer_to(None if image is None else form.normalise(image[None]))
        return form

    def _pays_to_tune(self, count: int, gradients: bool) -> bool:
        times = _TIMES_FOR_GRADIENTS if gradients or count <= _FEW_IMAGES else 1
        return (
            self._precision != "float32"
            or self._expected >= times * self._repaying
            or self._served >= self._expected + _UNANNOUNCED_PASSES
        )

    def _keep_freed_memory(self) -> None:
        if has_memory_to_spare(self._traits.probe, self.plain.mean.device):
            heap.keep_freed_memory()

    def _for_gradients(self) -> tuple[LogitModule, str]:
        plain, forward = self.plain, self._tuned[False]
        if self._precision != "float32":
            # A form is checked before it is reduced, as rounding would hide a wrong gradient.
            return tune(plain, self._traits, self._precision, gradients=True)
        if forward is not plain and serves_gradients(forward, plain, self._traits.probe[:1]):
            return forward, self.names["forward"]
        return plain, "plain"

    @cached_property
    def _untuned(self) -> LogitModule:
        return fed_channels_last(self.plain, self._traits)

    @torch.no_grad()
    def mixtures(self, mixed: Callable[[slice], Tensor], *parts: Tensor) -> Tensor | None:
        """From cached activations, if the graph allows. The first mixture is checked."""
        image, cover, segments, kept = parts
        if len(kept) < LEAST_MIXTURES or not self._traits.independent:
            return None
        self.expect(len(kept))
        if not self._pays_to_tune(len(kept), False):
            return None
        form = self.module_for(len(kept), False, None)
        if not isinstance(form.network, Incremental):
            return None
        with suppress(Exception):
            both = form.normalise(torch.stack([image, cover]))
            rest = share_first_layers(form.network.traced, both[0], both[1], segments, kept)
            if rest is None:
                return None

            def logits(rows: slice) -> Tensor:
                return form.logits_of(lambda: rest.run(rows), rows.stop - rows.start)

            if same_logits(logits_of(form, mixed(slice(0, 1))), logits(slice(0, 1))):
                batch = cpu_batch(rest.largest_activation(), segments.shape)
                return torch.cat([logits(rows) for rows in slices(len(kept), batch)])
        return None

    def free_memory(self, everything: bool) -> None:
        if everything:
            self._tuned.clear()
            gc.collect()  # traced graphs are full of cycles
        heap.trim(always=everything)


def _is_rewritten(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        return layer.kernel_size in SCHEMES and layer.stride == (1, 1) and layer.groups == 1
    return isinstance(layer, nn.BatchNorm2d)
