"""Results by key: an SQLite table, with arrays in files beside it.

A result is looked up by its base key, which covers what is known before it is computed. It also
lists the optional inputs that it turned out to read, with their digests, and is served only while
those still hold.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from xaibench.errors import CannotStore, InputError
from xaibench.keys import digest, recording_reads
from xaibench.storage.folder import write_atomically
from xaibench.storage.packing import pack, unpack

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
    base: str
    reads: dict[str, str | None]
    text: str
    blob: bytes | None

    @classmethod
    def computed(cls, base: str, work: Callable[[], Any], current: Current) -> "Record":
        with recording_reads() as names:
            value = work()
        return cls(base, {name: current(name) for name in sorted(names)}, *pack(value))

    @cached_property
    def key(self) -> str:
        return digest(self.base, self.reads)

    def load(self) -> Any:
        """A fresh copy of the value, the same whether it was just computed or stored long ago."""
        return unpack(self.text, self.blob)


class Store:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self._folder = folder
        self._writable = writable
        address = f"{(folder / 'results.sqlite').absolute().as_uri()}?mode="
        mode = "rwc" if writable else "ro"
        try:
            self._database = sqlite3.connect(address + mode, uri=True, isolation_level=None)
        except sqlite3.OperationalError as error:
            raise CannotStore(f"The store in {folder} can't be opened: {error}.") from error
        for statement in _SCHEMA.split(";") if writable else []:
            self._execute(statement)

    def close(self) -> None:
        if self._writable:
            # Back to one file, which also opens on a read-only disk. A reader may prevent that.
            with suppress(sqlite3.OperationalError):
                self._database.executescript("PRAGMA busy_timeout=0; PRAGMA journal_mode=DELETE")
        self._database.close()

    def find(self, base: str, current: Current) -> Record | None:
        for key, reads in self._execute("SELECT key, reads FROM results WHERE base = ?", base):
            if all(current(name) == then for name, then in json.loads(reads).items()):
                return self._intact(key)
        return None

    def get(self, base: str, work: Callable[[], Any], current: Current) -> Record:
        """The stored result, or else the work's, which is then stored."""
        return self.find(base, current) or self.put(Record.computed(base, work, current))

    def put(self, record: Record) -> Record:
        if record.blob is not None:
            write_atomically(self._array_file(record.key), record.blob)
        crc = None if record.blob is None else zlib.crc32(record.blob)
        row = (record.key, record.base, json.dumps(record.reads), record.text, crc)
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", *row)
        return record

    def load(self, key: str) -> Any:
        if (record := self._intact(key)) is None:
            raise InputError(
                f"A result in {self._folder} is damaged. Run the spec again to mend it."
            )
        return record.load()

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            damaged = not isinstance(error, sqlite3.OperationalError)
            advice = " Delete that folder to compute everything again." * damaged
            raise CannotStore(f"The store in {self._folder} fails: {error}.{advice}") from error

    def _intact(self, key: str) -> Record | None:
        query = "SELECT base, reads, value, crc FROM results WHERE key = ?"
        for base, reads, text, crc in self._execute(query, key):
            blob = None
            if crc is not None:
                file = self._array_file(key)
                blob = file.read_bytes() if file.is_file() else b""
            if blob is None or zlib.crc32(blob) == crc:
                return Record(base, json.loads(reads), text, blob)
        return None

    def _array_file(self, key: str) -> Path:
        return self._folder / "arrays" / key[:2] / f"{key}.safetensors"
