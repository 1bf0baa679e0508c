"""The report of a run that is still going."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from xaibench.contracts.records import Index
from xaibench.contracts.results import Run
from xaibench.engine.files import write_atomically
from xaibench.keys import recording
from xaibench.report.outputs import output_files

# A run that ends sooner has no use for it. Writing may take a twentieth of a longer one.
_LEAST_WAIT, _WAIT_PER_SECOND_OF_WRITING = 10.0, 20


class InterimReport:
    """Writes report.html, and nothing else, when there are new answers and the run goes on."""

    def __init__(self, folder: Path, start: dict[str, Any], load: Callable[[str], Any]) -> None:
        self._folder, self._start, self._load = folder, start, load
        self._unwritten: Index | None = None
        self._due = time.monotonic() + _LEAST_WAIT

    def publish(self, index: Index) -> None:
        self._unwritten = index

    def write_if_due(self) -> None:
        if self._unwritten is None or (now := time.monotonic()) < self._due:
            return
        index, self._unwritten = self._unwritten.copy(), None
        index["manifest"] = self._start | index["manifest"]
        index["unfinished"] = "The run has not ended. These are its answers so far."
        # This is called from within jobs, which must neither depend on it nor fail by it.
        with suppress(OSError), recording():
            page = output_files(Run(self._folder, index, self._load))["report.html"]
            write_atomically(self._folder / "report.html", page)
        took = time.monotonic() - now
        self._due = now + max(_LEAST_WAIT, _WAIT_PER_SECOND_OF_WRITING * took)
