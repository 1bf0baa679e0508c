"""The jobs on photos: reading each once, finding their groups, and what plugins store of them."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor

from xaibench.contracts.component import Component, Parameters
from xaibench.contracts.data import Item
from xaibench.contracts.photos import PhotoFacts, Photos, Progress
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.data.photos import PhotoReader, check_range, describe
from xaibench.engine.fingerprint import model_key
from xaibench.engine.jobs import Job, Readable, Step
from xaibench.engine.scheduler import Scheduler, unknown
from xaibench.engine.setup import Setup
from xaibench.errors import PLUGIN_ERRORS, InputError, Unreadable, listing
from xaibench.image import Photo
from xaibench.keys import digest, path_digest
from xaibench.model.predictor import BatchedPredictor
from xaibench.sources import code_digest


class PhotoJobs:
    """Reads each new photo once, and then stands behind the `Photos` that plugins get."""

    def __init__(self, setup: Setup, scheduler: Scheduler) -> None:
        self._setup, self._scheduler, self._items = setup, scheduler, setup.plan.items
        self.dataset = setup.plan.dataset
        self.report: Progress = scheduler.report
        self._reader = PhotoReader(self.dataset)
        self._steps: dict[object, Step] = {}
        self._digests: dict[int, tuple[object, str]] = {}
        self._changes = {name: _last_changes(item) for name, item in self._items.items()}
        self.descriptions: dict[str, dict[str, Any]] = {}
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
            if job.outcome is None:  # only listed
                unread = {"pixels": unknown(), "masks": "", "width": 0, "height": 0, "format": None}
                self.descriptions[job.photo] = unread | {"has_mask": False, "deep_range": None}
            elif job.is_ok:
                self.descriptions[job.photo] = job.outcome.scalars
            else:
                self.skipped[job.photo] = job.outcome.note
        if not self.descriptions:
            raise InputError(f"No photo can be read: {listing(self.skipped.values(), 3)}.")
        check_range(list(self.descriptions.values()))

    def _describe(self, item: Item) -> dict[str, Any]:
        description = describe(photo := self.dataset.read(item))
        if self._setup.trains or item.split != "train":
            for model in self._setup.predictors.values():
                self._reader.keep(item, photo, model.preprocessing)
        for summary in itertools.chain(
            *self._setup.resolver.registry.hook.xaibench_photo_summaries()
        ):
            # Under the key that `Photos.cached` gives it, where a failure shows too.
            work, key = (
                functools.partial(summary, Photo(photo.image)),
                (description["pixels"], (), None),
            )
            with suppress(*PLUGIN_ERRORS):
                self.stored([item.name], summary, key, work)
        return description

    def read(self, name: str, preprocessing: Preprocessing | None) -> Photo:
        item = self._items[name]
        if name in self.facts and _last_changes(item) != self._changes[name]:
            now = describe(self._reader.read(item))
            if any(now[part] != self.descriptions[name][part] for part in ("pixels", "masks")):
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
        hook = self._setup.resolver.registry.hook.xaibench_groups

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
        inner, values = self._unwrapped(function)
        code = (inner.__module__, inner.__qualname__, getattr(inner, "__code__", None))
        if code not in self._steps:
            known_by = digest(code_digest(inner), _instructions(code[2]))
            self._steps[code] = Step(inner.__name__, _wrapped_result, lambda: known_by)
        name = names[0] if len(names) == 1 else ""
        return Job(self._steps[code], work, (values, key), self.readable(names), name)

    def _unwrapped(self, function: Any) -> tuple[Any, list[object]]:
        """The plain function inside a callable, and the values that it carries along."""
        carried: list[object] = []
        while isinstance(function, functools.partial):
            carried += [*function.args, *itertools.chain(*sorted(function.keywords.items()))]
            function = function.func
        if not inspect.isroutine(function):
            function = function.__call__
        if inspect.ismethod(function):
            carried.append(function.__self__)
        carried += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        carried += getattr(function, "__defaults__", None) or ()
        return getattr(function, "__func__", function), list(map(self._key_for_value, carried))

    def _key_for_value(self, value: object) -> object:
        """None for anything that can't be told by its content, which the caller's `key` names."""
        if isinstance(value, BatchedPredictor):
            return model_key(value, self._scheduler)
        if isinstance(value, tuple | list):
            return list(map(self._key_for_value, value))
        if isinstance(value, dict | set | frozenset):
            parts = value.items() if isinstance(value, dict) else value
            return {digest(self._key_for_value(part)) for part in parts}
        if isinstance(value, Component | Path):  # Their files are read once per run.
            if id(value) not in self._digests:
                content = (
                    value.fingerprint() if isinstance(value, Component) else _file_digest(value)
                )
                self._digests[id(value)] = value, content
            return self._digests[id(value)][1]
        if inspect.isfunction(value):
            return _instructions(value.__code__)
        return (
            value
            if isinstance(value, int | float | str | Parameters | Tensor | np.ndarray)
            else None
        )


def _file_digest(path: Path) -> str:
    return path_digest(path) if path.is_file() else str(path)


def _last_changes(item: Item) -> list[tuple[int, int]]:
    stats = (file.stat() for file in (item.path, item.mask) if file and file.exists())
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _wrapped_result(work: Callable[[], Any]) -> dict[str, Any]:
    return {"value": work()}


def _instructions(code: object) -> object:
    """Tells two lambdas of one function apart, whichever lines they stand on."""
    if not isinstance(code, CodeType):
        return code
    return code.co_code.hex(), code.co_names, list(map(_instructions, code.co_consts))


def _by_content(item: Item) -> Item:
    """With its files' digests in place of their paths, so that a project can be moved."""
    path, mask = (file and path_digest(file) for file in (item.path, item.mask))
    return replace(item, path=path, mask=mask)  # type: ignore[arg-type]


def labelling(item: Item) -> object:
    return item.name, item.label, item.group, item.split, item.metadata, item.marked
