"""Results by key: an SQLite table, with arrays in files beside it.

A result is looked up by its base key, which covers what is known before it is computed. It also
lists the optional inputs that it turned out to read, with their digests, and is served only while
those still hold.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xaibench.errors import CannotStore, InputError
from xaibench.folder import write_atomically
from xaibench.keys import digest, recording_reads
from xaibench.packing import pack, unpack

Current = Callable[[str], str | None]
"""Gives the present digest of an optional input."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS results (
    key TEXT PRIMARY KEY, base TEXT NOT NULL, reads TEXT NOT NULL, value TEXT NOT NULL, crc INTEGER
);
CREATE INDEX IF NOT EXISTS by_base ON results (base);
"""


@dataclass(frozen=True)
class Record:
    key: str
    text: str
    blob: bytes | None

    def load(self) -> Any:
        """A fresh copy of the value, the same whether it was just computed or stored long ago."""
        return unpack(self.text, self.blob)


class Store:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self._folder = folder
        self._writable = writable
        if writable:
            folder.mkdir(exist_ok=True)
        address = f"{(folder / 'results.sqlite').absolute().as_uri()}?mode="
        self._database = sqlite3.connect(address + ("rwc" if writable else "ro"), uri=True)
        if writable:
            with self._writing():
                self._database.executescript(_SCHEMA)

    def close(self) -> None:
        if self._writable:
            # Back to one file, which also opens on a read-only disk. A reader may prevent that.
            with suppress(sqlite3.OperationalError):
                self._database.executescript("PRAGMA busy_timeout=0; PRAGMA journal_mode=DELETE")
        self._database.close()

    def find(self, base: str, current: Current) -> Record | None:
        query = "SELECT key, reads FROM results WHERE base = ?"
        for key, reads in self._database.execute(query, (base,)).fetchall():
            if all(current(name) == then for name, then in json.loads(reads).items()):
                return self._intact(key)
        return None

    def compute(self, base: str, work: Callable[[], Any], current: Current) -> Record:
        """Do the work and store its result, with what it read."""
        with recording_reads() as names:
            value = work()
        reads = {name: current(name) for name in sorted(names)}
        record = Record(digest(base, reads), *pack(value))
        self.put(base, reads, record)
        return record

    def get(self, base: str, work: Callable[[], Any], current: Current) -> Record:
        return self.find(base, current) or self.compute(base, work, current)

    def put(self, base: str, reads: dict[str, str | None], record: Record) -> None:
        if record.blob is not None:
            write_atomically(self._array_file(record.key), record.blob)
        crc = None if record.blob is None else zlib.crc32(record.blob)
        row = (record.key, base, json.dumps(reads), record.text, crc)
        with self._writing():
            self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", row)

    def load(self, key: str) -> Any:
        if (record := self._intact(key)) is None:
            raise InputError(
                f"A result in {self._folder} is damaged. Run the spec again to mend it."
            )
        return record.load()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._database:
                yield
        except sqlite3.DatabaseError as error:
            raise CannotStore(f"The store in {self._folder} can't be written: {error}.") from error

    def _intact(self, key: str) -> Record | None:
        query = "SELECT value, crc FROM results WHERE key = ?"
        if (row := self._database.execute(query, (key,)).fetchone()) is None:
            return None
        text, crc = row
        if crc is None:
            return Record(key, text, None)
        file = self._array_file(key)
        blob = file.read_bytes() if file.is_file() else b""
        return Record(key, text, blob) if zlib.crc32(blob) == crc else None

    def _array_file(self, key: str) -> Path:
        return self._folder / "arrays" / key[:2] / f"{key}.safetensors"
