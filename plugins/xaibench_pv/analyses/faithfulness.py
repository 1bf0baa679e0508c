"""Integrated Gradients: its maps, its deletion and insertion curves, and their gap."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import Output
from xaibench.errors import listing
from xaibench.image import overlay, stretched
from xaibench.plot import picture_grid, subplots
from xaibench.stats import summarise
from xaibench_pv.analyses import correlation
from xaibench_pv.analyses.common import (
    MOST_CLASSES,
    ExplainerSummary,
    explained,
    metric_outputs,
    scores_with_controls,
    short_name,
)
from xaibench_pv.published import NOTE

_FRACTIONS = np.linspace(0, 1, 101)
_GALLERY_PHOTOS = 2


class FaithfulnessSummary(ExplainerSummary):
    """Integrated Gradients' gap per model and class, its curves, its gallery, and how the gap
    goes with accuracy."""

    name = "faithfulness-summary"
    title = "Integrated Gradients"
    explainer_name = "integrated-gradients"
    metric_names = ("faithfulness-gap",)

    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
        for metric in self.metrics(evidence.plan, explainer):
            rows = scores_with_controls(evidence, explainer, metric)
            yield from _against_controls(rows, explainer)
            yield xaibench.Text(NOTE)
            yield from metric_outputs(evidence, rows, explainer, metric, "The gap", metric)
            yield from _correlations(evidence, rows[rows["explainer"] == explainer], metric)
        if curves := self.metrics(evidence.plan, explainer, "deletion", "insertion"):
            caption = (
                "The class's mean probability as pixels are removed or restored, hottest first."
            )
            yield xaibench.Figure(
                "faithfulness-curves", _curves(evidence, explainer, curves), caption
            )
        yield from _completeness_and_galleries(evidence, explainer)


def paired_lead(rows: pd.DataFrame, explainer: str) -> pd.DataFrame:
    """Per model and control: the explainer's mean lead on the same photos."""
    own = rows.loc[rows["explainer"] == explainer, ["model", "image", "value"]]
    pairs = rows[rows["explainer"] != explainer].merge(
        own, on=["model", "image"], suffixes=("_control", "")
    )
    pairs = pairs.assign(value=pairs["value"] - pairs["value_control"], control=pairs["explainer"])
    return summarise(pairs, ["model", "control"], bounds=(-2, 2))


def _against_controls(rows: pd.DataFrame, explainer: str) -> Iterator[Output]:
    lead = paired_lead(rows, explainer)
    if lead.empty:
        return
    beats = (lead["low"] > 0).groupby(lead["model"], sort=False).all()
    controls = f"the {' and '.join(lead['control'].unique())} control"
    parts = [
        f"{verdict} {controls} on {listing(beats.index[beats == wanted])}"
        for wanted, verdict in ((True, "clearly beats"), (False, "doesn't clearly beat"))
        if (beats == wanted).any()
    ]
    yield xaibench.Text(
        f"At picking the pixels that the model relies on, {explainer} {', and '.join(parts)} "
        f"({lead['n'].max()} photos).",
        headline=True,
    )
    caption = f"The gap of {explainer} less the control's, paired by photo, with 95% intervals."
    yield xaibench.Table("faithfulness-lead", lead, caption)


def _correlations(evidence: xaibench.Evidence, gaps: pd.DataFrame, metric: str) -> Iterator[Output]:
    points = correlation.class_points(evidence.predictions, gaps)
    if points.empty:
        return
    caption = (
        "Per class, across models: the correlation between accuracy on the class and the mean gap. "
        "Consistency is the mean of the two. It describes these few models and is no test."
    )
    table = correlation.correlations(points)
    shown = bool(table["pearson"].notna().any())
    yield xaibench.Table(f"{metric}-consistency", table, caption, shown)
    yield xaibench.Table(f"{metric}-and-accuracy", points, in_report=False)
    figure = correlation.scatter_plots(
        points.sort_values("class", kind="stable").groupby("model").head(MOST_CLASSES)
    )
    caption = "The points behind the correlations."
    yield xaibench.Figure(f"{metric}-and-accuracy", figure, caption, shown)


def _curves(evidence: xaibench.Evidence, explainer: str, metrics: list[str]) -> Any:
    models = list(evidence.models)
    figure, axes = subplots(len(metrics), len(models), (2.4, 2), sharex=True, sharey=True)
    figure.set_figwidth(max(figure.get_figwidth(), 4))
    lines: dict[str, Any] = {}
    for panels, metric in zip(axes, metrics, strict=True):
        rows = scores_with_controls(evidence, explainer, metric).dropna(subset="value")
        names = list(dict.fromkeys([explainer, *rows["explainer"]]))
        for (model, which), part in rows.groupby(["model", "explainer"]):
            stored = (evidence.details(model, which, metric, image) for image in part["image"])
            mean = np.mean(
                [np.interp(_FRACTIONS, d["fractions"], d["curve"]) for d in stored], axis=0
            )
            style = {
                "color": f"C{names.index(which)}",
                "linestyle": "-" if which == explainer else "--",
            }
            (lines[which],) = panels[models.index(model)].plot(_FRACTIONS, mean, **style)
        panels[0].set(ylabel=f"{metric}: probability", ylim=(0, 1))
    for top, bottom, model in zip(axes[0], axes[-1], models, strict=True):
        top.set_title(model)
        bottom.set_xlabel("share of pixels")
    if lines:
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure


def _completeness_and_galleries(evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
    rows = explained(evidence, explainer)
    details = (evidence.attribution(r.model, explainer, r.image).details for r in rows.itertuples())
    rows["value"] = [found["completeness_error"] for found in details]
    caption = (
        "Completeness error: how far a map's sum is from the change in the explained score, in "
        "that score's units."
    )
    summary = summarise(evidence.grouped(rows), ["model"], bounds=(0, None))
    yield xaibench.Table("integrated-gradients-completeness", summary, caption)

    correct = rows[rows["class"] == rows["predicted"]]
    classes = sorted(rows["class"].unique())[:MOST_CLASSES]
    for model, own in correct[correct["class"].isin(classes)].groupby("model", sort=False):
        grid: list[list[Any]] = [[None] * len(classes) for _ in range(2 * _GALLERY_PHOTOS)]
        for label, images in own.groupby("class")["image"]:
            for place, image in enumerate(images.head(_GALLERY_PHOTOS)):
                pixels = evidence.view(model, image).image
                heat = stretched(evidence.attribution(model, explainer, image).heat)
                column = classes.index(label)
                grid[2 * place][column] = overlay(pixels), f"{label}\n{short_name(image)}"
                grid[2 * place + 1][column] = overlay(pixels, heat, opacity=0.85), ""
        grid = [row for row in grid if any(row)]
        caption = (
            f"{model}: up to two correctly predicted photos per class, of those explained. "
            "Colours end at each map's 99.5th percentile."
        )
        figure = picture_grid(grid, ["photo", "map"] * (len(grid) // 2))
        yield xaibench.Figure(f"integrated-gradients/{model}", figure, caption, photographic=True)
