"""Putting pictures and files into the page itself, as far as its size allows."""

import base64
import mimetypes
from collections.abc import Mapping
from typing import Any

MAX_PAGE_BYTES = 19_000_000
"""Mail servers commonly refuse more than 20 MB."""
MAX_FIGURE_BYTES = 5_000_000
MAX_DOWNLOAD_BYTES = 4_000_000
# Python's own table, without the machine's, so that a page is the same wherever it is written.
_TYPES = mimetypes.MimeTypes().types_map[True]


def data_address(content: bytes, path: str = "") -> str:
    """Without a path, `content` is a PNG or a JPEG."""
    suffix = path.rpartition(".")[2] or ("png" if content.startswith(b"\x89PNG") else "jpg")
    kind = _TYPES.get(f".{suffix}", "application/octet-stream")
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def embedded_size(content: bytes) -> int:
    """How many bytes it takes in base 64."""
    return len(content) * 4 // 3


def fit_figures(blocks: list[dict[str, Any]]) -> None:
    """Mark those that the page has room for, in their order."""
    room = MAX_FIGURE_BYTES
    for block in blocks:
        if block["type"] == "figure" and block["in_report"]:
            cells = [cell for row in block.get("grid", []) for cell in row["pictures"] if cell]
            contents = [cell["content"] for cell in cells] or list(block["files"].values())[:1]
            size = sum(map(embedded_size, contents))
            block["fits"] = size <= room
            room -= size if block["fits"] else 0


def downloads(files: Mapping[str, bytes], blocks: list[dict[str, Any]]) -> dict[str, str]:
    """Addresses by path: tables first, then charts, then other figures; small ones before large."""
    offered = {
        path for block in blocks if block["type"] != "file" for path in block.get("paths", ())
    }
    offered |= {path for path in files if "/" not in path}
    ranks = {"csv": 0, "json": 0, "png": 1, "svg": 2}
    made, room = {}, MAX_DOWNLOAD_BYTES
    for path in sorted(offered, key=lambda p: (ranks.get(p.split(".")[-1], 3), len(files[p]), p)):
        if (size := embedded_size(files[path])) <= room:
            made[path], room = data_address(files[path], path), room - size
    return made
