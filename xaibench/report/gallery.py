"""The photo browser's content: a stated selection of photos, each with its maps."""

import base64
import itertools
from collections import defaultdict
from typing import Any

import torch

from xaibench.contracts.records import ResultRow
from xaibench.contracts.results import Run
from xaibench.errors import InputError
from xaibench.image import pictures
from xaibench.image.reading import resize

MAX_BYTES = 11_000_000
_MARKUP_BYTES = 100  # per score
TILE_SIDE = 192


def tile_size(height: int, width: int, most: float = 1) -> tuple[int, int]:
    scale = min(most, TILE_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def data_address(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def cards(run: Run) -> list[dict[str, Any]]:
    """Per model and photo: the prediction, the pictures and the scores."""
    rows: dict[tuple[str, str, str], list[ResultRow]] = defaultdict(list)
    for table, results in (("maps", run.index["maps"]), ("scores", run.index["scores"])):
        for row in results:
            rows[table, row["model"], row["image"]].append(row)
    predictions = {(row["model"], row["image"]): row for row in run.index["predictions"]}
    thumbnails = run.index["thumbnails"]
    queues = [[(model, image) for image in images] for model, images in thumbnails.items()]
    made, room = [], MAX_BYTES
    # In the order of selection, so that the first few, and a page that fills up, are balanced.
    for model, image in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        scores = [row for row in rows["scores", model, image] if row["status"] == "ok"]
        maps = rows["maps", model, image]
        has_several = len({row["target"] for row in maps}) > 1
        has_several |= ";" in (predictions[model, image]["predicted"] or "")
        tiles = [_tile(run, row, scores, has_several) for row in maps]
        files = run.load(thumbnails[model][image])
        card = {name: data_address(content) for name, content in files.items()} | {"tiles": tiles}
        if (room := room - len(str(card)) - _MARKUP_BYTES * len(scores)) < 0:
            break
        made.append({**predictions[model, image], **card})
    return made


def _tile(run: Run, row: ResultRow, scores: list[ResultRow], names_target: bool) -> dict[str, Any]:
    place = (row["explainer"], row["target"])
    own = {s["metric"]: s["value"] for s in scores if (s["explainer"], s["target"]) == place}
    tile: dict[str, Any] = {"explainer": row["explainer"], "scores": own, "note": row["note"]}
    if names_target:
        target = run.index["models"][row["model"]]["classes"][row["target"]]
        tile["note"] = "; ".join(filter(None, [f"for {target}", row["note"]]))
    if row["status"] != "ok":
        return tile | {"note": f"{row['status']}: {row['note']}"}
    try:
        attribution = run.attribution(row["model"], row["explainer"], row["image"], row["target"])
    except InputError:
        return tile | {"note": "the stored map is damaged; run the spec again to restore it"}
    size = tile_size(*attribution.heat.shape)
    tile["heat"] = _drawn(pictures.stretched(resize(attribution.heat, size)), pictures.HEAT_COLOURS)
    signed = resize(attribution.values.sum(0), size)
    if signed.min() < 0:
        tile["signed"] = _drawn(pictures.stretched(signed) / 2 + 0.5, pictures.SIGNED_COLOURS)
    return tile


def _drawn(values: torch.Tensor, colours: str) -> str:
    picture = pictures.to_picture(pictures.coloured(values, colours))
    return data_address(pictures.encoded(picture, "JPEG", quality=70))


def legend(colours: str) -> str:
    return _drawn(torch.linspace(0, 1, 128).expand(8, -1), colours)
