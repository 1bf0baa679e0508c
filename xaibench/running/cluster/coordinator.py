"""Sending photos to workers and storing what comes back."""

import copy
import logging
import os
import platform
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from xaibench.contracts.component import Component
from xaibench.errors import PLUGIN_ERRORS, InputError, need_extra, reason
from xaibench.imaging.images import Photo
from xaibench.planning.photos import Photos
from xaibench.planning.plan import Plan
from xaibench.running.cluster.worker import Answer, Kit, Parcel, code_digests, examine
from xaibench.running.examination import Bench, Examination, Outcome, Task
from xaibench.storage.store import Current, Record, Store
from xaibench.usercode import Factory, source_tree, versions_in_use

_PHOTOS_PER_WORKER = 2
_HOST = "127.0.0.1"
_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS")


class _Rehearsal:
    """A shelf that computes nothing, and so shows what is stored and what is missing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.known: dict[str, Record] = {}

    def get(self, base: str, work: Callable[[], Any], current: Current) -> Record:
        if (record := self._store.find(base, current)) is None:
            raise LookupError
        self.known[base] = record
        return record


class Coordinator:
    def __init__(self, client: Any, plan: Plan, threads: int | None) -> None:
        self._client, self._plan, self._threads = client, plan, threads
        for entry in (*plan.explainers.values(), *plan.metrics.values()):
            _ = entry.key  # notes the versions that it depends on
        self._check = _version_check(versions_in_use())
        for address, difference in client.run(self._check).items():
            if difference:
                raise InputError(f"The worker {address} is refused: {difference}.")

    def fill(
        self, bench: Bench, tasks: list[Task], photos: Photos, store: Store
    ) -> tuple[dict[str, Outcome], int]:
        """Store what workers can compute. Gives the failures by key, and how many results came."""
        from distributed import KilledWorker, as_completed

        bench = _portable(bench)
        failures: dict[str, Outcome] = {}
        backgrounds: dict[int, Any] = {}
        flying: dict[Any, tuple[Task, list[str]]] = {}
        waiting, arrivals = deque(tasks), as_completed(loop=self._client.loop)
        done, total, count = 0, len(tasks), 0
        with ExitStack() as cleanup:
            kit = None
            while waiting or flying:
                photos.report(f"{bench.model_id}: explaining on workers", done, total)
                room = _PHOTOS_PER_WORKER * max(1, len(self._client.nthreads())) - len(flying)
                while waiting and room > 0:
                    task, rehearsal = waiting.popleft(), _Rehearsal(store)
                    dry = Examination(bench, task, rehearsal, _never)
                    dry.rows()
                    photo = _readable(photos, task, bench) if dry.failures else None
                    if photo is None:
                        total -= 1
                        continue
                    kit = kit or self._register(bench, cleanup)
                    parcel = Parcel(task, photo, rehearsal.known, dict(backgrounds))
                    future = self._client.submit(examine, kit, parcel, pure=False)
                    flying[future], room = (task, list(dry.failures)), room - 1
                    arrivals.add(future)
                if not flying:
                    break
                task, missing = flying.pop(future := next(arrivals))
                try:
                    back = future.result()
                except KilledWorker:
                    died = Outcome("failed", "each worker that tried this photo died")
                    back = Answer(failures=dict.fromkeys(missing, died))
                count += len([store.put(record) for record in back.made])
                failures |= back.failures
                if (size := back.missing_background) is None:
                    done += 1
                else:
                    backgrounds[size] = (bench.background(size), bench.background_digest(size))
                    waiting.appendleft(task)
        photos.report(f"{bench.model_id}: explaining on workers", done, total)
        return failures, count

    def _register(self, bench: Bench, cleanup: ExitStack) -> str:
        import cloudpickle
        from distributed import WorkerPlugin

        plan, network = self._plan, bench.model.network
        entries = [*bench.explainers.values(), *bench.metrics.values()]
        components = [entry.component for entry in entries]
        factories = _parameters([plan.models[bench.model_id].component, *components], Factory)
        kept = ("model_id", "model_key", "explainers", "metrics", "seed", "postponed")
        fields = {name: getattr(bench, name) for name in kept}
        fields["network"] = replace(network, module=copy.deepcopy(network.module).cpu())
        fields["precision"] = bench.model.precision
        try:
            pickled = cloudpickle.dumps(fields)
        except PLUGIN_ERRORS as error:
            message = f"The model {bench.model_id} can't be sent to workers: {reason(error)}"
            raise InputError(message) from error
        kit = type("Kit", (Kit, WorkerPlugin), {})(
            name=f"xaibench-{uuid.uuid4().hex}",
            check=self._check,
            catalogue=plan.resolver.registry.catalogue,
            plugin_sources=[source_tree(file) for file in plan.settings.plugins],
            other_sources=[source_tree(factory.file) for factory in factories if factory.file],
            pickled=pickled,
            code=code_digests(components),
            device=plan.asked_device,
            threads=self._threads,
        )
        self._client.register_plugin(kit)
        cleanup.callback(_quietly, self._client.unregister_worker_plugin, kit.name)
        return str(kit.name)


@contextmanager
def connected(plan: Plan, workers: int | None, address: str | None) -> Iterator[Coordinator | None]:
    """A local cluster of `workers`, the one at `address`, or None to work in this process."""
    if workers and address:
        raise InputError("Choose either --workers or --cluster.")
    if not (workers or address):
        yield None
        return
    need_extra("dask", "distributed")
    import dask.system
    from distributed import Client, LocalCluster

    with ExitStack() as cleanup:
        threads = None
        if workers:
            threads = max(1, dask.system.CPU_COUNT // workers)
            # Dask configures each new worker by writing to this process's environment.
            cleanup.enter_context(mock.patch.dict(os.environ))
            cleanup.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": {}}))
            os.environ |= {f"{pool}_NUM_THREADS": str(threads) for pool in _THREAD_POOLS}
            # By default Dask's HTTP servers listen on every interface.
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,
                host=_HOST,
                dashboard_address=f"{_HOST}:0",
                worker_dashboard_address=f"{_HOST}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            cleanup.callback(_quietly, local.close)
        try:
            client = Client(address or local, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"The cluster at {address} can't be reached: {reason(error)}"
            ) from error
        cleanup.callback(_quietly, client.close)
        yield Coordinator(client, plan, threads)


def _portable(bench: Bench) -> Bench:
    """Without what stays here: timings, which need a quiet machine, and what reads files."""

    def travels(entry: Any) -> bool:
        return not _parameters([entry.component, entry.against], Path)

    explainers = {name: entry for name, entry in bench.explainers.items() if travels(entry)}
    metrics = {name: entry for name, entry in bench.metrics.items() if travels(entry)}
    timed = frozenset(name for name, entry in metrics.items() if entry.component.timing)
    return replace(bench, explainers=explainers, metrics=metrics, postponed=timed)


def _parameters(value: Any, wanted: type) -> list[Any]:
    """All parameter values of one type, however deeply nested."""
    if isinstance(value, Component | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        return [found for inner in value for found in _parameters(inner, wanted)]
    return [value] if isinstance(value, wanted) else []


def _readable(photos: Photos, task: Task, bench: Bench) -> Photo | None:
    """None if the photo has gone bad since the survey; the pass that follows records why."""
    with suppress(*PLUGIN_ERRORS):
        return photos.read(task.name, bench.model.preprocessing)
    return None


def _never() -> Photo:
    raise LookupError


def _quietly(close: Callable[..., Any], *arguments: Any) -> None:
    """A cluster that is already gone must not hide why the run ended."""
    with suppress(Exception):
        close(*arguments)


def _version_check(versions: dict[str, str]) -> Callable[[], str]:
    """A closure, so that it travels by value and also runs where xaibench is missing."""
    python = platform.python_version_tuple()[:2]

    def differences() -> str:
        import importlib.metadata as metadata
        import platform

        theirs = {"Python": ".".join(platform.python_version_tuple()[:2])}
        for name in versions:
            theirs[name] = next((d.version for d in metadata.distributions(name=name)), "none")
        ours = {"Python": ".".join(python), **versions}
        return "; ".join(
            f"it has {n} {theirs[n]}, not {v}" for n, v in ours.items() if theirs[n] != v
        )

    return differences
