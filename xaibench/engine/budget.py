"""`--budget`: the time that a run may take."""

import math
import re
import time

from xaibench.errors import InputError

_SECONDS = {"h": 3600, "m": 60, "s": 1}
_PART = r"\s*(\d+(?:\.\d+)?)\s*(h|m|s)(?:in|ec)?\s*"


class OutOfTime(BaseException):
    """Ends the running analysis. Like an interrupt, it passes a plugin's `except Exception`."""


class Budget:
    """Counts down from when it is made. Without a duration, it never ends."""

    def __init__(self, duration: str | float | None = None) -> None:
        self.is_limited = duration is not None
        self._end = time.monotonic() + (math.inf if duration is None else _seconds(duration))

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def share(self, fraction: float) -> "Budget":
        """That part of what is left."""
        part = Budget()
        part.is_limited, part._end = self.is_limited, time.monotonic() + fraction * self.left
        return part


def _seconds(duration: str | float) -> float:
    seconds = 0.0 if isinstance(duration, str) else duration
    if isinstance(duration, str) and re.fullmatch(f"({_PART})+", duration):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_PART, duration))
    if not seconds > 0:
        raise InputError(f"The budget '{duration}' is no duration, such as 90s, 10m or 1h30m.")
    return seconds
