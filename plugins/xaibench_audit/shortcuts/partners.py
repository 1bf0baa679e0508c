"""Choosing the photos that lend their pixels to an edit."""

import functools
import itertools
from collections.abc import Callable, Iterable

from xaibench_audit.shortcuts.context import Context
from xaibench_audit.shortcuts.pool import Side

Candidates = Callable[[Side], list[int]]
"""Gives those of a side's photos that can lend what an edit needs."""

_LEAST_TEST_DONORS = 8
_COMPARED = 5


def first(count: int, indices: Iterable[int], keep: Callable[[int], object]) -> list[int]:
    """Lazily, as looking at a photo may mean encoding it."""
    return list(itertools.islice(filter(keep, indices), count))


class Partners:
    """For each photo, the candidates from its own side. False if the proposing side has none.

    A proposing photo never gets one from the test side, so a repair learns nothing from that.
    """

    def __init__(
        self,
        context: Context,
        candidates: Candidates,
        misfit: Callable[[int, int], float] | None = None,
    ) -> None:
        self._target, self._candidates, self._misfit = context.target, candidates, misfit
        self._proposing = candidates(self._target.proposing)

    def __bool__(self) -> bool:
        return bool(self._proposing)

    @functools.cached_property
    def _testing(self) -> list[int]:
        found = self._candidates(self._target.testing)
        return found if len(found) >= _LEAST_TEST_DONORS else found + self._proposing

    def all_of(self, index: int) -> list[int]:
        is_test = self._target.side_of(index) is self._target.testing
        choice = self._testing if is_test else self._proposing
        return [other for other in choice if other != index] or choice

    def __call__(self, index: int) -> int:
        """Always the same one for a photo. With a `misfit`, it is the best of a few."""
        side, choice, misfit = self._target.side_of(index), self.all_of(index), self._misfit
        start = (side.own + side.others).index(index)
        nearby = [choice[(start + step) % len(choice)] for step in range(_COMPARED)]
        return min(nearby, key=lambda other: misfit(index, other)) if misfit else nearby[0]
