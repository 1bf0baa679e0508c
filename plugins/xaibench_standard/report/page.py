"""Rendering a run as one self-contained page."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import yaml
from markupsafe import Markup

from xaibench.contracts import Run
from xaibench.errors import counted, yaml_line
from xaibench.wording import duration, passed_over
from xaibench_standard.report import embedding, gallery, summary, tables, wording

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NOTES_PER_METRIC = 3
_CODE = re.compile(r"(?<!\w)`([^`]+)`(?!\w)")


@jinja2.pass_context
def _named(context: jinja2.runtime.Context, text: object) -> str:
    """With a readable name beside each class that goes by a code."""
    return wording.with_class_names(str(text), context["class_names"])


@jinja2.pass_context
def _prose(context: jinja2.runtime.Context, text: str) -> Markup:
    """As `_named`, and with what stands in backticks as code."""
    parts, as_code = enumerate(_CODE.split(text)), Markup("<code>{}</code>").format
    return Markup().join(as_code(part) if n % 2 else _named(context, part) for n, part in parts)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "number": wording.number,
    "duration": duration,
    "counted": counted,
    "passed_over": passed_over,
    "percent": "{:.1%}".format,
    "named": _named,
    "prose": _prose,
    "embedded": embedding.data_address,
}


def junit(run: Run) -> bytes:
    """The requirements as JUnit XML, which CI servers show as tests."""
    xml = _TEMPLATES.get_template("junit.xml").render(run=run, errors=run.failed_steps)
    return _NOT_IN_XML.sub("?", xml).encode()


def render(run: Run, sections: list[dict[str, Any]], files: Mapping[str, bytes]) -> bytes:
    """The page, from what `ReportWriter.write` is given."""
    blocks = [block for section in sections for block in section["blocks"]]
    embedding.fit_figures(blocks)
    sections = [_arranged(run, section, place) for place, section in enumerate(sections, 1)]
    photos, maps, template = gallery.Gallery(run), run.maps, _TEMPLATES.get_template("report.html")
    spec = yaml.safe_dump(
        run.manifest["spec"], sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    content = {
        "run": run,
        "index": run.index,
        "class_names": run.class_names,
        "manifest": run.manifest,
        "verdict": summary.verdict(run),
        "failures": run.failed_steps,
        "key_figures": summary.key_figures(run, blocks),
        "answers": summary.answers(sections),
        "sections": sections,
        "terms": _terms(run, blocks),
        "accuracy": run.accuracy(),
        "counts": Counter(row["split"] for row in run.index["images"]),
        "explained": maps["image"].nunique(),
        "seconds": maps.groupby(["model", "explainer"], sort=False)["seconds"].median().dropna(),
        "metrics": _metrics(run),
        "left_out": _left_out(run),
        "unexplained": _unexplained_classes(run),
        "photos": photos,
        "legends": gallery.legends(),
        "has_files": bool(files),
        "downloads": embedding.downloads(files, blocks),
        "spec": spec,
        "tables": tables,
        "section_that_takes": summary.section_that_takes,
    }

    def with_cards(cards: list[dict[str, Any]]) -> bytes:
        return template.render(content, cards=cards).encode(errors="backslashreplace")

    # The photos get the room that all else leaves.
    return with_cards(photos.cards(embedding.MAX_PAGE_BYTES - len(with_cards([]))))


def _arranged(run: Run, section: dict[str, Any], place: int) -> dict[str, Any]:
    """With each finding's own blocks beside it, and the spec's lines for a review."""
    anchor, by_finding = f"analysis-{place}", defaultdict(list)
    for block in section["blocks"]:
        by_finding[block.get("finding")].append(block)
    shown = [block for block in by_finding[None] if block.get("in_report", True)]
    said = "\n".join(block.get("text") or block.get("caption", "") for block in shown)
    steps = [block.get("next_step") for block in shown]
    evaluated = {row["image"] for row in run.index["predictions"]}
    findings = []
    for position, finding in enumerate(section["findings"]):
        own, step = by_finding[position], finding.get("next_step") or {}
        images = [name for name in finding.get("images", ()) if name in evaluated]
        extras = {
            "anchor": f"{anchor}-{position + 1}",
            "claim": wording.claim(finding),
            "is_said": finding["summary"] in said and not own and (not step or step in steps),
            "blocks": [block for block in own if block["type"] != "preview"],
            "preview": [cell for block in own for cell in block.get("pictures", ())],
            "photos": images and {"model": finding.get("model"), "images": images},
            "line": yaml_line(finding["entry"]) if finding.get("choices") else "",
        }
        findings.append(finding | extras)
    lists = {key: text for one in findings for key, text in one.get("choices", {}).items()}
    settings = section.get("settings", {})
    review = {
        "settings": [f"{k}: {yaml_line(v)}" for k, v in settings.items() if k not in lists],
        "lists": {key: list(map(yaml_line, settings.get(key, []))) for key in lists},
    }
    arranged = {"anchor": anchor, "blocks": by_finding[None], "findings": findings}
    return section | arranged | {"review": review if lists else None}


def _terms(run: Run, blocks: list[dict[str, Any]]) -> dict[str, str]:
    """Those of the tasks and the analyses, and the metrics that an answer names."""
    said = " ".join(block["text"] for block in blocks if block.get("headline"))
    terms = {name: one["summary"] for name, one in run.index["metrics"].items() if name in said}
    for meanings in (model.get("terms", {}) for model in run.index["models"].values()):
        terms |= meanings
    return terms | {k: v for block in blocks for k, v in block.get("meanings", {}).items()}


def _metrics(run: Run) -> list[dict[str, Any]]:
    means, scores = run.summary(), run.scores
    noted = scores[(scores["status"] == "ok") & (scores["note"] != "")]
    is_control = means["explainer"].map(lambda name: run.index["explainers"][name]["control"])
    means.loc[is_control.astype(bool), "explainer"] += " (control)"
    shown = ["model", "explainer", "mean", "low", "high", "n", "left_out"]
    return [
        run.index["metrics"][metric]
        | {
            "id": metric,
            "columns": tables.means(part[shown]),
            "controls": is_control[part.index].tolist(),
            "notes": noted.loc[noted["metric"] == metric, "note"]
            .value_counts()
            .head(_NOTES_PER_METRIC),
        }
        for metric in run.index["metrics"]
        if len(part := means[means["metric"] == metric])
    ]


def _left_out(run: Run) -> list[tuple[Any, ...]]:
    """Why results have no value: model, explainer, metric, status, reason, count."""
    causes = Counter(
        (row["model"], row["explainer"], row.get("metric", "all"), row["status"], row["note"])
        for row in run.rows_without_value()
    )
    return [(*cause, count) for cause, count in causes.most_common()]


def _unexplained_classes(run: Run) -> list[str]:
    """Those of the evaluated photos that have no map, if any were asked for."""
    if not run.index["explainers"]:
        return []
    models = [name for name in run.index["models"] if gallery.has_classes(run, name)]
    rows = run.predictions[run.predictions["model"].isin(models)].dropna(subset="label")
    labels = rows["label"].map(lambda label: label.split(";"))
    explained = labels[rows["image"].isin(run.maps["image"])]
    return sorted(set().union(*labels) - set().union(*explained) - {""})
