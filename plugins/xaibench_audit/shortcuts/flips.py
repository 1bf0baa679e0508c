"""The effect of an edit: the share of predictions that it flips, less its control's share."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from xaibench.stats import mean_interval

_Z = 1.959964


@dataclass(frozen=True)
class Flips:
    """Which photos changed their prediction under an edit, and which under its control."""

    photos: list[int] = field(default_factory=list)
    edited: list[bool] = field(default_factory=list)
    control: list[bool] = field(default_factory=list)
    donors: list[int] | None = None
    """Where given, the photos with one donor count as a single draw."""

    @property
    def _differences(self) -> list[int]:
        return [edited - control for edited, control in zip(self.edited, self.control, strict=True)]

    @property
    def effect(self) -> float:
        return sum(self._differences) / max(1, len(self.photos))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Tango's 95% score interval for paired shares, or the donors' if that is wider."""
        if not self.photos:
            return -1.0, 1.0
        differences = self._differences
        ends = [*tango_interval(differences.count(1), differences.count(-1), len(differences))]
        if self.donors and len(set(self.donors)) > 1:
            ends += mean_interval(differences, self.donors)
        return max(-1.0, min(ends)), min(1.0, max(ends))


def tango_interval(more: int, fewer: int, count: int) -> tuple[float, float]:
    """For (more − fewer) / count, where those are the discordant pairs (Tango, 1998)."""
    from scipy.optimize import brentq

    def score(difference: float) -> float:
        linear = (2 * count - more + fewer) * difference - more - fewer
        root = math.sqrt(max(0, linear**2 + 8 * count * fewer * difference * (1 - difference)))
        variance = count * ((root - linear) / (2 * count) + difference * (1 - difference))
        return (more - fewer - count * difference) / math.sqrt(max(variance, 1e-12))

    estimate, edge = (more - fewer) / count, 1 - 1e-9
    low = brentq(lambda d: score(d) - _Z, -edge, estimate) if fewer < count else -1.0
    high = brentq(lambda d: score(d) + _Z, estimate, edge) if more < count else 1.0
    return low, high
