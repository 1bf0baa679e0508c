"""Rendering a run as one self-contained page."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import yaml
from markupsafe import Markup

from xaibench.contracts.results import Run
from xaibench.errors import counted, yaml_line
from xaibench.report import embedding, gallery, summary, tables, wording

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CODE = re.compile(r"(?<!\w)`([^`]+)`(?!\w)")


class _CompiledTemplates(jinja2.BytecodeCache):
    """In memory. Compiling them takes a third of a small run."""

    _code: dict[str, bytes] = {}

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        bucket.bytecode_from_string(self._code.get(bucket.key, b""))

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        self._code[bucket.key] = bucket.bytecode_to_string()


def _template(name: str, run: Run) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        bytecode_cache=_CompiledTemplates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = run.class_names

    def named(text: object) -> str:
        return wording.with_class_names(str(text), names)

    def prose(text: str) -> Markup:
        """With names for the classes, and what stands in backticks as code."""
        parts = enumerate(_CODE.split(text))
        code = Markup("<code>{}</code>").format
        return Markup().join(code(part) if place % 2 else named(part) for place, part in parts)

    environment.filters |= {
        "number": wording.number,
        "duration": wording.duration,
        "counted": counted,
        "passed_over": wording.passed_over,
        "percent": "{:.1%}".format,
        "named": named,
        "prose": prose,
        "embedded": embedding.data_address,
    }
    return environment.get_template(name)


def junit(run: Run) -> bytes:
    """The requirements as JUnit XML, which CI servers show as tests."""
    xml = _template("junit.xml", run).render(run=run, errors=summary.failed_steps(run))
    return _NOT_IN_XML.sub("?", xml).encode()


def render(run: Run, sections: list[dict[str, Any]], files: dict[str, bytes]) -> str:
    """`sections` are the analyses with their blocks, each with the paths of its `files`."""
    blocks = [block for section in sections for block in section["blocks"]]
    embedding.fit_figures(blocks)
    sections = [_arranged(run, section, place) for place, section in enumerate(sections, 1)]
    photos, maps, template = gallery.Gallery(run), run.maps, _template("report.html", run)
    spec = yaml.safe_dump(
        run.manifest["spec"], sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    content = {
        "run": run,
        "index": run.index,
        "manifest": run.manifest,
        "verdict": summary.verdict(run),
        "failures": summary.failed_steps(run),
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
        "downloads": embedding.downloads(files, blocks),
        "spec": spec,
        "tables": tables,
    }
    # The photos get the room that all else leaves.
    rest = len(template.render(content, cards=[]).encode(errors="backslashreplace"))
    return template.render(content, cards=photos.cards(embedding.MAX_PAGE_BYTES - rest))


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
        claim = finding["summary"].removesuffix(step.get("text", "")).strip()
        images = [name for name in finding.get("images", ()) if name in evaluated]
        extras = {
            "anchor": f"{anchor}-{position + 1}",
            "claim": finding.get("title") or claim,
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
            "notes": noted.loc[noted["metric"] == metric, "note"].value_counts().head(3),
        }
        for metric in run.index["metrics"]
        if len(part := means[means["metric"] == metric])
    ]


def _left_out(run: Run) -> list[tuple[Any, ...]]:
    """Why results have no value: model, explainer, metric, status, reason, count."""
    causes = Counter(
        (row["model"], row["explainer"], row.get("metric", "all"), row["status"], row["note"])
        for row in run.index["maps"] + run.index["scores"]
        if row["status"] != "ok" and not row["note"].startswith("no map: ")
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
