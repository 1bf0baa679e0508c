"""The analysis that writes a paper's table and figures."""

import io
from collections.abc import Iterator
from typing import Any

import pandas as pd
from PIL import Image
from pydantic import Field

import xaibench
from xaibench.contracts import File, Output, Plan
from xaibench.errors import check_among, listing
from xaibench.plot import make_legible
from xaibench.stats import in_turns
from xaibench_paper.curves import draw_curves, mean_curves
from xaibench_paper.grid import draw_grid, whole_pixel_dpi
from xaibench_paper.table import ScoreTables

# More rows than these fit no page.
_MOST_PHOTOS = 24


class Paper(xaibench.Analysis):
    """A LaTeX table of the mean scores with the best in bold, the mean curves, and a grid of maps
    at full resolution, all in the run's folder paper/.
    """

    name = "paper"
    title = "For a paper"
    photos: int = Field(6, ge=0, le=_MOST_PHOTOS)
    """How many photos the grid shows. They are drawn at random, in turns from each class."""
    images: list[str] = Field([], max_length=_MOST_PHOTOS)
    """The photos to show instead, in this order."""
    digits: int = Field(3, ge=1, le=8)
    """The table's decimals."""

    def check(self, plan: Plan) -> None:
        if not plan.explainers:
            raise xaibench.NotApplicable("the spec has no explainers")
        check_among(self.images, plan.items, "photo of the dataset", "images")

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        yield from self._tables(evidence)
        yield from _curves(evidence)
        yield from self._grids(evidence)

    def _tables(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        summary, plan = evidence.summary(), evidence.plan
        if summary.empty:
            return
        seeds = _spread_over_seeds(evidence.repeats)
        photos = "synthetic photos" if plan.dataset.is_synthetic() else "photos"
        has_several = evidence.maps.duplicated(["model", "explainer", "image"]).any()
        tables = ScoreTables(
            better={name: entry.component.better for name, entry in plan.metrics.items()},
            controls={name for name, entry in plan.explainers.items() if entry.component.control},
            digits=self.digits,
            repeats=int(seeds["seeds"].max()) if len(seeds) else 1,
            unit=f"targets in {photos}" if has_several else photos,
        )
        yield xaibench.Text(
            "The LaTeX table has the means and intervals of this report's scores. "
            "Bold marks the best mean, and is no test of a difference."
        )
        yield File("paper/scores.tex", tables.source(summary).encode("ascii"))
        if tables.repeats > 1:
            caption = "How the mean over the same photos varies from seed to seed."
            yield xaibench.Table("paper-seeds", seeds, caption)

    def _grids(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        maps = evidence.maps
        if absent := [name for name in self.images if name not in set(maps["image"])]:
            text = f"Not in the grid, as not explained: {listing(absent)}. Add them to `sample`."
            yield xaibench.Text(text, headline=True, alarm=True)
        chosen = self.images or self._drawn(evidence)
        places = {name: place for place, name in enumerate(chosen)}
        shown = maps[maps["image"].isin(places)]
        shown = shown.sort_values("image", key=lambda names: names.map(places), kind="stable")
        for model, rows in shown.groupby("model", sort=False):
            figure = draw_grid(evidence, model, rows)
            png = _saved(figure, "png", dpi=whole_pixel_dpi(figure))
            yield File(f"paper/maps-{_stem(model)}.pdf", _pdf(figure))
            yield File(f"paper/maps-{_stem(model)}-raster.png", png)
            caption = (
                f"Maps of {model} for the class on the left. Colours end at each map's 99.5th "
                f"percentile. From the top: {', '.join(rows['image'].unique())}."
            )
            picture = Image.open(io.BytesIO(png))
            yield xaibench.Figure(f"paper-maps-{_stem(model)}", picture, caption, photographic=True)

    def _drawn(self, evidence: xaibench.Evidence) -> list[str]:
        photos = evidence.grouped(evidence.images[["image", "label"]].fillna(""))
        explained = photos[photos["image"].isin(evidence.maps["image"])]
        return list(in_turns(explained, "label", evidence.seed)["image"][: self.photos])


def _spread_over_seeds(repeats: pd.DataFrame) -> pd.DataFrame:
    by = ["model", "explainer", "metric"]
    means = repeats.astype({"value": float}).groupby([*by, "repeat"], sort=False)["value"].mean()
    spread = means.groupby(by, sort=False).agg(seeds="size", sd="std", least="min", most="max")
    return spread.reset_index()


def _curves(evidence: xaibench.Evidence) -> Iterator[Output]:
    curves = mean_curves(evidence)
    if len(curves):
        yield xaibench.Table("paper-curves", curves, in_report=False)
    for model, rows in curves.groupby("model", sort=False):
        figure = draw_curves(rows, evidence.plan)
        yield File(f"paper/curves-{_stem(model)}.pdf", _pdf(figure))
        caption = f"Mean curves of {model}, with 95% intervals over the photos. Controls are grey."
        yield xaibench.Figure(f"paper-curves-{_stem(model)}", figure, caption)


def _stem(model: str) -> str:
    """A slash in a file's name would make a folder."""
    return model.replace("/", "-")


def _pdf(figure: Any) -> bytes:
    return _saved(figure, "pdf", metadata={"CreationDate": None})


def _saved(figure: Any, file_format: str, **options: Any) -> bytes:
    make_legible(figure)
    figure.savefig(stream := io.BytesIO(), format=file_format, **options)
    return stream.getvalue()
