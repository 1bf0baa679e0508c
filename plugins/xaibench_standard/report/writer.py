"""The report's side of the host's contract."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from PIL.Image import Image

import xaibench
from xaibench.contracts import Comparison, Index, ReportWriter, Run
from xaibench_standard.report import page, printed, thumbnails


class StandardWriter(ReportWriter):
    """Writes one HTML page, JUnit XML for a run with requirements, and the summaries."""

    def choose_photos(
        self, index: Index, blocks: list[dict[str, Any]], items: Mapping[str, xaibench.Item]
    ) -> dict[str, list[str]]:
        return thumbnails.choose(index, blocks, items)

    def thumbnail(
        self, photo: xaibench.Photo, draw_prediction: Callable[[Image], Image]
    ) -> dict[str, bytes]:
        return thumbnails.draw(photo, draw_prediction)

    def write(
        self, run: Run, sections: list[dict[str, Any]], files: Mapping[str, bytes]
    ) -> dict[str, bytes]:
        for_ci = {"junit.xml": page.junit(run)} if run.index["requirements"] else {}
        return {"report.html": page.render(run, sections, files), **for_ci}

    def summary(self, results: Run | Comparison) -> Iterable[xaibench.Text | xaibench.Table]:
        if isinstance(results, Comparison):
            return printed.of_comparison(results)
        return printed.of_run(results)
