"""Starting or reaching a Dask cluster, and sending it messages."""

import itertools
import logging
import os
import platform
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import cloudpickle
import dask.system
from distributed import Client, KilledWorker, LocalCluster, as_completed

from xaibench import InputError
from xaibench.contracts import Worker, Workers
from xaibench.errors import reason
from xaibench_dask.server import Server, answer

# One to work on and one waiting, so that no worker idles and few photos are in memory.
_MESSAGES_PER_WORKER = 2
_HOST = "127.0.0.1"
_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS")


class DaskWorkers(Workers):
    """The workers of one cluster, each with the coordinator's versions."""

    def __init__(self, client: Client, versions: dict[str, str], threads: int | None) -> None:
        self._client, self._threads, self._differences = client, threads, _version_check(versions)
        for address, difference in client.run(self._differences).items():
            if difference:
                raise InputError(f"The worker {address} is refused: {difference}.")

    def pickled(self, value: object) -> bytes:
        return bytes(cloudpickle.dumps(value))

    @contextmanager
    def serving(self, start: Callable[[Worker], Callable[[Any], Any]]) -> Iterator[Any]:
        server = Server(f"xaibench-{uuid.uuid4().hex}", start, self._differences, self._threads)
        self._client.register_plugin(server)
        try:
            yield partial(self._send, server.name)
        finally:
            _quietly(self._client.unregister_worker_plugin, server.name)

    def _send(self, server: str, messages: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        waiting, arrivals = enumerate(messages), as_completed(loop=self._client.loop)
        positions: dict[Any, int] = {}
        while True:
            room = _MESSAGES_PER_WORKER * max(1, len(self._client.nthreads())) - len(positions)
            for position, message in itertools.islice(waiting, max(0, room)):
                future = self._client.submit(answer, server, message, pure=False)
                positions[future] = position
                arrivals.add(future)
            if not positions:
                return
            future, reply = next(arrivals), None
            with suppress(KilledWorker):
                reply = future.result()
            yield positions.pop(future), reply


@contextmanager
def connected(
    count: int | None, address: str | None, versions: dict[str, str]
) -> Iterator[Workers]:
    """A local cluster of `count` workers, or the one at `address`."""
    with ExitStack() as cleanup:
        threads = None
        if count:
            threads = max(1, dask.system.CPU_COUNT // count)
            cleanup.enter_context(_thread_limit(threads))
            # By default Dask's HTTP servers listen on every interface.
            local = LocalCluster(
                n_workers=count,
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
        yield DaskWorkers(client, versions, threads)


@contextmanager
def _thread_limit(threads: int) -> Iterator[None]:
    """For workers that start in the block, which Dask configures through our own environment."""
    before = dict(os.environ)
    os.environ.update({f"{pool}_NUM_THREADS": str(threads) for pool in _THREAD_POOLS})
    try:
        with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
            yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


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
