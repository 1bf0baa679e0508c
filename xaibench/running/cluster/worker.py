"""What runs on a worker: the same examination, against results held in memory."""

import functools
import pickle
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaibench.case import plain_torch
from xaibench.errors import InputError
from xaibench.forward.classifier import Classifier
from xaibench.forward.devices import choose_device
from xaibench.imaging.images import Photo
from xaibench.running.examination import Bench, Examination, MemoryShelf, Outcome, Task
from xaibench.spec.catalogue import Catalogue
from xaibench.spec.registry import Registry
from xaibench.spec.resolver import Resolver
from xaibench.storage.store import Record
from xaibench.usercode import code_digest, import_file

# Seeded global generators and torch's threads are per process, so photos take turns.
_one_at_a_time = threading.Lock()


class NeedsBackground(BaseException):
    """The photo must be sent again with `args[0]` reference images. No plugin guard catches it."""


@dataclass
class Answer:
    made: list[Record] = field(default_factory=list)
    failures: dict[str, Outcome] = field(default_factory=dict)
    missing_background: int | None = None


@dataclass
class Parcel:
    """One photo on its way to a worker, with its stored results."""

    task: Task
    photo: Photo
    known: dict[str, Record]
    backgrounds: dict[int, tuple[Tensor, str]]

    def background(self, count: int) -> tuple[Tensor, str]:
        if count not in self.backgrounds:
            raise NeedsBackground(count)
        return self.backgrounds[count]


@dataclass
class Kit:
    """A Dask worker plugin with all that one model's photos share. Late workers get it too."""

    name: str
    check: Callable[[], str]
    """Says how this worker's versions differ from the coordinator's."""
    catalogue: Catalogue
    plugin_sources: list[dict[str, bytes]]
    other_sources: list[dict[str, bytes]]
    pickled: bytes
    """The network and the bench's plain fields. It can be opened once the sources are imported."""
    code: dict[str, str]
    device: str | None
    threads: int | None

    def setup(self, worker: Any) -> None:
        self._worker = worker
        self._folder = tempfile.TemporaryDirectory(dir=worker.local_directory)

    def teardown(self, worker: Any) -> None:
        self.__dict__.pop("loaded", None)
        self._folder.cleanup()

    @functools.cached_property
    def loaded(self) -> dict[str, Any]:
        """The bench's fields, made at the first photo."""
        if difference := self.check():
            raise InputError(f"The worker {self._worker.address} is refused: {difference}.")
        plugins = [self._unpacked(tree) for tree in self.plugin_sources]
        registry = Registry(files=plugins, catalogue=self.catalogue)
        for tree in self.other_sources:
            import_file(self._unpacked(tree))
        fields = pickle.loads(self.pickled)
        entries = [*fields["explainers"].values(), *fields["metrics"].values()]
        ours = code_digests([entry.component for entry in entries])
        if other := [name for name in ours if ours[name] != self.code[name]]:
            raise InputError(
                f"The worker {self._worker.address} is refused: its {other[0]} has other code."
            )
        torch.set_num_threads(self.threads or self._worker.state.nthreads)
        device = choose_device(self.device)
        if device.type == "cuda" and device.index is None and isinstance(self._worker.name, int):
            device = torch.device("cuda", self._worker.name % torch.cuda.device_count())
        model = Classifier(fields.pop("network"), device, precision=fields.pop("precision"))
        return {**fields, "model": model, "resolver": Resolver(registry, Path(self._folder.name))}

    def _unpacked(self, tree: dict[str, bytes]) -> Path:
        root = Path(tempfile.mkdtemp(dir=self._folder.name))
        for name, content in tree.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root / next(iter(tree))


def code_digests(components: list[Any]) -> dict[str, str]:
    own = {component.name: component.fingerprint() for component in components}
    return own | {"xaibench": code_digest(Examination)}


def examine(kit_name: str, parcel: Parcel) -> Answer:
    from distributed import get_worker

    shelf, answer = MemoryShelf(parcel.known), Answer()
    with _one_at_a_time, plain_torch():
        bench = Bench(
            **get_worker().plugins[kit_name].loaded,
            background=lambda count: parcel.background(count)[0],
            background_digest=lambda count: parcel.background(count)[1],
        )
        try:
            with bench.resolver.activated():
                Examination(bench, parcel.task, shelf, lambda: parcel.photo, answer.failures).rows()
        except NeedsBackground as need:
            answer.missing_background = need.args[0]
    answer.made = [record for base, record in shelf.records.items() if base not in parcel.known]
    return answer
