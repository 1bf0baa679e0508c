"""Sending the missing maps and scores to workers, which compute the same jobs in memory."""

import copy
import functools
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaibench.contracts import Component, Entry, Factory, Worker, Workers
from xaibench.devices import choose_device
from xaibench.engine.explaining import CaseFacts, CaseJobs, ModelContext, Place
from xaibench.engine.jobs import Job, Outcome
from xaibench.engine.scheduler import Scheduler
from xaibench.engine.setup import Setup
from xaibench.engine.store import Store, StoredResult
from xaibench.errors import PLUGIN_ERRORS, InputError, reason
from xaibench.image import Photo
from xaibench.model.predictor import BatchedPredictor, Runtime
from xaibench.sources.loading import import_file, source_tree
from xaibench.spec.catalogue import Catalogue
from xaibench.spec.registry import Registry
from xaibench.spec.resolver import Resolver


@dataclass(frozen=True)
class Message:
    """One case on its way to a worker."""

    facts: CaseFacts
    photo: Photo
    missing: list[Place]
    stored: list[StoredResult]
    backgrounds: dict[int, tuple[Tensor, object]]
    """By their number: the reference images and their digests."""


@dataclass
class Reply:
    """What a worker made of a message."""

    records: list[StoredResult] = field(default_factory=list)
    failures: dict[Place, Outcome] = field(default_factory=dict)
    wanted_background: int | None = None
    """If set, the case has to be sent again with this many reference images."""


@dataclass(frozen=True)
class ModelShipment:
    """All that a worker needs for one model's cases. Called there, it gives the server."""

    catalogue: Catalogue
    plugins: list[dict[str, bytes]]
    other_sources: list[dict[str, bytes]]
    pickled: bytes
    """It can be opened only once those sources are imported."""
    device: str | None

    def __call__(self, worker: Worker) -> Callable[[Message], Reply]:
        plugins = [_write_sources(tree, worker.folder) for tree in self.plugins]
        resolver = Resolver(Registry(files=plugins, catalogue=self.catalogue), worker.folder)
        for tree in self.other_sources:
            import_file(_write_sources(tree, worker.folder))
        network, task, precision, fields, keys = pickle.loads(self.pickled)
        device = choose_device(self.device)
        if device.type == "cuda" and device.index is None and worker.rank is not None:
            device = torch.device("cuda", worker.rank % torch.cuda.device_count())
        runtime = Runtime(task, device, precision, resolver.registry.hook.xaibench_fast_path)
        model = BatchedPredictor(network, runtime)
        model.fast_path.expect(float("inf"))
        shared = ModelContext(**fields, model=model, resolver=resolver)
        if other := [name for name, key in _step_keys(shared).items() if key != keys[name]]:
            raise InputError(f"A worker is refused: its {other[0]} has other code.")
        return functools.partial(_serve, shared)


def _step_keys(shared: ModelContext) -> dict[str, str]:
    # Copies, which don't bring along the key that was worked out elsewhere.
    entries = map(replace, (*shared.explainers.values(), *shared.metrics.values()))
    return {entry.id: shared.step(entry).key for entry in entries}


def _write_sources(tree: dict[str, bytes], folder: Path) -> Path:
    """Gives the first file, which imports the others."""
    root = Path(tempfile.mkdtemp(dir=folder))
    for name, content in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root / next(iter(tree))


def _serve(shared: ModelContext, message: Message) -> Reply:
    reply, store = Reply(), Store()

    def background(count: int) -> tuple[Tensor, object]:
        if count not in message.backgrounds:
            reply.wanted_background = count
        return message.backgrounds[count]

    shared = replace(
        shared,
        background=lambda count: background(count)[0],
        background_pixels=lambda count: message.backgrounds.get(count, (None, None))[1],
    )
    known = {store.put(record).key for record in message.stored}
    scheduler = Scheduler(store, shared.resolver)
    case = CaseJobs(shared, message.facts, lambda: message.photo, scheduler)
    with shared.resolver.activated():
        for job in case.jobs:
            if job.subject.place in message.missing or not job.map_job:
                scheduler.compute([job])
            if reply.wanted_background is not None:
                return reply  # without this job's result, in case the plugin caught the error
            made = set(case.stored_keys()) - known
            reply.records += filter(None, map(store.get, made))
            known |= made
            if job.outcome and not job.outcome.key and (not job.map_job or job.map_job.is_ok):
                reply.failures[job.subject.place] = job.outcome
    return reply


def compute_on_workers(
    cases: list[CaseJobs], workers: Workers, setup: Setup, scheduler: Scheduler
) -> None:
    """Store what workers can compute. Timings, and components that read files, stay here."""
    shared = cases[0].shared
    explainers, metrics = _without_files(shared.explainers), _without_files(shared.metrics)
    shared = replace(shared, explainers=explainers, metrics=metrics)
    backgrounds: dict[int, tuple[Tensor, object]] = {}
    timed = {name for name, entry in metrics.items() if entry.component.timing}
    travelling = {(e, m) for e in explainers for m in ("", *metrics.keys() - timed)}
    sent: list[tuple[CaseJobs, list[Job]]] = []

    def messages(waiting: list[CaseJobs]) -> Iterator[Message]:
        for case in waiting:
            jobs = [job for job in case.jobs if job.subject.place in travelling]
            jobs = [job for job in jobs if not scheduler.find(job)]
            if jobs and (photo := _photo_to_send(case)):
                sent.append((case, jobs))
                missing = [job.subject.place for job in jobs]
                stored = list(filter(None, map(scheduler.store.get, case.stored_keys())))
                yield Message(case.facts, photo, missing, stored, dict(backgrounds))

    label, waiting, done = f"{shared.model_id}: explaining on workers", cases, 0
    with workers.serving(_shipment(shared, workers, setup)) as send:
        while waiting:
            replies, waiting = send(messages(waiting)), []
            sent.clear()
            for position, reply in replies:
                case, jobs = sent[position]
                _store_reply(reply, jobs, scheduler)
                if reply and (count := reply.wanted_background) is not None:
                    backgrounds[count] = shared.background(count), shared.background_pixels(count)
                    waiting.append(case)
                else:
                    scheduler.progress(label, done := done + 1, len(cases))


def _photo_to_send(case: CaseJobs) -> Photo | None:
    """None if it has gone bad since it was read. Its jobs then stay here, and record the reason."""
    try:
        return case.inputs.photo
    except PLUGIN_ERRORS:
        return None
    finally:
        case.release()


def _without_files(entries: dict[str, Entry[Any]]) -> dict[str, Entry[Any]]:
    return {
        n: one
        for n, one in entries.items()
        if not _parameters_of_type([one.component, one.against], Path)
    }


def _store_reply(reply: Reply | None, jobs: list[Job], scheduler: Scheduler) -> None:
    died = Outcome("failed", "each worker that tried this photo died")
    for record in reply.records if reply else ():
        scheduler.store.put(record)
    for job in jobs:
        job.outcome = reply.failures.get(job.subject.place) if reply else died
        scheduler.computed[job.step] += scheduler.find(job)


def _shipment(shared: ModelContext, workers: Workers, setup: Setup) -> ModelShipment:
    model, network = shared.model, shared.model.private_network
    entries = [
        setup.plan.models[shared.model_id],
        *shared.explainers.values(),
        *shared.metrics.values(),
    ]
    factories = _parameters_of_type([entry.component for entry in entries], Factory)
    network = replace(network, module=copy.deepcopy(network.module).cpu())
    names = ("model_id", "model_key", "explainers", "metrics", "seed")
    fields = {name: getattr(shared, name) for name in names}
    content = (network, model.task, model.runtime.precision, fields, _step_keys(shared))
    try:
        pickled = workers.pickled(content)
    except PLUGIN_ERRORS as error:
        message = f"The model {shared.model_id} can't be sent to workers: {reason(error)}"
        raise InputError(message) from error
    return ModelShipment(
        setup.resolver.registry.catalogue,
        [source_tree(file) for file in setup.settings.plugins],
        [source_tree(factory.file) for factory in factories if factory.file],
        pickled,
        setup.asked_device,
    )


def _parameters_of_type(value: Any, wanted: type) -> list[Any]:
    """All parameter values of one type, however deeply nested."""
    if isinstance(value, Component | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        return [found for inner in value for found in _parameters_of_type(inner, wanted)]
    return [value] if isinstance(value, wanted) else []
