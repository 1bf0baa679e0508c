"""Storing the explained photos, and thumbnails of those that the report shows."""

import itertools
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
from xaibench.report.gallery import TILE_SIDE, tile_size

MAX_TILES = 700
"""Photos and maps together."""
_MOST_WITHOUT_MAPS = 60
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
    count = max(1, MAX_TILES // (len(index["models"]) * (len(index["explainers"]) + 1)))
    rows = [row for row in index["predictions"] if row["model"] == model.name]
    if index["explainers"]:
        explained = {row["image"] for row in index["maps"] if row["model"] == model.name}
        rows = [row for row in rows if row["image"] in explained]
    else:
        count = min(count, _MOST_WITHOUT_MAPS)

    def draw(row: PredictionRow) -> dict[str, Any]:
        photo = photos.all.read(row["image"], model.model.preprocessing)
        size = tile_size(*photo.image.shape[1:])
        picture = pictures.to_picture(resize(photo.image, size))
        if row["predicted"] is not None:
            outputs = model.outputs(row["image"])
            picture = model.model.task.draw(picture, outputs, model.model.classes)
        files = {"photo": pictures.encoded(picture.convert("RGB"), "JPEG")}
        if photo.mask is not None and photo.mask.any():
            size = tile_size(*size, most=TILE_SIDE)  # a thin line, however small the photo
            line = Image.new("RGB", size[::-1], pictures.OUTLINE_COLOUR)
            line.putalpha(Image.fromarray(pictures.outline(resize_mask(photo.mask, size)).numpy()))
            files["outline"] = pictures.encoded(line, "PNG")
        return files

    step = Step("thumbnails", draw, lambda: TILE_SIDE, model.name, photos=1)
    draws_predictions = type(model.model.task).draw is not Task.draw
    shown = model.key if draws_predictions else model.model.preprocessing
    jobs = [
        Job(step, row, (shown, photos.facts[name].pixels), model.readable([name]), name)
        for name, row in _spread(rows, photos.all.items, count).items()
    ]
    scheduler.run("Writing the report", jobs)
    # A photo that has gone bad since it was first read isn't shown.
    notes = [job.outcome.note for job in jobs if job.outcome and not job.is_ok]
    if notes and draws_predictions:
        index["failures"].append(f"The predictions of {model.name} weren't drawn: {notes[0]}")
    return {job.photo: str(job.outcome.key) for job in jobs if job.outcome and job.is_ok}


def _spread(
    rows: list[PredictionRow], items: dict[str, Item], count: int
) -> dict[str, PredictionRow]:
    """Take turns between the classes, and within each between right and wrong predictions."""
    by_name = {row["image"]: row for row in rows}
    piles = defaultdict(list)
    for name in shuffled(by_name, "gallery"):
        row = by_name[name]
        stratum = items[name].drawn_as
        piles[row["predicted"] if stratum is None else stratum, row["correct"]].append(name)
    turns = filter(None, itertools.chain(*itertools.zip_longest(*piles.values())))
    return {name: by_name[name] for name in itertools.islice(turns, count)}
