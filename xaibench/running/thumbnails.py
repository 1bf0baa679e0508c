"""Choosing the photos that the report shows, and storing them small."""

import itertools
from collections import defaultdict
from contextlib import suppress
from functools import partial

from PIL import Image

from xaibench.errors import PLUGIN_ERRORS
from xaibench.imaging import pictures
from xaibench.imaging.images import Photo, resize, resize_mask
from xaibench.keys import digest
from xaibench.planning.split import shuffled
from xaibench.report.gallery import TILE_SIDE, tile_size
from xaibench.results.run import Row, Run
from xaibench.running.evidence import Setting
from xaibench.usercode import code_digest

MAX_TILES = 700
"""Photos and maps together."""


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


def _thumbnail(read: "partial[Photo]") -> dict[str, bytes]:
    photo = read()
    size = tile_size(*photo.image.shape[1:])
    files = {"photo": pictures.encoded(pictures.to_picture(resize(photo.image, size)), "JPEG")}
    if photo.mask is not None and photo.mask.any():
        size = tile_size(*size, most=TILE_SIDE)  # a thin line, however small the photo
        line = Image.new("RGB", size[::-1], pictures.OUTLINE_COLOUR)
        line.putalpha(Image.fromarray(pictures.outline(resize_mask(photo.mask, size)).numpy()))
        files["outline"] = pictures.encoded(line, "PNG")
    return files
