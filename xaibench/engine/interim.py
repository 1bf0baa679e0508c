"""The report of a run that is still going."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from xaibench.contracts.records import Index
from xaibench.contracts.report_writer import ReportWriter
from xaibench.contracts.results import Run
from xaibench.engine.files import write_atomically
from xaibench.errors import PLUGIN_ERRORS
from xaibench.keys import recording
from xaibench.report.outputs import sections_with_blocks

# In seconds. A run that ends sooner has no use for an interim report.
_LEAST_WAIT = 10.0
# So writing takes at most a twentieth of the run.
_WAIT_PER_SECOND_OF_WRITING = 20


class InterimReport:
    """Writes report.html, and nothing else, when there are new answers and the run goes on."""

    def __init__(
        self,
        writer: ReportWriter | None,
        folder: Path,
        start: dict[str, Any],
        load: Callable[[str], Any],
    ) -> None:
        """`start` is what the manifest said when the run began."""
        self._writer, self._folder, self._start, self._load = writer, folder, start, load
        self._unwritten: Index | None = None
        self._due = time.monotonic() + _LEAST_WAIT

    def publish(self, index: Index) -> None:
        """Note that the index has a new answer."""
        self._unwritten = index

    def write_if_due(self) -> None:
        if not (self._writer and self._unwritten) or (now := time.monotonic()) < self._due:
            return
        index, self._unwritten = self._unwritten.copy(), None
        index["manifest"] = self._start | index["manifest"]
        index["unfinished"] = "The run has not ended. These are its answers so far."
        run = Run(self._folder, index, self._load)
        # This is called from within jobs, which must neither depend on it nor fail by it.
        with suppress(*PLUGIN_ERRORS), recording():
            page = self._writer.write(run, sections_with_blocks(run), {})["report.html"]
            write_atomically(self._folder / "report.html", page)
        took = time.monotonic() - now
        self._due = now + max(_LEAST_WAIT, _WAIT_PER_SECOND_OF_WRITING * took)
