"""The ranking's figures."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import xaibench
from xaibench.plot import PALETTE, draw_matrix, subplots
from xaibench_standard.analyses.ranking.contest import Contest
from xaibench_standard.analyses.ranking.decision import Decision

_STYLES: dict[str, Any] = {
    "explainer": {"color": PALETTE[0], "marker": "o"},
    "not shown to beat the controls": {"color": PALETTE[5], "marker": "X"},
    "control": {"color": PALETTE[7], "marker": "s"},
}
_FEWEST_TO_CORRELATE = 3
_PANELS_IN_A_ROW = 4


def figures(model: str, decision: Decision) -> Iterator[xaibench.Figure]:
    contests = measured = list(decision.metrics.values())
    if decision.overall and decision.overall.name not in decision.metrics:
        contests = [decision.overall, *contests]
    caption = (
        "Means with their 95% intervals. Explainers that share a letter may be equally good. The "
        "letters compare two explainers photo by photo, so they can differ where intervals overlap."
    )
    yield xaibench.Figure(f"ranking/{model}", _intervals(model, decision, contests), caption)

    means = {c.name: c.values.mean() * (1 if c.higher_is_better else -1) for c in measured}
    table = pd.DataFrame(means).drop(index=list(decision.rules.controls), errors="ignore")
    table = table.loc[:, (table.count() >= _FEWEST_TO_CORRELATE) & (table.nunique() > 1)]
    if table.shape[1] > 1:
        caption = (
            "Do the metrics agree? Kendall's τ between their orders of the explainers, controls "
            "left out: 1 is the same order, −1 the opposite. It describes the means and is no test."
        )
        figure = _agreement(model, table.corr("kendall", _FEWEST_TO_CORRELATE))
        telling = len(table) > _FEWEST_TO_CORRELATE  # three allow only ±1 and ±⅓
        yield xaibench.Figure(f"ranking/{model}-agreement", figure, caption, telling)


def _intervals(model: str, decision: Decision, contests: list[Contest]) -> Any:
    """A panel per contest, with the explainers in one order throughout."""
    from matplotlib.lines import Line2D

    ordered = filter(None, [decision.overall, *contests])
    names = list(dict.fromkeys(name for contest in ordered for name in contest.order))
    rows = -(-len(contests) // _PANELS_IN_A_ROW)
    cell = (2.4 if contests[1:] else 4.4, 0.95 + 0.22 * len(names))
    figure, axes = subplots(rows, -(-len(contests) // rows), cell, sharey=True)
    figure.set_size_inches(figure.get_figwidth() + 1.5, figure.get_figheight() + 0.5)
    for panel in axes.flat[len(contests) :]:
        panel.remove()
    for panel, contest in zip(axes.flat, contests, strict=False):
        _draw_contest(panel, contest, names)
    keys = [Line2D([], [], linestyle="", **style) for style in _STYLES.values()]
    if decision.rules.controls:
        figure.legend(keys, list(_STYLES), loc="outside lower center", ncols=3)
    figure.get_layout_engine().set(wspace=0.08, hspace=0.08)
    figure.suptitle(model)
    return figure


def _draw_contest(panel: Any, contest: Contest, names: list[str]) -> None:
    sound, weak, control = _STYLES.values()
    for row in contest.standings.itertuples():
        place, style = names.index(row.explainer), control
        if row.explainer not in contest.controls:
            style = weak if contest.unbeaten_controls(row.explainer) else sound
            where = {"transform": panel.get_yaxis_transform(), "va": "center", "ha": "left"}
            panel.text(1.02, place, row.letters, color=style["color"], **where)
        panel.plot([row.low, row.high], [place, place], color=style["color"], linewidth=1.2)
        panel.plot(row.mean, place, markersize=5, **style)
    better = "higher" if contest.higher_is_better else "lower"
    label = f"{better} is better" if contest.pairwise is None else "share of comparisons won"
    panel.set(title=contest.name, xlabel=label, ylim=(len(names) - 0.5, -0.5))
    panel.set_yticks(range(len(names)), names)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.locator_params(axis="x", nbins=4)
    panel.grid(axis="y", color="#eeeeee")


def _agreement(model: str, correlations: pd.DataFrame) -> Any:
    side = 2 + 0.36 * len(correlations)
    figure, axes = subplots(cell=(side + 0.4, side))
    draw_matrix(axes[0, 0], correlations, "{:.1f}", limits=(-1, 1))
    axes[0, 0].set_title(model)
    return figure
