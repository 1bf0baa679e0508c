"""A run's results as files: CSV, JSON, and what its analyses made."""

import csv
import json
import re
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from xaibench.contracts.results import Comparison, Run
from xaibench.names import free_stem

_NEGATIVE_NUMBER = re.compile(r"-\d+\.\d+(e[-+]\d+)?", re.ASCII)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def sections_with_blocks(run: Run) -> list[dict[str, Any]]:
    return [{**section, "blocks": run.blocks(section)} for section in run.index["sections"]]


def result_files(run: Run) -> dict[str, bytes]:
    """The run's own tables and findings, by their paths in the run folder."""
    scores = run.scores
    if not scores.duplicated(["model", "explainer", "metric", "image"]).any():
        scores = scores.drop(columns="target")  # needed only where a photo has several
    predictions = run.predictions.drop(columns="correct")
    if names := run.class_names:
        for column in ("label", "predicted"):
            predictions[f"{column}_name"] = predictions[column].map(names)
    files = {
        "scores.csv": csv_file(scores),
        "predictions.csv": csv_file(predictions),
        "images.csv": csv_file(run.images),
        "findings.json": strict_json(run.findings),
    }
    if len(run.quality):
        files["quality.csv"] = csv_file(run.quality.rename(columns={"label": "class"}))
    if requirements := run.index["requirements"]:
        files["requirements.json"] = strict_json(requirements)
    return files


def analysis_files(sections: list[dict[str, Any]]) -> dict[str, bytes]:
    """The analyses' tables, figures and files, by their paths. Each block gets its `paths`."""
    files: dict[str, bytes] = {}
    taken: set[str] = set()
    for block in (block for section in sections for block in section["blocks"]):
        if block["type"] == "file":
            name = PurePosixPath(block["name"])
            stem, contents = str(name.with_suffix("")), {name.suffix: block["content"]}
        elif block["type"] == "figure":
            stem, contents = f"figures/{block['name']}", block["files"]
        elif block["type"] == "table":
            stem, contents = f"tables/{block['name']}", {".csv": csv_file(block["frame"])}
        else:
            continue
        stem = free_stem(stem, taken)
        block["paths"] = [stem + suffix for suffix in contents]
        files |= dict(zip(block["paths"], contents.values(), strict=True))
    return files


def comparison_json(comparison: Comparison) -> bytes:
    tables = {"changed": comparison.changed, "scores": comparison.scores, **comparison.tables}
    records = {name: table.to_dict("records") for name, table in tables.items()}
    return strict_json({"worse": comparison.worse, "statements": comparison.statements, **records})


def strict_json(value: object) -> bytes:
    """With null for NaN, which JSON lacks."""
    strict = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(strict, indent=1).encode() + b"\n"


def csv_file(table: pd.DataFrame) -> bytes:
    inert = table.astype(object).map(_inert).rename(columns=_inert)
    text = inert.to_csv(index=False, lineterminator="\n")
    if "\r" in text:
        # Readers end a row there, but the writer quotes only its own line ending.
        text = inert.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text.encode(errors="backslashreplace")


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(cell) else cell
