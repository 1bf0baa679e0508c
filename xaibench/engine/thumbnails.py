"""Storing pictures of photos, so that a run can be shown again without its dataset."""

import math

from PIL.Image import Image

from xaibench.contracts.report_writer import ReportWriter
from xaibench.contracts.task import Task
from xaibench.engine.context import RunContext
from xaibench.engine.jobs import Job, Step
from xaibench.engine.models import ModelJobs
from xaibench.errors import PLUGIN_ERRORS, reason
from xaibench.image import encoded, to_picture
from xaibench.sources.digests import code_digest

# At this quality a JPEG takes about half a byte per pixel, and shows no blocks under a map.
_PHOTO_QUALITY = 92


def store_photos(context: RunContext, model: ModelJobs) -> dict[str, str]:
    """Keys by image, for every photo with a map: what `Attribution.photo` shows."""
    photos, preprocessing = context.photos, model.predictor.preprocessing

    def encode(name: str) -> dict[str, bytes]:
        picture = to_picture(photos.read(name, preprocessing).image)
        return {"photo": encoded(picture, "JPEG", _PHOTO_QUALITY)}

    step = Step("storing photos", encode, photos=1, size=math.prod(preprocessing.size) // 2)
    names = dict.fromkeys(r["image"] for r in context.index["maps"] if r["model"] == model.name)
    jobs = [Job(step, n, (preprocessing, photos.facts[n].pixels), photo=n) for n in names]
    context.scheduler.run("Storing photos", jobs)
    return _keys_by_photo(jobs)


def store_thumbnails(context: RunContext, models: list[ModelJobs]) -> None:
    """Store the photos that the report's writer chooses, and add their keys to the index."""
    if (writer := context.setup.report_writer) is None:
        return
    index, load = context.index, context.scheduler.store.load
    keys = (str(section["key"]) for section in index["sections"] if section["status"] == "ok")
    blocks = [block for key in keys for block in load(key)["blocks"]]
    try:
        chosen = writer.choose_photos(index, blocks, context.setup.plan.items)
    except PLUGIN_ERRORS as error:
        context.note_failure(f"The report's photos can't be chosen: {reason(error)}")
        return
    for model in models:
        names = chosen.get(model.name, [])
        index["thumbnails"][model.name] = _store_drawn(context, model, names, writer)


def _store_drawn(
    context: RunContext, model: ModelJobs, names: list[str], writer: ReportWriter
) -> dict[str, str]:
    photos, predictor = context.photos, model.predictor

    def draw(name: str) -> dict[str, bytes]:
        def with_prediction(picture: Image) -> Image:
            if not model.has_decided(name):
                return picture
            return predictor.task.draw(picture, model.outputs(name), predictor.classes)

        return writer.thumbnail(photos.all.read(name, predictor.preprocessing), with_prediction)

    step = Step("thumbnails", draw, lambda: code_digest(type(writer)), model.name, photos=1)
    draws_predictions = type(predictor.task).draw is not Task.draw
    shown = model.key if draws_predictions else predictor.preprocessing
    jobs = []
    for name in names:
        given = (shown, photos.facts[name].pixels, model.has_decided(name))
        jobs.append(Job(step, name, given, model.readable([name]), name))
    context.scheduler.run("Writing the report", jobs)
    # Otherwise the photo has gone bad since it was first read, and it just isn't shown.
    notes = [job.outcome.note for job in jobs if job.outcome and not job.is_ok]
    if notes and draws_predictions:
        context.note_failure(f"The predictions of {model.name} weren't drawn: {notes[0]}")
    return _keys_by_photo(jobs)


def _keys_by_photo(jobs: list[Job]) -> dict[str, str]:
    return {job.photo: str(job.outcome.key) for job in jobs if job.outcome and job.is_ok}
