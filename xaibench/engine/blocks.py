"""An analysis's outputs as the plain data that is stored: blocks, findings and gaps."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

from PIL.Image import Image

from xaibench.contracts.reporting import (
    Figure,
    File,
    Finding,
    Gap,
    KeyFigure,
    Output,
    Table,
    Terms,
    Text,
)
from xaibench.engine.files import plain_number
from xaibench.image.pictures import encoded
from xaibench.plot.figures import figure_files, grid_of

_PICTURE_SIDE = 256


def as_stored(outputs: Iterable[Output], prefix: str) -> dict[str, list[Any]]:
    """A block that belongs to a finding has that finding's position."""
    stored: dict[str, list[Any]] = {"blocks": [], "findings": [], "gaps": []}
    for output in outputs:
        if isinstance(output, Finding):
            own = [_block(part, prefix) for part in output.evidence]
            if output.preview:
                own.append({"type": "preview", "pictures": _pictures(output.preview)})
            stored["blocks"] += [block | {"finding": len(stored["findings"])} for block in own]
            stored["findings"].append(_finding(output))
        elif isinstance(output, Gap):
            stored["gaps"].append(asdict(output) | {"classes": list(output.classes)})
        else:
            stored["blocks"].append(_block(output, prefix))
    return stored


def _finding(finding: Finding) -> dict[str, Any]:
    """As in findings.json: without the fields that aren't set, and with plain numbers."""
    fields = asdict(replace(finding, evidence=(), preview=()))
    fields |= {key: fields[key] or None for key in ("alarm", "title", "evidence", "preview")}
    fields = {key: value for key, value in fields.items() if value is not None}
    fields = json.loads(json.dumps(fields, default=plain_number))
    return {"class" if key == "label" else key: value for key, value in fields.items()}


def _block(output: object, prefix: str) -> dict[str, Any]:
    match output:
        case Text():
            return {"type": "text", **asdict(output)}
        case KeyFigure():
            return {"type": "key-figure", **asdict(output)}
        case Terms():
            return {"type": "terms", "meanings": dict(output.meanings)}
        case File():
            return _file(output, prefix)
        case Table() | Figure():
            shown = {"caption": output.caption, "in_report": output.in_report}
            content = _table(output) if isinstance(output, Table) else _figure(output)
            return {"name": prefix + output.name, **shown, **content}
    kinds = "Text, Table, Figure, File, Finding, Gap, KeyFigure or Terms"
    raise TypeError(f"an analysis yields {kinds}, not {type(output)}")


def _file(file: File, prefix: str) -> dict[str, Any]:
    path = PurePosixPath(file.name)
    if len(path.parts) < 2 or path.parts[0].casefold() in ("store", "/") or ".." in path.parts:
        raise ValueError(f"a file's name needs a folder of its own, and '{path}' has none")
    name = str(path.with_name(prefix + path.name))
    return {"type": "file", "name": name, "content": bytes(file.content), "in_report": False}


def _table(table: Table) -> dict[str, Any]:
    frame = table.frame.astype(object).where(table.frame.notna(), None)
    return {
        "type": "table",
        "columns": list(map(str, frame)),
        "rows": frame.values.tolist(),
        "shares": list(table.shares),
        "cells": [
            {"row": row, "column": column, **asdict(cell)}
            for (row, column), cell in table.cells.items()
        ],
    }


def _figure(figure: Figure) -> dict[str, Any]:
    block = {"type": "figure", "files": figure_files(figure.picture, figure.photographic)}
    if figure.in_report and (grid := grid_of(figure.picture)):
        rows = [{"title": title, "pictures": _pictures(cells)} for title, cells in grid["rows"]]
        return block | {"grid": rows, "legend": grid["legend"]}
    return block


def _pictures(cells: Sequence[tuple[Image, str] | None]) -> list[dict[str, Any] | None]:
    def stored(picture: Image, caption: str) -> dict[str, Any]:
        small = picture.convert("RGB")
        small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        return {"content": encoded(small, "JPEG"), "caption": caption}

    return [stored(*cell) if cell else None for cell in cells]
