"""Faster forms of a network, each used only where it gives the plain module's results."""

import xaibench
from xaibench.contracts import FastPath, LogitModule, Traits
from xaibench.devices import Precision


@xaibench.hookimpl
def xaibench_fast_path(plain: LogitModule, traits: Traits, precision: Precision) -> FastPath:
    from xaibench_speed.paths import TunedPath

    return TunedPath(plain, traits, precision)
