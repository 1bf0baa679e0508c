"""The verdict's figures."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd
from PIL.Image import Image
from torch import Tensor

import xaibench
from xaibench.image import overlay, resize, resize_mask
from xaibench.plot import PALETTE, draw_bars, picture_grid, subplots
from xaibench_coating.dataset import Rings
from xaibench_coating.ring import find_ring

_MOST_PARTS = 6
_SIDE = 448
Row = list[tuple[Image, str] | None]


def metric_bars(
    summary: pd.DataFrame, published: Mapping[str, Mapping[str, str | None]], lower: Collection[str]
) -> Any:
    """A panel per metric, with the published values where there are any."""
    by_metric = summary.groupby("metric", sort=False)
    width = max(2.5, 0.6 * summary["explainer"].nunique())
    figure, axes = subplots(1, len(by_metric), (width, 2.9))
    for panel, (metric, rows) in zip(axes.flat, by_metric, strict=True):
        draw_bars(panel, rows, "explainer", "model" if rows["model"].nunique() > 1 else None)
        if panel.get_legend() and panel is not axes.flat[-1]:
            panel.get_legend().remove()
        for place, explainer in enumerate(rows["explainer"].unique()):
            if value := published.get(metric, {}).get(explainer):
                panel.plot(place, float(value), "D", color=PALETTE[5])
        panel.set_title(f"{metric}\n{'lower' if metric in lower else 'higher'} is better")
        panel.set_ylim(min(-0.1, panel.get_ylim()[0]), 1.05)
    return figure


def faulty_parts(evidence: xaibench.Evidence, subject: str) -> Iterator[xaibench.Figure]:
    """Per model, a part of each class beside its maps; for rings, on the raw photo too."""
    dataset = evidence.plan.dataset
    made = evidence.maps.query("status == 'ok'").merge(evidence.predictions)
    made = made.assign(
        wrong=made["label"] != made["predicted"], label=made["label"].fillna(made["predicted"])
    )
    for model, maps in made.groupby("model", sort=False):
        parts = maps.sort_values(["label", "wrong", "image"]).drop_duplicates("label")[:_MOST_PARTS]
        seen, raw = [], []
        for part in parts.itertuples():
            known = set(maps.loc[maps["image"] == part.image, "explainer"])
            heats = {
                name: evidence.attribution(model, name, part.image).heat if name in known else None
                for name in maps["explainer"].unique()
            }
            title = f"predicted {part.predicted} ({part.confidence:.0%})"
            seen.append(_row(evidence.view(model, part.image), title, heats))
            stretched = evidence.models[model].preprocessing.resize == "stretch"
            if isinstance(dataset, Rings) and dataset.unroll and stretched:
                photo = dataset.raw().read(evidence.photos.items[part.image])
                ring = find_ring(photo.image, dataset.band)
                rolled = {n: None if h is None else ring.roll_up(h) for n, h in heats.items()}
                raw.append(_row(photo, title, rolled))
        caption = (
            f"One of the {subject} of each class as {model} sees it, with its mask outlined, "
            "beside its maps. Each map is scaled to its 99.5th percentile."
        )
        labels = list(parts["label"])
        yield xaibench.Figure(f"parts/{model}", _grid(seen, labels), caption, photographic=True)
        if raw:
            caption = f"The same maps, drawn back on the raw {subject}."
            yield xaibench.Figure(
                f"raw-parts/{model}", _grid(raw, labels), caption, photographic=True
            )


def _row(photo: xaibench.Photo, title: str, heats: Mapping[str, Tensor | None]) -> Row:
    height, width = photo.image.shape[1:]
    size = (
        max(1, _SIDE * height // max(height, width)),
        max(1, _SIDE * width // max(height, width)),
    )
    image = resize(photo.image, size)
    mask = None if photo.mask is None else resize_mask(photo.mask, size)

    def drawn(heat: Tensor) -> Image:
        stretched = xaibench.image.stretched(resize(heat, size))
        return overlay(image, stretched, opacity=0.85)

    maps: Row = [None if heat is None else (drawn(heat), name) for name, heat in heats.items()]
    return [(overlay(image, mask=mask), title), *maps]


def _grid(rows: list[Row], labels: list[str]) -> Any:
    figure = picture_grid(rows, labels)
    # Thin faults and a map's noise need more pixels than the usual cell has.
    figure.set_size_inches(1.3 * figure.get_size_inches())
    return figure
