"""What runs on a Dask worker."""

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
        self._answer: Callable[[Any], Any] | None = None

    def teardown(self, worker: Any) -> None:
        self._answer = None  # which holds the model
        self._folder.cleanup()

    def answer(self, message: Any) -> Any:
        """The model is built at the first message, so that an error in it reaches the sender."""
        if self._answer is None:
            self._answer = self._start()
        return self._answer(message)

    def _start(self) -> Callable[[Any], Any]:
        worker = self._worker
        if difference := self.differences():
            raise xaibench.InputError(f"The worker {worker.address} is refused: {difference}.")
        torch.set_num_threads(self.threads or worker.state.nthreads)
        rank = worker.name if isinstance(worker.name, int) else None
        return self.start(Worker(Path(self._folder.name), rank))


def answer(server: str, message: Any) -> Any:
    with _one_at_a_time:
        return get_worker().plugins[server].answer(message)
