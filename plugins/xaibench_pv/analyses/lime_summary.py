"""How linear each model looks to LIME."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveInt

import xaibench
from xaibench.contracts import Output, Terms
from xaibench.image import overlay
from xaibench.plot import draw_matrix, picture_grid, subplots
from xaibench_pv.analyses import lime_tables
from xaibench_pv.analyses.common import ExplainerSummary, class_by_model, explained, short_name
from xaibench_pv.published import NOTE, published


class LimeSummary(ExplainerSummary):
    """LIME's fit per model, its worst tail by class, and each model's best and worst exemplar."""

    name = "lime-summary"
    title = "LIME"
    explainer_name = "lime"
    metric_names = ("lime-r2",)
    tail: PositiveInt = 6
    """How many photos per model and class make the worst tail."""
    confidence_weight: NonNegativeFloat = 0
    """Badness is 1 − R², plus this times 1 − confidence."""
    superpixel_weight: NonNegativeFloat = 0
    """And plus this times the number of superpixels, scaled from 0 to 1 over the run."""
    least_confidence: float = Field(0.8, ge=0, le=1)
    """What an exemplar's prediction should reach."""

    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
        fits = self._fits(evidence, explainer)
        yield xaibench.Table("lime-fits", fits.drop(columns="group"), in_report=False)
        if fits["r2"].isna().all():
            yield xaibench.Text("No R² exists, as no probability varied over LIME's samples.")
            return
        summary = lime_tables.summary(fits)
        pairs = zip(summary["model"], summary["figure"], strict=True)
        summary["published"] = [published(evidence.plan, *pair) for pair in pairs]
        yield xaibench.Text(_headline(summary[summary["figure"] == "r2"]), headline=True)
        samples = evidence.plan.explainers[explainer].component.model_dump()["samples"]
        if samples <= (superpixels := int(fits["superpixels"].max())):
            yield xaibench.Text(
                f"Don't rely on this R²: a fit to {samples} samples with up to {superpixels} "
                "superpixels is almost perfect for any model. Give `lime` more `samples`.",
                headline=True,
                alarm=True,
            )
        yield Terms({"superpixel": "A small patch of like colour, which LIME hides as a whole."})
        caption = (
            "Means with 95% intervals. `r2_p10` is the 10th percentile of R². `low_r2_share` is "
            "the share of photos whose R² is in the lowest tenth over all models, and "
            f"`high_k_share` of those whose number of superpixels is in the highest tenth. {NOTE}"
        )
        yield xaibench.Table("lime-summary", summary, caption)

        tail = lime_tables.worst_tail(
            fits, self.tail, self.confidence_weight, self.superpixel_weight
        )
        yield xaibench.Table("lime-worst-tail", tail.drop(columns="group"), in_report=False)
        sizes = fits.groupby(["model", "class"]).size()
        caption = (
            f"R² by class and model, for the {self.tail} worst photos of each and for all "
            f"(at most {sizes.max()} per cell)."
        )
        yield xaibench.Figure("lime-r2-heat-maps", _heat_maps(tail, fits), caption)

        exemplars = lime_tables.exemplars(fits, self.least_confidence)
        caption = (
            f"Best: the highest R² among correct predictions with confidence ≥ "
            f"{self.least_confidence}. Worst: the lowest among all with that confidence. "
            "A fallback is the model's overall extreme, as no photo qualified."
        )
        yield xaibench.Table("lime-exemplars", exemplars, caption)
        figure = _thumbnails(evidence, explainer, exemplars)
        yield xaibench.Figure(
            "lime-exemplars", figure, "The exemplars and their maps.", photographic=True
        )

    def _fits(self, evidence: xaibench.Evidence, explainer: str) -> pd.DataFrame:
        scores, metric = evidence.scores, self.metrics(evidence.plan, explainer)[0]
        r2 = scores[(scores["explainer"] == explainer) & (scores["metric"] == metric)]
        rows = explained(evidence, explainer).merge(r2[["model", "image", "value"]])
        extras = []
        for row in rows.itertuples():
            details = evidence.attribution(row.model, explainer, row.image).details
            extras.append((details["mse"], len(details["coefficients"])))
        rows[["mse", "superpixels"]] = pd.DataFrame(extras)
        kept = ["model", "image", "label", "predicted", "class", "confidence"]
        return evidence.grouped(
            rows.rename(columns={"value": "r2"})[[*kept, "r2", "mse", "superpixels"]]
        )


def _headline(means: pd.DataFrame) -> str:
    ranked = means.dropna(subset="value").sort_values("value", ascending=False)
    parts = [f"{row.value:.0%} on {row.model} ({row.n} photos)" for row in ranked.itertuples()]
    return (
        "LIME's map is a linear stand-in for the model. It accounts for this share of the model's "
        f"responses (R²): {', '.join(parts)}."
    )


def _heat_maps(tail: pd.DataFrame, fits: pd.DataFrame) -> Any:
    models, classes = fits["model"].nunique(), fits["class"].nunique()
    cell = (max(2.2, 0.9 + 0.4 * models), 1.2 + 0.26 * classes)
    figure, axes = subplots(1, 4, cell, sharey=True)
    for panels, (rows, which) in zip(
        axes.reshape(2, 2), ((tail, "worst tail"), (fits, "all photos")), strict=True
    ):
        for panel, how in zip(panels, ("mean", "min"), strict=True):
            draw_matrix(panel, class_by_model(rows, "r2", how), "{:.2f}", limits=(0, 1))
            panel.set_title(f"{how} R², {which}")
    return figure


def _thumbnails(evidence: xaibench.Evidence, explainer: str, exemplars: pd.DataFrame) -> Any:
    grid: dict[str, list[Any]] = {}
    for row in exemplars.itertuples():
        image = evidence.view(row.model, row.image).image
        heat = evidence.attribution(row.model, explainer, row.image).heat
        grid.setdefault(row.model, []).extend(
            [
                (
                    overlay(image),
                    f"{row.exemplar}: R² {row.r2:.2f}\n{short_name(row.image)}",
                ),
                (overlay(image, heat), f"called {row.predicted}\n({row.confidence:.0%})"),
            ]
        )
    return picture_grid(list(grid.values()), list(grid))
