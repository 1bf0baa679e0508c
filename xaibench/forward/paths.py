"""Which form of a network serves a call."""

import copy
import math

import torch

from xaibench.forward.devices import Precision
from xaibench.forward.logits import LogitModule
from xaibench.forward.probing import Traits
from xaibench.forward.tuning import gradients_agree, tune

# Tracing and checking a network costs about what this many passes save. A gradient counts as three.
_REPAYING = 50
# Calls that announce nothing may end at any time, so they wait longer.
_PATIENCE = 160


class Paths:
    def __init__(
        self, plain: LogitModule, traits: Traits, precision: Precision, tuned: bool
    ) -> None:
        self._plain, self._traits, self._precision = plain, traits, precision
        self._untuned = copy.copy(plain)
        if traits.channels_last:
            self._untuned.layout = torch.channels_last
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
            return self._untuned
        probe = self._traits.probe
        if not self._tuned:
            self._tuned[False], self.names["forward"] = tune(self._plain, probe, self._precision)
        if gradients not in self._tuned:
            agree = gradients_agree(self._tuned[False], self._plain, probe[:1])
            self._tuned[True] = self._tuned[False] if agree else self._plain
            self.names["gradients"] = self.names["forward"] if agree else "plain"
        return self._tuned[gradients]

    def clear(self) -> None:
        self._tuned.clear()
