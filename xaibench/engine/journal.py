"""Which job is running, on disk, so that one that kills the process can be named afterwards."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from xaibench.engine.files import write_json
from xaibench.engine.jobs import Job
from xaibench.errors import InputError, listing

# A kill from outside looks like a crash, so one death proves nothing.
_DEATHS_TO_GIVE_UP = 2


class Journal:
    """Notes the running jobs in a store's folder. Without a folder, it does nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._entries: list[dict[str, Any]] = []
        self._deaths: dict[str, tuple[int, str]] = {}
        """By job: how many runs in a row died on it, and how far it had got."""
        if folder is None:
            return
        with suppress(OSError, ValueError):
            self._deaths = json.loads((folder / "deaths.json").read_bytes())
        with suppress(OSError, ValueError, IndexError):
            self._count_death(json.loads((folder / "running.json").read_bytes().splitlines()[0])[0])
        self._file = (folder / "running.json").open("wb", buffering=0)

    def _count_death(self, entry: dict[str, Any]) -> None:
        assert self._folder is not None
        for key in entry["keys"]:
            count, progress = self._deaths.get(key, (0, ""))
            # A long job that is killed twice from outside is hardly ever at the same point.
            self._deaths[key] = (count + 1 if progress == entry["at"] else 1, entry["at"])
        write_json(self._folder / "deaths.json", self._deaths)
        gives_up = len(entry["keys"]) == 1 and self._deaths[key][0] >= _DEATHS_TO_GIVE_UP
        outlook = (
            "That happened before, so it counts as failed." if gives_up else "It is tried again."
        )
        message = "The last run crashed or was killed during %s. %s"
        logging.getLogger("xaibench").warning(message, entry["names"], outlook)

    def suspects(self, jobs: Sequence[Job]) -> bool:
        """Whether an earlier run died on one of them."""
        return bool(self._deaths) and any(job.key in self._deaths for job in jobs)

    @contextmanager
    def running(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Note the jobs while they run. Raises `InputError` for one that keeps killing runs."""
        if self._folder is None:
            yield
            return
        keys, names = [job.key for job in jobs], listing(jobs, 3)
        if self._deaths.get(keys[0], (0, ""))[0] >= _DEATHS_TO_GIVE_UP:
            raise InputError(
                f"{names} ended the process twice, by a crash, a hang or lack of memory. "
                f"To try it again, delete {self._folder / 'deaths.json'}"
            )
        self._entries.append({"keys": keys, "names": names, "at": ""})
        self._write()
        try:
            yield
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"It was at {names}.")
            raise
        finally:
            self._entries.pop()
            self._write()
            if self.suspects(jobs):
                self._deaths = {k: v for k, v in self._deaths.items() if k not in keys}
                write_json(self._folder / "deaths.json", self._deaths)

    def note_progress(self, position: str) -> None:
        if self._entries:
            self._entries[-1]["at"] = position
            self._write()

    def _write(self) -> None:
        """Overwrite the first line in place. That takes microseconds, and survives a crash."""
        with suppress(OSError):  # the store reports a full disk
            self._file.seek(0)
            self._file.write(json.dumps(self._entries[-1:]).encode() + b"\n")

    def close(self) -> None:
        if self._folder is not None:
            self._file.close()
            (self._folder / "running.json").unlink(missing_ok=True)
