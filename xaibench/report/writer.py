"""Rendering a run as one self-contained page."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import yaml

from xaibench.contracts.results import Run
from xaibench.image import pictures
from xaibench.report import gallery, tables
from xaibench.report.wording import duration, number, passed_over, with_class_names

MAX_FIGURE_BYTES = 7_500_000
"""For all figures together. Those past it are linked instead."""
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _template(name: str, run: Run) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "duration": duration, "percent": "{:.1%}".format}
    environment.filters["passed_over"] = passed_over
    names = run.class_names
    environment.filters["named"] = lambda text: with_class_names(str(text), names)
    return environment.get_template(name)


def junit(run: Run) -> bytes:
    """The requirements as JUnit XML, which CI servers show as tests."""
    return _NOT_IN_XML.sub("?", _template("junit.xml", run).render(run=run)).encode()


def render(run: Run, sections: list[dict[str, Any]]) -> str:
    """`sections` are the analyses with their blocks, each with the paths of its files."""
    _embed_figures(sections)
    maps, spec = run.maps, run.manifest["spec"]
    return _template("report.html", run).render(
        run=run,
        index=run.index,
        manifest=run.manifest,
        sections=[section | {"unsaid": _unsaid(section)} for section in sections],
        accuracy=run.accuracy(),
        class_shares=run.predictions["label"].value_counts(normalize=True),
        guessable=all(one.get("has_probabilities", True) for one in run.index["models"].values()),
        by_class=tables.by_class(run.quality),
        counts=Counter(row["split"] for row in run.index["images"]),
        explained=maps["image"].nunique(),
        seconds=maps.groupby(["model", "explainer"], sort=False)["seconds"].median().dropna(),
        metrics=_metrics(run),
        left_out=_left_out(run),
        cards=gallery.cards(run),
        heat_legend=gallery.legend(pictures.HEAT_COLOURS),
        signed_legend=gallery.legend(pictures.SIGNED_COLOURS),
        spec=yaml.safe_dump(
            spec, sort_keys=False, default_flow_style=None, allow_unicode=True, width=130
        ),
        columns=tables.columns,
        max_rows=tables.MAX_ROWS,
    )


def _embed_figures(sections: list[dict[str, Any]]) -> None:
    room = MAX_FIGURE_BYTES
    for block in (block for section in sections for block in section["blocks"]):
        if block["type"] == "figure" and block["in_report"]:
            content = next(iter(block["files"].values()))
            fits = len(content) <= room
            room -= len(content) if fits else 0
            block["source"] = gallery.data_address(content) if fits else None


def _unsaid(section: dict[str, Any]) -> list[dict[str, Any]]:
    """The findings that no paragraph or caption of the section already gives."""
    shown = [block for block in section["blocks"] if block.get("in_report", True)]
    said = "\n".join(block.get("text") or block.get("caption", "") for block in shown)
    return [finding for finding in section["findings"] if finding["summary"] not in said]


def _metrics(run: Run) -> list[dict[str, Any]]:
    summary, scores = run.summary(), run.scores
    noted = scores[(scores["status"] == "ok") & (scores["note"] != "")]
    is_control = summary["explainer"].map(lambda name: run.index["explainers"][name]["control"])
    summary.loc[is_control.astype(bool), "explainer"] += " (control)"
    shown = ["model", "explainer", "mean", "low", "high", "n", "left_out"]
    return [
        run.index["metrics"][metric]
        | {
            "id": metric,
            "columns": tables.means(part[shown]),
            "controls": is_control[part.index].tolist(),
            "notes": noted.loc[noted["metric"] == metric, "note"].value_counts().head(3),
        }
        for metric in run.index["metrics"]
        if len(part := summary[summary["metric"] == metric])
    ]


def _left_out(run: Run) -> list[tuple[Any, ...]]:
    """Why results have no value: model, explainer, metric, status, reason, count."""
    causes = Counter(
        (row["model"], row["explainer"], row.get("metric", "all"), row["status"], row["note"])
        for row in run.index["maps"] + run.index["scores"]
        if row["status"] != "ok" and not row["note"].startswith("no map: ")
    )
    return [(*cause, count) for cause, count in causes.most_common()]
