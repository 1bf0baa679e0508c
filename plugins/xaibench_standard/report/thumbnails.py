"""Which photos the page shows, and the small pictures of them that are stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from PIL import Image

import xaibench
from xaibench.contracts import Index, PredictionRow
from xaibench.image import OUTLINE_COLOUR, encoded, outline, resize, resize_mask, to_picture
from xaibench.keys import shuffled

STORED_SIDE = 384
MAX_TILES = 700
"""Explained photos and their maps together."""
MAX_WRONG = 500
"""Wrong photos, of all models together."""
_MOST_OTHERS = 120
"""Photos that are neither wrong nor explained, and again as many for the analyses' links."""
_PER_LINK = 4


def tile_size(size: Sequence[int], side: int, enlarge: bool = False) -> tuple[int, int]:
    """`size` scaled so that it fits into a square of this side."""
    scale = side / max(size) if enlarge else min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def draw(
    photo: xaibench.Photo, draw_prediction: Callable[[Image.Image], Image.Image]
) -> dict[str, bytes]:
    """The photo, and its mask's outline as a layer of its own."""
    size = tile_size(photo.image.shape[1:], STORED_SIDE)
    picture = draw_prediction(to_picture(resize(photo.image, size)))
    files = {"photo": encoded(picture.convert("RGB"), "JPEG")}
    if photo.mask is not None and photo.mask.any():
        size = tile_size(size, STORED_SIDE, enlarge=True)  # a thin line, however small the photo
        line = Image.new("RGB", size[::-1], OUTLINE_COLOUR)
        line.putalpha(Image.fromarray(outline(resize_mask(photo.mask, size)).numpy()))
        files["outline"] = encoded(line, "PNG")
    return files


def choose(
    index: Index, blocks: list[dict[str, Any]], items: Mapping[str, xaibench.Item]
) -> dict[str, list[str]]:
    """By model: the wrong photos, the explained ones, some of the rest, and a few for each link."""
    rows, models = _in_turns(index["predictions"], items), list(index["models"])
    wrong = [row for row in rows if row["correct"] is False][:MAX_WRONG]
    by_model = {}
    for model in models:
        own = {row["image"]: row for row in rows if row["model"] == model}
        with_maps = {row["image"] for row in index["maps"] if row["model"] == model}
        most_explained = max(1, MAX_TILES // (len(models) * (len(index["explainers"]) + 1)))
        most_others = _MOST_OTHERS // len(models)
        explained = [name for name in own if name in with_maps]
        others = [n for n, row in own.items() if row["correct"] is not False and n not in with_maps]
        chosen = {row["image"] for row in wrong if row["model"] == model}
        chosen.update(explained[:most_explained], others[:most_others])
        room = len(chosen) + most_others
        for link in _links_to_photos(blocks):
            if link["model"] in (None, model) and len(chosen) < room:
                members = [name for name in link["images"] or () if name in own]
                chosen.update(sorted(members, key=lambda name: name not in chosen)[:_PER_LINK])
        by_model[model] = [name for name in own if name in chosen]
    return by_model


def _links_to_photos(blocks: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Every `PhotoFilter` in the analyses' key figures and tables."""
    for block in blocks:
        yield from filter(None, (one.get("photos") for one in block.get("cells", [block])))


def _in_turns(rows: list[PredictionRow], items: Mapping[str, xaibench.Item]) -> list[PredictionRow]:
    """Take turns between the models, the classes, and right and wrong predictions."""
    places = {name: n for n, name in enumerate(shuffled({r["image"] for r in rows}, "gallery"))}
    piles = defaultdict(list)
    for row in sorted(rows, key=lambda row: places[row["image"]]):
        stratum = items[row["image"]].drawn_as
        label = row["predicted"] if stratum is None else stratum
        piles[row["model"], label, row["correct"]].append(row)
    turns = [(turn, row) for pile in piles.values() for turn, row in enumerate(pile)]
    return [row for _, row in sorted(turns, key=lambda pair: pair[0])]
