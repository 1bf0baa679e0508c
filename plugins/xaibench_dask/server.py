"""What runs on a Dask worker."""

import functools
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from distributed import WorkerPlugin, get_worker

import xaibench
from xaibench.contracts import Worker

# Seeded global generators and torch's threads are per process, so messages take turns.
_one_at_a_time = threading.Lock()


@dataclass
class Server(WorkerPlugin):
    """Holds what one model's messages share. Dask gives it to workers that join later too."""

    name: str
    start: Callable[[Worker], Callable[[Any], Any]]
    differences: Callable[[], str]
    """Says how this worker's versions differ from the coordinator's."""
    threads: int | None

    def setup(self, worker: Any) -> None:
        self._worker = worker
        self._folder = tempfile.TemporaryDirectory(dir=worker.local_directory)

    def teardown(self, worker: Any) -> None:
        self.__dict__.pop("answer", None)
        self._folder.cleanup()

    @functools.cached_property
    def answer(self) -> Callable[[Any], Any]:
        """Made at the first message."""
        if difference := self.differences():
            raise xaibench.InputError(
                f"The worker {self._worker.address} is refused: {difference}."
            )
        torch.set_num_threads(self.threads or self._worker.state.nthreads)
        rank = self._worker.name if isinstance(self._worker.name, int) else None
        return self.start(Worker(Path(self._folder.name), rank))


def answer(server: str, message: Any) -> Any:
    with _one_at_a_time:
        return get_worker().plugins[server].answer(message)
