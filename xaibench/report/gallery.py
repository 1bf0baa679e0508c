"""The photo browser's content: a stated selection of photos, each with its maps."""

import base64
import itertools
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from PIL import Image

from xaibench import pictures
from xaibench.errors import PLUGIN_ERRORS, InputError
from xaibench.evidence import Setting
from xaibench.examination import Row
from xaibench.images import Photo, resize, resize_mask
from xaibench.keys import digest
from xaibench.results import Run
from xaibench.split import shuffled
from xaibench.usercode import code_digest

MAX_TILES = 700
"""Photos and maps together."""
MAX_BYTES = 11_000_000
_MARKUP_BYTES = 100  # per score
_TILE_SIDE = 192


def store_thumbnails(run: Run, setting: Setting) -> dict[str, dict[str, str]]:
    """Keys by model and image. They let the report be written again without the photos."""
    index = run.index
    keys: dict[str, dict[str, str]] = {}
    explained = {(row["model"], row["image"]) for row in index["maps"]}
    count = max(1, MAX_TILES // max(1, len(setting.benches) * (len(index["explainers"]) + 1)))
    for model, bench in setting.benches.items():
        rows = [row for row in index["predictions"] if row["model"] == model]
        rows = [
            row for row in rows if (model, row["image"]) in explained or not index["explainers"]
        ]
        keys[model] = {}
        for name in _spread(rows, count if index["explainers"] else min(count, 60)):
            facts, preprocessing = setting.photos.facts[name], bench.model.preprocessing
            base = digest(code_digest(_thumbnail), facts.pixels, facts.masks, preprocessing)
            work = partial(_thumbnail, partial(setting.photos.read, name, preprocessing))
            with suppress(*PLUGIN_ERRORS):  # a photo that has gone bad since the survey isn't shown
                keys[model][name] = setting.store.get(base, work, setting.plan.resolver.current).key
    return keys


def _spread(rows: list[Row], count: int) -> list[str]:
    """Take turns between the classes, and within each between right and wrong predictions."""
    by_name = {row["image"]: row for row in rows}
    piles = defaultdict(list)
    for name in shuffled(by_name, "gallery"):
        row = by_name[name]
        piles[row["label"] or row["predicted"], row["label"] == row["predicted"]].append(name)
    turns = itertools.chain(*itertools.zip_longest(*piles.values()))
    return list(itertools.islice(filter(None, turns), count))


def _tile_size(height: int, width: int, most: float = 1) -> tuple[int, int]:
    scale = min(most, _TILE_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _thumbnail(read: "partial[Photo]") -> dict[str, bytes]:
    photo = read()
    size = _tile_size(*photo.image.shape[1:])
    files = {"photo": pictures.encoded(pictures.to_picture(resize(photo.image, size)), "JPEG")}
    if photo.mask is not None and photo.mask.any():
        size = _tile_size(*size, most=_TILE_SIDE)  # a thin line, however small the photo
        line = Image.new("RGB", size[::-1], pictures.OUTLINE_COLOUR)
        line.putalpha(Image.fromarray(pictures.outline(resize_mask(photo.mask, size)).numpy()))
        files["outline"] = pictures.encoded(line, "PNG")
    return files


def data_address(content: bytes) -> str:
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def cards(run: Run) -> list[dict[str, Any]]:
    """Per model and photo: the prediction, the pictures and the scores."""
    rows: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for table in ("maps", "scores"):
        for row in run.index[table]:
            rows[table, row["model"], row["image"]].append(row)
    predictions = {(row["model"], row["image"]): row for row in run.index["predictions"]}
    thumbnails = run.index["thumbnails"]
    queues = [[(model, image) for image in images] for model, images in thumbnails.items()]
    made, room = [], MAX_BYTES
    # In the order of selection, so that the first few, and a page that fills up, are balanced.
    for model, image in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        scores = [row for row in rows["scores", model, image] if row["status"] == "ok"]
        tiles = [_tile(run, row, scores) for row in rows["maps", model, image]]
        files = run.load(thumbnails[model][image])
        card = {name: data_address(content) for name, content in files.items()} | {"tiles": tiles}
        if (room := room - len(str(card)) - _MARKUP_BYTES * len(scores)) < 0:
            break
        made.append(predictions[model, image] | card)
    return made


def _tile(run: Run, row: Row, scores: list[Row]) -> dict[str, Any]:
    own = {s["metric"]: s["value"] for s in scores if s["explainer"] == row["explainer"]}
    tile = {"explainer": row["explainer"], "scores": own}
    if row["status"] != "ok":
        return tile | {"note": f"{row['status']}: {row['note']}"}
    try:
        attribution = run.attribution(row["model"], row["explainer"], row["image"])
    except InputError:
        return tile | {"note": "the stored map is damaged; run the spec again to restore it"}
    size = _tile_size(*attribution.heat.shape)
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
