"""Writing a run's files: CSVs, findings, figures, the report and, last, the manifest."""

import csv
import json
import re
from typing import Any

import pandas as pd

from xaibench.report.writer import render
from xaibench.results.run import Run
from xaibench.storage.folder import read_manifest, write_atomically, write_json, write_manifest

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_UNSAFE_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|^\.|[. ]$')
# File systems allow 255 bytes, not letters, and Windows limits the whole path.
_NAME_BYTES = 120


def write_outputs(run: Run) -> None:
    files: dict[str, bytes] = {
        f"{name}.csv": _csv(getattr(run, name)) for name in ("scores", "predictions", "images")
    }
    sections = [{**section, "blocks": run.blocks(section)} for section in run.index["sections"]]
    taken: set[str] = set()
    for block in (block for section in sections for block in section["blocks"]):
        if block["type"] == "text":
            continue
        contents = block["files"] if block["type"] == "figure" else {".csv": _csv(block["frame"])}
        stem = _free_stem(f"{block['type']}s/{block['name']}", taken)
        block["paths"] = [stem + suffix for suffix in contents]
        files |= dict(zip(block["paths"], contents.values(), strict=True))
    files["report.html"] = render(run, sections).encode(errors="backslashreplace")

    # Only files that an earlier run listed are removed, never ones that the user put here.
    for stale in set(read_manifest(run.folder).get("files", [])) - set(files):
        if (run.folder / stale).resolve().is_relative_to(run.folder.resolve()):
            (run.folder / stale).unlink(missing_ok=True)
    manifest = {**run.manifest, "failures": run.failures, "files": sorted(files)}
    write_manifest(run.folder, {"complete": False, **manifest})
    for name, content in files.items():
        write_atomically(run.folder / name, content)
    strict = json.loads(json.dumps(run.findings), parse_constant=lambda _: None)  # JSON has no NaN
    write_json(run.folder / "findings.json", strict)
    write_manifest(run.folder, {"complete": True, **manifest})


def _free_stem(name: str, taken: set[str]) -> str:
    """A path that is safe on any system and unlike all others, also where case is ignored."""
    safe = "/".join(_safe_name(part) for part in name.split("/") if part)
    stem, count = safe, 1
    while stem.casefold() in taken:
        stem = f"{safe}-{(count := count + 1)}"
    taken.add(stem.casefold())
    return stem


def _safe_name(name: str) -> str:
    short = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE_IN_NAMES.sub("_", short)


def _csv(table: pd.DataFrame) -> bytes:
    inert = table.astype(object).map(_inert).rename(columns=_inert)
    text = inert.to_csv(index=False, lineterminator="\n")
    if "\r" in text:
        # Readers end a row there, but the writer quotes only its own line ending.
        text = inert.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text.encode(errors="backslashreplace")


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
