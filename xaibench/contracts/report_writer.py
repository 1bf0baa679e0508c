"""The contract for what turns a run's stored results into report.html and a summary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from PIL.Image import Image

from xaibench.contracts.data import Item
from xaibench.contracts.records import Index
from xaibench.contracts.reporting import Table, Text
from xaibench.contracts.results import Comparison, Run
from xaibench.image import Photo


class ReportWriter(ABC):
    """Renders stored results. The photos that it shows are stored too, so it needs no dataset."""

    @abstractmethod
    def choose_photos(
        self, index: Index, blocks: list[dict[str, Any]], items: Mapping[str, Item]
    ) -> dict[str, list[str]]:
        """By model: the evaluated photos to show. `blocks` are those of all analyses."""

    @abstractmethod
    def thumbnail(
        self, photo: Photo, draw_prediction: Callable[[Image], Image]
    ) -> dict[str, bytes]:
        """The image files to store of a chosen photo, which is given as its model saw it."""

    @abstractmethod
    def write(
        self, run: Run, sections: list[dict[str, Any]], files: Mapping[str, bytes]
    ) -> dict[str, bytes]:
        """report.html and any further files, by their paths in the run folder.

        `sections` are the index's, each with its `blocks`. `files` are the run's tables and
        figures, and a block that has some lists them in `paths`. A run that is still going has
        no files yet.
        """

    @abstractmethod
    def summary(self, results: Run | Comparison) -> Iterable[Text | Table]:
        """What the command line prints. A table's name is its title, and a headline is bold."""
