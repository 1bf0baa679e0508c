"""The photos, and the models' accuracy beside the paper's."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.plot import subplots
from xaibench.stats import class_scores
from xaibench_pv.published import NOTE, published_column


class Overview(xaibench.Analysis):
    """Class sizes and resolutions, and each model's accuracy beside the photovoltaic paper's."""

    name = "pv-overview"
    title = "Photos and models"

    def check(self, plan: Plan) -> None:
        if not plan.classes:
            raise xaibench.NotApplicable("the dataset has no labels")

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        macro = class_scores(evidence.predictions).groupby("model")["f1"].mean()
        table = evidence.accuracy().join(macro.rename("macro_f1"), on="model")
        for figure in ("accuracy", "macro_f1"):
            table[f"published_{figure}"] = published_column(evidence.plan, table["model"], figure)
        yield xaibench.Table("pv-accuracy", table, f"Accuracy with its 95% interval. {NOTE}")

        images = evidence.images.dropna(subset=["label", "width"])
        yield xaibench.Table("class-sizes", class_sizes(images), "Readable photos per class.")
        caption = "Photos per class, and their sizes in pixels before resizing."
        yield xaibench.Figure("class-sizes", _sizes_figure(images), caption)


def class_sizes(images: pd.DataFrame) -> pd.DataFrame:
    sides = images[["width", "height"]].max(axis=1)
    by_class = images.assign(side=sides, evaluated=images["split"] == "evaluation").groupby("label")
    table = by_class.agg(
        photos=("image", "size"),
        evaluated=("evaluated", "sum"),
        median_width=("width", "median"),
        median_height=("height", "median"),
        least_long_side=("side", "min"),
        most_long_side=("side", "max"),
    )
    return table.round().astype(int).rename_axis("class").reset_index()


def _sizes_figure(images: pd.DataFrame) -> Any:
    figure, ((counts, sizes),) = subplots(1, 2, (4.2, 3))
    per_class = images.groupby("label").size()
    counts.bar_label(counts.barh(per_class.index, per_class), padding=3)
    counts.set(xlabel="photos")
    counts.invert_yaxis()
    sizes.scatter(images["width"], images["height"], s=8, alpha=0.35, linewidths=0)
    sizes.set(xlabel="width", ylabel="height", xlim=0, ylim=0)
    return figure
