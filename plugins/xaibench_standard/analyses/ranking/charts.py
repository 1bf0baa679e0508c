"""The ranking's figures."""

from typing import Any

import pandas as pd

from xaibench.plot import PALETTE, draw_matrix, subplots
from xaibench_standard.analyses.ranking.verdict import Verdict

_STYLES: dict[str, Any] = {
    "explainer": {"color": PALETTE[0], "marker": "o"},
    "not shown to beat the controls": {"color": PALETTE[5], "marker": "X"},
    "control": {"color": PALETTE[7], "marker": "s"},
}


def intervals(verdict: Verdict) -> Any:
    """A panel per contest, with the explainers in one order throughout."""
    from matplotlib.lines import Line2D

    contests = verdict.contests
    names = list(dict.fromkeys(name for c in contests for name in c.standings["explainer"]))
    rows = -(-len(contests) // 4)
    cell = (2.4, 0.95 + 0.22 * len(names))
    figure, axes = subplots(rows, -(-len(contests) // rows), cell, sharey=True)
    figure.set_size_inches(figure.get_figwidth() + 1.5, figure.get_figheight() + 0.5)
    for panel in axes.flat[len(contests) :]:
        panel.remove()
    for panel, contest in zip(axes.flat, contests, strict=False):
        for row in contest.standings.itertuples():
            weak = bool(contest.unbeaten(row.explainer, verdict.controls))
            style = list(_STYLES.values())[2 if row.explainer in verdict.controls else weak]
            place = names.index(row.explainer)
            panel.plot([row.low, row.high], [place, place], color=style["color"], linewidth=1.2)
            panel.plot(row.mean, place, markersize=5, **style)
            rank = f"{row.rank}{'=' if row.tied_with else ''}"
            where = {"transform": panel.get_yaxis_transform(), "va": "center", "ha": "left"}
            panel.text(-0.13, place, rank, color=style["color"], **where)
        better = "higher" if contest.higher_is_better else "lower"
        label = "share of comparisons won" if contest is verdict.overall else f"{better} is better"
        panel.set(title=contest.name, xlabel=label, ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(axis="y", length=0, pad=24)
        panel.spines["left"].set_visible(False)
        panel.locator_params(axis="x", nbins=4)
        panel.grid(axis="y", color="#eeeeee")
    keys = [Line2D([], [], linestyle="", **style) for style in _STYLES.values()]
    if verdict.controls:
        figure.legend(keys, list(_STYLES), loc="outside lower center", ncols=3)
    figure.get_layout_engine().set(wspace=0.08, hspace=0.08)
    figure.suptitle(verdict.model)
    return figure


def agreement(model: str, correlations: pd.DataFrame) -> Any:
    side = 2 + 0.36 * len(correlations)
    figure, axes = subplots(cell=(side + 0.4, side))
    draw_matrix(axes[0, 0], correlations, "{:.1f}", limits=(-1, 1))
    axes[0, 0].set_title(model)
    return figure
