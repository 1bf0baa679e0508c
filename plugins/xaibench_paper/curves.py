"""Mean curves, of every metric that keeps `fractions` and a `curve` in its details."""

import math
from typing import Any

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import Plan
from xaibench.plot import PALETTE
from xaibench.stats import mean_interval

COLUMNS = ["model", "explainer", "metric", "fraction", "n", "mean", "low", "high"]
# Ties make the steps differ between photos. Their curves are then read at this many points.
_POINTS = 225
_PANELS_IN_A_ROW = 2
_LINES = ("-", "--", "-.")
_CONTROL_LINES = (":", (0, (4, 2)), (0, (5, 2, 1, 2)), (0, (1, 3)), (0, (8, 3)))
_REMOVED, _RESTORED = "share of pixels removed", "share of pixels restored"
_AXES = {
    **dict.fromkeys(["deletion", "deletion-lerf", "road"], _REMOVED),
    **dict.fromkeys(["insertion", "insertion-lerf", "monotonicity"], _RESTORED),
}


def mean_curves(evidence: xaibench.Evidence) -> pd.DataFrame:
    """A photo's repeats are averaged first, so that the photo is the unit of each interval."""
    lines = []
    scores = evidence.grouped(evidence.repeats)
    for place, rows in scores.groupby(["model", "explainer", "metric"], sort=False):
        curves = _stored_curves(evidence, place, rows)
        if not curves:
            continue
        fractions = curves[0][0]
        if not all(np.array_equal(own, fractions) for own, _ in curves):
            every = np.concatenate([own for own, _ in curves])
            fractions = np.linspace(every.min(), every.max(), _POINTS)
        values = pd.DataFrame([np.interp(fractions, *curve) for curve in curves], rows.index)
        per_photo = values.groupby([rows["group"], rows["image"], rows["target"]]).mean()
        bounds = (0, 1) if _is_probability(evidence.plan, place[0], place[2]) else (None, None)
        for position, fraction in enumerate(fractions):
            known = per_photo[position].dropna()
            interval = mean_interval(known, known.index.get_level_values("group"), bounds)
            lines.append([*place, fraction, len(known), known.mean(), *interval])
    return pd.DataFrame(lines, columns=COLUMNS)


def _is_probability(plan: Plan, model: str, metric: str) -> bool:
    return plan.metrics[metric].component.name in _AXES and plan.tasks[model].has_probabilities


def _stored_curves(
    evidence: xaibench.Evidence, place: tuple[str, str, str], rows: pd.DataFrame
) -> list[tuple[np.ndarray, np.ndarray]]:
    curves = []
    for row in rows.itertuples():
        details = evidence.details(*place, row.image, row.target, row.repeat)
        try:
            fractions, curve = (np.asarray(details[key], float) for key in ("fractions", "curve"))
        except (KeyError, TypeError, ValueError):
            return []
        if fractions.ndim != 1 or fractions.shape != curve.shape or len(curve) < 2:
            return []
        order = fractions.argsort()
        curves.append((fractions[order], curve[order]))
    return curves


def draw_curves(curves: pd.DataFrame, plan: Plan) -> Any:
    """One model's: a panel per metric. Controls are grey, and have no band."""
    by_metric = curves.groupby("metric", sort=False)
    columns = min(_PANELS_IN_A_ROW, len(by_metric))
    figure, axes = xaibench.subplots(math.ceil(len(by_metric) / columns), columns, (3.5, 2.8))
    styles, legend = _styles(plan), {}
    for panel, (metric, rows) in zip(axes.flat, by_metric, strict=False):
        for name, line in rows.groupby("explainer", sort=False):
            (legend[name],) = panel.plot(line["fraction"], line["mean"], **styles[name])
            if not plan.explainers[name].component.control:
                band = {"color": styles[name]["color"], "alpha": 0.12, "linewidth": 0}
                panel.fill_between(line["fraction"], line["low"], line["high"], **band)
        component = plan.metrics[metric].component
        across, up = _AXES.get(component.name, "fraction"), "mean"
        if _is_probability(plan, rows["model"].iloc[0], metric):
            up = "probability of the target"
        panel.set(title=f"{metric} ({component.better} is better)", xlabel=across, ylabel=up)
        panel.margins(x=0)
    for panel in axes.flat[len(by_metric) :]:
        panel.remove()
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2 * columns)
    return figure


def _styles(plan: Plan) -> dict[str, dict[str, Any]]:
    controls = [name for name, entry in plan.explainers.items() if entry.component.control]
    styles: dict[str, dict[str, Any]] = {
        name: {"color": "#777777", "linestyle": _CONTROL_LINES[n % len(_CONTROL_LINES)]}
        for n, name in enumerate(controls)
    }
    colours = PALETTE[:-1]  # The last is grey.
    for n, name in enumerate(name for name in plan.explainers if name not in controls):
        turn, place = divmod(n, len(colours))
        styles[name] = {"color": colours[place], "linestyle": _LINES[turn % len(_LINES)]}
    return {name: style | {"linewidth": 1.2} for name, style in styles.items()}
