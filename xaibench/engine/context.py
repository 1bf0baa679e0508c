"""What the steps of one run share."""

from dataclasses import dataclass

from xaibench.contracts.plan import Split
from xaibench.contracts.records import Index
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup


@dataclass(frozen=True)
class RunContext:
    """A run whose photos are read and split. Each further step adds its rows to `index`."""

    setup: Setup
    scheduler: Scheduler
    photos: PhotoJobs
    split: Split
    index: Index

    def note_failure(self, sentence: str) -> None:
        """The run goes on, shows it, and ends with exit status 1."""
        self.index["failures"].append(sentence)
