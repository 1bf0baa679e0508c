"""Which form of a network serves a call."""

import copy
import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, nn

from xaibench.contracts import FastPath, LogitModule, Traits
from xaibench.devices import Precision, allows_channels_last
from xaibench_speed import heap, tuning
from xaibench_speed.steps import watch
from xaibench_speed.tuning import refer_to, serves_gradients, shared_layers, tune
from xaibench_speed.winograd import SCHEMES

# Tracing and checking a network costs about what this many passes save. A gradient counts as three.
_PASSES_THAT_REPAY_TUNING = 50
# With no batch norm to fold and no convolution for Winograd, it needs this many times more.
_TIMES_FOR_SMALL_GAINS = 3
# Without an estimate of the work to come, tune only after this many passes.
_PASSES_BEFORE_TUNING = 160


class TunedPath(FastPath):
    """Serves the plain module at first, and a tuned form once that pays."""

    def __init__(self, plain: LogitModule, traits: Traits, precision: Precision) -> None:
        super().__init__(plain)
        self._traits, self._precision = traits, precision
        self._tuned: dict[bool, LogitModule] = {}
        """By whether it is for gradients."""
        self.restart()

    def restart(self) -> None:
        self._passes_left = _PASSES_BEFORE_TUNING if self._precision == "float32" else 0

    def expect(self, passes: float) -> None:
        gains_much = any(map(_is_rewritten, self.plain.modules()))
        if passes >= _PASSES_THAT_REPAY_TUNING * (1 if gains_much else _TIMES_FOR_SMALL_GAINS):
            self._passes_left = 0
        # This needs no set-up, so it pays for a network that stays untuned too.
        has_room = tuning.has_memory_to_spare(self._traits.probe, self.plain.mean.device)
        if has_room and passes >= _PASSES_THAT_REPAY_TUNING:
            heap.keep_freed_memory()

    def module_for(self, count: int, gradients: bool, image: Tensor | None) -> LogitModule:
        self._passes_left -= count * (3 if gradients else 1)
        if self._passes_left > 0:
            return self.plain if gradients else self._untuned
        probe = self._traits.probe
        if not self._tuned:
            self._tuned[False], self.names["forward"] = tune(self.plain, probe, self._precision)
        if gradients not in self._tuned:
            self._tuned[True], self.names["gradients"] = self._for_gradients()
        refer_to(self._tuned[gradients], image)
        return self._tuned[gradients]

    def mixtures(self, mixed: Callable[[slice], Tensor], *parts: Tensor) -> Tensor | None:
        count = len(parts[-1])
        if (
            count < tuning.LEAST_MIXTURES
            or self._passes_left > count
            or not self._traits.independent
        ):
            return None
        self._passes_left = 0
        return shared_layers(self.module_for(count, False, None), mixed, *parts)

    def _for_gradients(self) -> tuple[LogitModule, str]:
        plain, probe, forward = self.plain, self._traits.probe, self._tuned[False]
        if self._precision != "float32":
            # A form is checked before it is reduced, as rounding would hide a wrong gradient.
            return tune(plain, probe, self._precision, gradients=True)
        if forward is not plain and serves_gradients(forward, plain, probe[:1]):
            return forward, self.names["forward"]
        return plain, "plain"

    @cached_property
    def _untuned(self) -> LogitModule:
        """For forward passes only: the plain module, fed in a faster layout if it allows that."""
        untuned = copy.copy(self.plain)
        if self._traits.channels_last and allows_channels_last(untuned.mean.device):
            with suppress(Exception):
                if not watch(untuned, self._traits.probe[:1]).relies_on_layout:
                    untuned.layout = torch.channels_last
        return untuned

    def free_memory(self, everything: bool) -> None:
        if everything:
            self._tuned.clear()
            gc.collect()  # traced graphs are full of cycles
        heap.trim(always=everything)


def _is_rewritten(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        return layer.kernel_size in SCHEMES and layer.stride == (1, 1) and layer.groups == 1
    return isinstance(layer, nn.BatchNorm2d)
