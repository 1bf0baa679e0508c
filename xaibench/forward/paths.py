"""Which form of a network serves a call."""

import copy
import math
from contextlib import suppress
from functools import cached_property

import torch

from xaibench.forward.devices import Precision, allows_channels_last
from xaibench.forward.logits import LogitModule
from xaibench.forward.probing import Traits
from xaibench.forward.steps import watch
from xaibench.forward.tuning import gradients_agree, tune

# Tracing and checking a network costs about what this many passes save. A gradient counts as three.
_REPAYING = 50
# Calls that announce nothing may end at any time, so they wait longer.
_PATIENCE = 160


class Paths:
    """Serves the plain module at first, and a tuned form once that pays."""

    def __init__(
        self, plain: LogitModule, traits: Traits, precision: Precision, tuned: bool
    ) -> None:
        self._plain, self._traits, self._precision = plain, traits, precision
        if plain.mean.device.type != "cpu":
            # Photos and weights may come in channels-last, where accelerators have wrong gradients.
            plain.layout = torch.contiguous_format
            plain.to(memory_format=torch.contiguous_format)
        self._tuned: dict[bool, LogitModule] = {}
        self.names: dict[str, str] = {}
        """Which tuned form has served forward passes, and which gradients."""
        self.restart()
        self.expect(math.inf if tuned else 0)

    def restart(self) -> None:
        """Tune only once the calls add up to enough work."""
        self._patience: float = _PATIENCE if self._precision == "float32" else 0

    def expect(self, passes: float) -> None:
        """Tune for the next call, if that pays for this much work."""
        if passes >= _REPAYING:
            self._patience = 0

    def stay_plain(self) -> None:
        self._patience, self._untuned = math.inf, self._plain

    def serving(self, count: int, gradients: bool) -> LogitModule:
        self._patience -= count * (3 if gradients else 1)
        if self._patience > 0:
            return self._plain if gradients else self._untuned
        probe = self._traits.probe
        if not self._tuned:
            self._tuned[False], self.names["forward"] = tune(self._plain, probe, self._precision)
        if gradients not in self._tuned:
            self._tuned[True], self.names["gradients"] = self._for_gradients()
        return self._tuned[gradients]

    def _for_gradients(self) -> tuple[LogitModule, str]:
        plain, probe, forward = self._plain, self._traits.probe, self._tuned[False]
        if self._precision != "float32":
            # A form is checked before it is reduced, as rounding would hide a wrong gradient.
            return tune(plain, probe, self._precision, gradients=True)
        if forward is not plain and gradients_agree(forward, plain, probe[:1]):
            return forward, self.names["forward"]
        return plain, "plain"

    @cached_property
    def _untuned(self) -> LogitModule:
        """For forward passes only: the plain module, fed in a faster layout if it allows that."""
        untuned = copy.copy(self._plain)
        if self._traits.channels_last and allows_channels_last(untuned.mean.device):
            with suppress(Exception):
                if not watch(untuned, self._traits.probe[:1]).relies_on_layout:
                    untuned.layout = torch.channels_last
        return untuned

    def clear(self) -> None:
        self._tuned.clear()
