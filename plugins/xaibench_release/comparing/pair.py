"""Two versions of a model, and what all parts of a comparison share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from xaibench.contracts import Run

LEVEL = 0.05
"""The accepted chance of any false change among the figures of one kind."""


@dataclass(frozen=True)
class Statement:
    """One line of a comparison."""

    text: str
    shows_b_worse: bool = False


@dataclass(frozen=True)
class Pair:
    """The model `old` of run A, and the model `new` of run B."""

    a: Run
    b: Run
    old: str
    new: str

    @property
    def name(self) -> str:
        return self.old if self.old == self.new else f"{self.old} → {self.new}"

    @property
    def sides(self) -> tuple[tuple[Run, str], tuple[Run, str]]:
        return (self.a, self.old), (self.b, self.new)

    def joined(self, of_a: pd.DataFrame, of_b: pd.DataFrame, on: list[str]) -> pd.DataFrame:
        """The two models' rows side by side. A's columns end in `_a`."""
        own_a, own_b = of_a[of_a["model"] == self.old], of_b[of_b["model"] == self.new]
        return own_a.merge(own_b, on=on, suffixes=("_a", ""))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.b.grouped(self.joined(self.a.predictions, self.b.predictions, ["image"]))


def redefined(a: Run, b: Run, section: str) -> list[str]:
    """The ids that both runs have, with other settings."""
    old, new = (
        {entry["id"]: entry | {"for": None} for entry in run.manifest["spec"][section]}
        for run in (a, b)
    )
    return [name for name in old if name in new and old[name] != new[name]]


def entries_of(run: Run, analysis: str) -> list[dict[str, Any]]:
    """The spec's entries that use this analysis."""
    return [entry for entry in run.manifest["spec"]["analyses"] if entry["use"] == analysis]


def clearly_exceeds(greater: Sequence[float], smaller: Sequence[float]) -> bool:
    """Whether the difference of two estimates is above 0. Each is its low end, value, high end."""
    (low, value, _), (_, other, high) = greater, smaller
    # A value that doesn't vary has no interval.
    reach = (0 if math.isnan(width) else width for width in (value - low, high - other))
    return value - other > math.hypot(*reach)
