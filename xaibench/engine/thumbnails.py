"""Storing the explained photos, and thumbnails of those that the report shows."""

import math
from collections import defaultdict
from typing import Any

from PIL import Image

from xaibench.contracts.data import Item
from xaibench.contracts.records import Index, PredictionRow
from xaibench.contracts.task import Task
from xaibench.data.split import shuffled
from xaibench.engine.jobs import Job, Step
from xaibench.engine.models import ModelJobs
from xaibench.engine.photos import PhotoJobs
from xaibench.engine.scheduler import Scheduler
from xaibench.image import pictures, resize, resize_mask
from xaibench.report.gallery import PHOTO_SIDES, photo_filters, tile_size

MAX_TILES = 700
"""Explained photos and their maps together."""
MAX_WRONG = 500
"""Wrong photos, of all models together."""
_MOST_OTHERS = 120
"""Photos that are neither wrong nor explained, and again as many for the analyses' links."""
_PER_LINK = 4
# At this quality a JPEG takes about half a byte per pixel, and shows no blocks under a map.
_PHOTO_QUALITY = 92


def store_photos(
    index: Index, model: ModelJobs, photos: PhotoJobs, scheduler: Scheduler
) -> dict[str, str]:
    """Keys by image, for every photo with a map: what `Attribution.photo` shows."""
    preprocessing = model.model.preprocessing

    def encode(name: str) -> dict[str, bytes]:
        picture = pictures.to_picture(photos.read(name, preprocessing).image)
        return {"photo": pictures.encoded(picture, "JPEG", _PHOTO_QUALITY)}

    step = Step("storing photos", encode, photos=1, size=math.prod(preprocessing.size) // 2)
    names = dict.fromkeys(row["image"] for row in index["maps"] if row["model"] == model.name)
    jobs = [Job(step, n, (preprocessing, photos.facts[n].pixels), photo=n) for n in names]
    scheduler.run("Storing photos", jobs)
    return {job.photo: str(job.outcome.key) for job in jobs if job.outcome and job.is_ok}


def store_thumbnails(
    index: Index, model: ModelJobs, photos: PhotoJobs, scheduler: Scheduler
) -> dict[str, str]:
    """Keys by image. They let the report be written again without the photos."""
    side = PHOTO_SIDES[0]

    def draw(row: PredictionRow) -> dict[str, Any]:
        photo = photos.all.read(row["image"], model.model.preprocessing)
        size = tile_size(photo.image.shape[1:], side)
        picture = pictures.to_picture(resize(photo.image, size))
        if row["predicted"] is not None:
            outputs = model.outputs(row["image"])
            picture = model.model.task.draw(picture, outputs, model.model.classes)
        files = {"photo": pictures.encoded(picture.convert("RGB"), "JPEG")}
        if photo.mask is not None and photo.mask.any():
            size = tile_size(size, side, most=side)  # a thin line, however small the photo
            line = Image.new("RGB", size[::-1], pictures.OUTLINE_COLOUR)
            line.putalpha(Image.fromarray(pictures.outline(resize_mask(photo.mask, size)).numpy()))
            files["outline"] = pictures.encoded(line, "PNG")
        return files

    step = Step("thumbnails", draw, lambda: side, model.name, photos=1)
    draws_predictions = type(model.model.task).draw is not Task.draw
    shown = model.key if draws_predictions else model.model.preprocessing
    jobs = [
        Job(step, row, (shown, photos.facts[name].pixels), model.readable([name]), name)
        for name, row in _chosen(index, model.name, photos.all.items, scheduler).items()
    ]
    scheduler.run("Writing the report", jobs)
    # A photo that has gone bad since it was first read isn't shown.
    notes = [job.outcome.note for job in jobs if job.outcome and not job.is_ok]
    if notes and draws_predictions:
        index["failures"].append(f"The predictions of {model.name} weren't drawn: {notes[0]}")
    return {job.photo: str(job.outcome.key) for job in jobs if job.outcome and job.is_ok}


def _chosen(
    index: Index, model: str, items: dict[str, Item], scheduler: Scheduler
) -> dict[str, PredictionRow]:
    """The wrong photos, the explained ones, a few behind each link, and some of the rest."""
    everything = _spread(index["predictions"], items)
    wrong = [row for row in everything if row["correct"] is False][:MAX_WRONG]
    rows = {row["image"]: row for row in everything if row["model"] == model}
    models = len(index["models"])
    with_maps = {row["image"] for row in index["maps"] if row["model"] == model}
    most = max(1, MAX_TILES // (models * (len(index["explainers"]) + 1)))
    chosen = {*[name for name in rows if name in with_maps][:most]}
    chosen |= {row["image"] for row in wrong if row["model"] == model}
    others = [name for name, row in rows.items() if row["correct"] is not False]
    chosen.update([name for name in others if name not in with_maps][: _MOST_OTHERS // models])
    room = len(chosen) + _MOST_OTHERS // models
    for section in index["sections"]:
        is_done = section["status"] == "ok"
        blocks = scheduler.store.load(str(section["key"]))["blocks"] if is_done else []
        for link in photo_filters(blocks):
            members = [name for name in link["images"] or () if name in rows]
            if link["model"] in (None, model) and len(chosen) < room:
                chosen.update(sorted(members, key=lambda name: name not in chosen)[:_PER_LINK])
    return {name: row for name, row in rows.items() if name in chosen}


def _spread(rows: list[PredictionRow], items: dict[str, Item]) -> list[PredictionRow]:
    """Take turns between the models, the classes, and right and wrong predictions."""
    places = {name: n for n, name in enumerate(shuffled({r["image"] for r in rows}, "gallery"))}
    piles = defaultdict(list)
    for row in sorted(rows, key=lambda row: places[row["image"]]):
        stratum = items[row["image"]].drawn_as
        label = row["predicted"] if stratum is None else stratum
        piles[row["model"], label, row["correct"]].append(row)
    turns = [(turn, row) for pile in piles.values() for turn, row in enumerate(pile)]
    return [row for _, row in sorted(turns, key=lambda pair: pair[0])]
