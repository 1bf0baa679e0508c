"""Telling a network's task from its outputs and the labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import Field
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Reader
from xaibench_standard.starting.preprocessing import SIDES


class _OutputProbe(xaibench.Task):
    """Keeps what a network returns, and goes no further."""

    name = "output-probe"
    seen: list[Any] = Field(default_factory=list)

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        self.seen.append(first_pass)
        raise xaibench.InputError("The outputs have been seen.")

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        return Decision("")


def recognised_tasks(
    network: xaibench.Network, items: Sequence[xaibench.Item], knows_size: bool
) -> list[str]:
    """The installed tasks that recognise the network's outputs. For a classifier, there is none."""
    probe = _OutputProbe()
    sizes = [network.preprocessing.size] if knows_size else [(n, n) for n in SIDES]
    for size in sizes:
        for channels in ("rgb", "grey"):
            fitting = xaibench.Preprocessing(size=size, channels=channels, mean=(0,), std=(1,))
            with suppress(xaibench.InputError):
                xaibench.predictor(replace(network, preprocessing=fitting), task=probe, passes=0)
            if probe.seen:
                first_pass, tasks = probe.seen[0], xaibench.installed("task")
                if not first_pass.outputs:
                    return []
                return [task.name for task in tasks if task.recognises(first_pass, items)]
    return []
