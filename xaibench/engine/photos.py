"""The jobs on photos: reading each once, finding their groups, and what plugins store of them."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from xaibench.contracts.data import Item
from xaibench.contracts.photos import PhotoFacts, Photos, Progress, cached_key
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.data.photos import PhotoDescription, PhotoReader, check_range, describe
from xaibench.engine.function_keys import FunctionKeys
from xaibench.engine.jobs import Job, Readable, Step
from xaibench.engine.scheduler import Scheduler, unknown
from xaibench.engine.setup import Setup
from xaibench.errors import PLUGIN_ERRORS, InputError, Unreadable, listing
from xaibench.image import Photo
from xaibench.keys import path_digest
from xaibench.sources.digests import code_digest


class PhotoJobs:
    """Reads each new photo once, and then stands behind the `Photos` that plugins get."""

    def __init__(self, setup: Setup, scheduler: Scheduler) -> None:
        self._setup, self._scheduler, self._items = setup, scheduler, setup.plan.items
        self.dataset = setup.plan.dataset
        self.progress: Progress = scheduler.progress
        self._reader = PhotoReader(self.dataset)
        self._functions = FunctionKeys(scheduler)
        self._changes = {name: _last_changes(item) for name, item in self._items.items()}
        self.descriptions: dict[str, PhotoDescription] = {}
        self.skipped: dict[str, str] = {}
        """The reason, for each photo that can't be read."""
        self._read_new_files()
        self.facts = {
            name: PhotoFacts(known["pixels"], known["width"], known["height"], known["format"])
            for name, known in self.descriptions.items()
        }
        self.all = Photos(self, {name: self._items[name] for name in self.facts}, self.facts)

    def _read_new_files(self) -> None:
        # Without a path of its own, a photo may come from anywhere in the dataset's folders.
        in_folders = any(item.path is None for item in self._items.values())
        reading = functools.partial(self.dataset.fingerprint, folders=in_folders)
        step = Step("reading photos", self._describe, reading, photos=1)
        jobs = [
            Job(step, item, functools.partial(_by_content, item), photo=name)
            for name, item in self._items.items()
        ]
        self._scheduler.run("Reading photos", jobs)
        for job in jobs:
            if job.outcome is None:  # in a dry run
                self.descriptions[job.photo] = _unread()
            elif job.is_ok:
                self.descriptions[job.photo] = cast(PhotoDescription, job.outcome.scalars)
            else:
                self.skipped[job.photo] = job.outcome.note
        if not self.descriptions:
            raise InputError(f"No photo can be read: {listing(self.skipped.values(), 3)}.")
        check_range(list(self.descriptions.values()))

    def _describe(self, item: Item) -> PhotoDescription:
        """Also does all else that would need the photo decoded again."""
        description = describe(photo := self.dataset.read(item))
        if self._setup.trains or item.split != "train":
            for model in self._setup.predictors.values():
                self._reader.keep(item, photo, model.preprocessing)
        key = cached_key(description["pixels"])
        for summary in itertools.chain(*self._setup.hook.xaibench_photo_summaries()):
            with suppress(*PLUGIN_ERRORS):  # `Photos.cached` raises it when the summary is needed.
                work = functools.partial(summary, Photo(photo.image))
                self.stored([item.name], summary, key, work)
        return description

    def read(self, name: str, preprocessing: Preprocessing | None) -> Photo:
        item = self._items[name]
        if name in self.facts and _last_changes(item) != self._changes[name]:
            now, then = describe(self._reader.read(item)), self.descriptions[name]
            if (now["pixels"], now["masks"]) != (then["pixels"], then["masks"]):
                raise Unreadable("it was changed during the run")
        return self._reader.read(item, preprocessing)

    def readable(self, names: list[str]) -> Readable:
        """What a job may read of these photos."""
        return {
            "names": lambda _: names,
            "pixels": lambda _: [self.facts[name] for name in names],
            "masks": lambda _: [self.descriptions[name]["masks"] for name in names],
            "items": lambda _: [labelling(self._items[name]) for name in names],
            "dataset": lambda _: self.dataset.fingerprint(folders=False),
        }

    def groups_job(self, names: list[str]) -> Job:
        """Asks the plugins which photos belong together."""
        hook = self._setup.hook.xaibench_groups

        def find(photos: Photos) -> dict[str, Any]:
            return {"groups": list(map(list, itertools.chain(*hook(photos=photos))))}

        def finders() -> list[str]:
            return [code_digest(one.function) for one in hook.get_hookimpls()]

        step = Step("looking for near-duplicates", find, finders, photos=len(names))
        return Job(step, self.all.only(names), names, self.readable(names))

    def stored(self, names: list[str], function: Any, key: object, work: Callable[[], Any]) -> Any:
        return self._scheduler.value(self._job(names, function, key, work))["value"]

    def has(self, names: list[str], function: Any, key: object) -> bool:
        return self._scheduler.find(self._job(names, function, key, None))

    def versions(self, function: Any, key: object) -> Iterator[Any]:
        store = self._scheduler.store
        for version, _ in reversed(store.versions(self._job([], function, key, None).key)):
            with suppress(InputError):  # It is damaged.
                yield store.load(version)["value"]

    def _job(self, names: list[str], function: Any, key: object, work: object) -> Job:
        step, carried = self._functions.of(function)
        photo = names[0] if len(names) == 1 else ""
        return Job(step, work, (carried, key), self.readable(names), photo)


def _unread() -> PhotoDescription:
    return PhotoDescription(
        pixels=unknown(), masks="", width=0, height=0, format=None, has_mask=False, deep_range=None
    )


def _last_changes(item: Item) -> list[tuple[int, int]]:
    stats = (file.stat() for file in (item.path, item.mask) if file and file.exists())
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _by_content(item: Item) -> Item:
    """With its files' digests in place of their paths, so that a project can be moved."""
    path, mask = (file and path_digest(file) for file in (item.path, item.mask))
    return replace(item, path=path, mask=mask)  # type: ignore[arg-type]


def labelling(item: Item) -> object:
    """What an item says of its photo, apart from where the files lie."""
    return item.name, item.label, item.group, item.split, item.metadata, item.marked
