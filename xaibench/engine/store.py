"""Results by key: an SQLite table, with large arrays in files beside it."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from xaibench.engine.files import write_atomically
from xaibench.engine.packing import unpack
from xaibench.errors import CannotStore, InputError
from xaibench.keys import digest

# `base` is the job's key, `crc` the arrays' checksum, and `checksum` that of `reads` and `value`.
# A rollback journal, as a write-ahead log doesn't work on a network file system.
_SCHEMA = """
PRAGMA journal_mode = DELETE;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS results (
    key TEXT PRIMARY KEY, base TEXT NOT NULL, reads TEXT NOT NULL, value TEXT NOT NULL, crc INTEGER
);
CREATE INDEX IF NOT EXISTS by_base ON results (base)
"""
_ADDED_IN_FORMAT_2 = ("checksum", "parts", "compressed", "arrays")
# Up to a disk block, arrays go in the table.
_INLINE_BYTES = 4096
# A commit waits for the disk, so results are gathered for this many times as long as it takes.
_WORK_PER_COMMIT = 10
# Compressing takes time, so it is done only where a few samples shrink by this factor.
_LEAST_SHRINKING, _SAMPLES, _SAMPLE_BYTES = 3, 4, 1024


@dataclass(frozen=True)
class StoredResult:
    """A job's result, with the digests of the inputs that it read."""

    job: str
    reads: dict[str, str]
    text: str
    arrays: bytes | None
    parts: Sequence[str] = ()
    """The keys of the results that the job asked for."""

    @cached_property
    def key(self) -> str:
        return digest(self.job, self.reads)


class Store:
    """The results in a folder; without one, in memory."""

    def __init__(self, folder: Path | None = None, writable: bool = False) -> None:
        self._folder, self._next_commit = folder, 0.0
        file = folder and folder / "results.sqlite"
        if file and not (writable or file.is_file()):
            raise CannotStore(f"{file} is missing. Run the spec again.")
        try:
            self._database = sqlite3.connect(
                file or ":memory:", timeout=60, check_same_thread=False
            )
        except sqlite3.OperationalError as error:
            raise CannotStore(f"The store in {folder} can't be opened: {error}.") from error
        self._database.row_factory = sqlite3.Row
        if writable or folder is None:
            for statement in _SCHEMA.split(";"):
                self._execute(statement)
            present = {column["name"] for column in self._execute("PRAGMA table_info(results)")}
            for column in _ADDED_IN_FORMAT_2:
                if column not in present:
                    self._execute(f"ALTER TABLE results ADD COLUMN {column}")
        self.is_empty = not self._execute("SELECT 1 FROM results LIMIT 1")

    def close(self) -> None:
        try:
            self._commit()
        finally:
            self._database.close()

    def in_memory(self) -> "Store":
        """A copy of a store that is in memory itself."""
        self._commit()
        self._database.backup((duplicate := Store())._database)
        duplicate.is_empty = self.is_empty
        return duplicate

    def versions(self, job: str) -> list[tuple[str, dict[str, str]]]:
        """The key and the reads of each result that is stored for a job, the latest last."""
        rows = self._execute("SELECT key, reads FROM results WHERE base = ? ORDER BY rowid", job)
        return [(key, reads) for key, text in rows if isinstance(reads := _parsed(text), dict)]

    def get(self, key: str) -> StoredResult | None:
        """None if it is missing or damaged."""
        if not (found := self._execute("SELECT * FROM results WHERE key = ?", key)):
            return None
        row = dict(found[0])  # A store of format 1 lacks some columns.
        arrays = row.get("arrays")
        if arrays is None and row["crc"] is not None:
            file = self._array_file(key, row.get("compressed"))
            arrays = file.read_bytes() if file.is_file() else b""
        text_is_intact = row.get("checksum") in (None, _checksum(row["reads"], row["value"]))
        if not text_is_intact or (arrays is not None and zlib.crc32(arrays) != row["crc"]):
            return None
        arrays = zlib.decompress(arrays) if arrays and row.get("compressed") else arrays
        return StoredResult(row["base"], json.loads(row["reads"]), row["value"], arrays)

    def load(self, key: str) -> Any:
        """A fresh copy of a result, the same whether it was just computed or stored long ago."""
        if (record := self.get(key)) is None:
            raise InputError(
                f"A result in {self._folder} is damaged. Run the spec again to mend it."
            )
        return unpack(record.text, record.arrays)

    def put(self, record: StoredResult) -> StoredResult:
        arrays, compressed = compact(record.arrays)
        crc = None if arrays is None else zlib.crc32(arrays)
        if arrays and len(arrays) > _INLINE_BYTES and self._folder:
            write_atomically(self._array_file(record.key, compressed), arrays)
            arrays = None
        reads = json.dumps(record.reads)
        row = (record.key, record.job, reads, record.text, crc, _checksum(reads, record.text))
        statement = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._execute(statement, *row, " ".join(record.parts), compressed, arrays)
        self.is_empty = False
        if time.monotonic() >= self._next_commit:
            self._commit()
        return record

    def keep_only(self, keys: Iterable[str]) -> int:
        """Drop all results but these and the ones that they asked for. Gives how many went."""
        assert self._folder is not None
        unused = dict(map(tuple, self._execute("SELECT key, parts FROM results")))
        waiting = list(keys)
        while waiting:
            parts = unused.pop(waiting.pop(), None) or ""
            waiting += parts.split()
        for key in unused:
            self._execute("DELETE FROM results WHERE key = ?", key)
        self._commit()
        self._execute("VACUUM")
        kept = {row["key"] for row in self._execute("SELECT key FROM results")}
        for file in self._folder.glob("arrays/*/*.safetensors*"):
            if file.name.partition(".")[0] not in kept:
                file.unlink()
        return len(unused)

    def _commit(self) -> None:
        if self._database.in_transaction:
            start = time.monotonic()
            self._execute("COMMIT")
            self._next_commit = start + (1 + _WORK_PER_COMMIT) * (time.monotonic() - start)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            message = f"The store in {self._folder} fails: {error}."
            if not isinstance(error, sqlite3.OperationalError):
                message += " Delete that folder to compute everything again."
            raise CannotStore(message) from error

    def _array_file(self, key: str, compressed: object) -> Path:
        assert self._folder is not None
        suffix = ".safetensors.zlib" if compressed else ".safetensors"
        return self._folder / "arrays" / key[:2] / f"{key}{suffix}"


def compact(arrays: bytes | None) -> tuple[bytes | None, bool]:
    """As they are stored, and whether that is compressed, as a map of superpixels will be."""
    if arrays is None or len(arrays) <= _INLINE_BYTES:
        return arrays, False
    spacing = len(arrays) // _SAMPLES
    starts = range(spacing // 2, len(arrays), spacing)
    sample = b"".join(arrays[start : start + _SAMPLE_BYTES] for start in starts)
    if _LEAST_SHRINKING * len(zlib.compress(sample, 1)) > len(sample):
        return arrays, False
    return zlib.compress(arrays, 1), True


def _checksum(*texts: str) -> int:
    return zlib.crc32("".join(texts).encode())


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None
