"""The contract for running jobs in other processes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Worker:
    """What a process knows of itself when it starts to serve."""

    folder: Path
    """An empty one for its own use."""
    rank: int | None
    """Its number among the workers of its machine, if they share its GPUs."""


Send = Callable[[Iterable[Any]], Iterator[tuple[int, Any]]]
"""Takes messages as there is room for them, and gives each one's position with its reply. The
reply is None if every worker that tried the message died."""


class Workers(ABC):
    """Other processes, which need no shared disk."""

    @abstractmethod
    def pickled(self, value: object) -> bytes:
        """A value as it travels to a worker."""

    @abstractmethod
    def serving(
        self, start: Callable[[Worker], Callable[[Any], Any]]
    ) -> AbstractContextManager[Send]:
        """`start` runs once on each worker, and gives the function that answers its messages."""
