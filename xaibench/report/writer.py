"""Rendering a run as one self-contained page."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from xaibench import pictures
from xaibench.report import gallery
from xaibench.results import Run
from xaibench.terminal import duration, number

MAX_TABLE_ROWS = 60
MAX_FIGURE_BYTES = 7_500_000
"""For all figures together. Those past it are linked instead."""


def render(run: Run, sections: list[dict[str, Any]]) -> str:
    """`sections` are the analyses with their blocks, each with the paths of its files."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "cell": _cell, "duration": duration}
    _embed_figures(sections)
    maps = run.maps
    return environment.get_template("report.html").render(
        run=run,
        index=run.index,
        manifest=run.manifest,
        sections=sections,
        accuracy=run.accuracy().to_dict("records"),
        counts=Counter(row["split"] for row in run.index["images"]),
        explained=maps["image"].nunique(),
        seconds=maps.groupby(["model", "explainer"], sort=False)["seconds"].median().to_dict(),
        score_tables=_score_tables(run),
        left_out=_left_out(run),
        cards=gallery.cards(run),
        heat_legend=gallery.legend(pictures.HEAT_COLOURS),
        signed_legend=gallery.legend(pictures.SIGNED_COLOURS),
        spec=yaml.safe_dump(
            run.manifest["spec"], sort_keys=False, default_flow_style=None, allow_unicode=True
        ),
        max_rows=MAX_TABLE_ROWS,
    )


def _cell(value: Any) -> str:
    if value is None or isinstance(value, float):
        return number(math.nan if value is None else value)
    return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)


def _embed_figures(sections: list[dict[str, Any]]) -> None:
    room = MAX_FIGURE_BYTES
    for block in (block for section in sections for block in section["blocks"]):
        if block["type"] == "figure" and block["in_report"]:
            content = next(iter(block["files"].values()))
            fits = len(content) <= room
            room -= len(content) * fits
            block["source"] = gallery.data_address(content) if fits else None


def _score_tables(run: Run) -> list[dict[str, Any]]:
    """Per metric, its rows, with each interval placed on the metric's own axis in per cent."""
    summary, scores, tables = run.summary(), run.scores, []
    noted = scores[(scores["status"] == "ok") & (scores["note"] != "")]
    for metric, declared in run.index["metrics"].items():
        part = summary[summary["metric"] == metric]
        ends = pd.DataFrame(
            {end: part[end].fillna(part["mean"]) for end in ("low", "mean", "high")}
        )
        least, span = ends["low"].min(), ends["high"].max() - ends["low"].min()
        placed = (3 + 94 * (ends - least) / (span or 1)).add_suffix("_at")
        notes = noted.loc[noted["metric"] == metric, "note"].value_counts().head(3).to_dict()
        rows = part.join(placed).to_dict("records")
        tables.append({"id": metric, **declared, "rows": rows, "notes": notes})
    return tables


def _left_out(run: Run) -> list[tuple[str, ...]]:
    """Why results have no value: model, explainer, metric, status, reason, count."""
    causes = Counter(
        (row["model"], row["explainer"], row.get("metric", "all"), row["status"], row["note"])
        for row in run.index["maps"] + run.index["scores"]
        if row["status"] != "ok" and not row["note"].startswith("no map: ")
    )
    return [(*cause, str(count)) for cause, count in causes.most_common()]
