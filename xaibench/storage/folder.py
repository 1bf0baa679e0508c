"""The run folder: recognising it, claiming it, and replacing its files safely."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from xaibench.errors import CannotStore, InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
STORE = "store"
_MARK = {"tool": "xaibench", "format_version": FORMAT_VERSION}
_LOCK = ".xaibench.lock"
_UNFINISHED = ".xaibench-part"


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """A reader, or a run that is killed, sees the old file or the new one, never half of one.

    A durable file also survives a power cut. Stored arrays needn't, as they have checksums.
    """
    part = path.with_name(_UNFINISHED)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        part.write_bytes(content)
        if durable:
            with part.open("ab") as stream:
                os.fsync(stream.fileno())
        part.replace(path)
    except OSError as error:
        with suppress(OSError):
            part.unlink()
        raise CannotStore(f"{path} can't be written: {error.strerror}.") from error


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(value, indent=indent).encode() + b"\n", durable=True)


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    write_json(folder / MANIFEST, {**_MARK, **content})
    (folder / STORE).mkdir(exist_ok=True)


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and content.get("tool") == "xaibench" else None


def is_run_folder(folder: Path) -> bool:
    """Whether xaibench made this folder. Datasets use it to pass over a run's figures."""
    return _manifest(folder) is not None


def read_manifest(folder: Path) -> dict[str, Any]:
    if (manifest := _manifest(folder)) is None:
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST} written by xaibench.")
    if manifest["format_version"] > FORMAT_VERSION:
        writer = manifest.get("versions", {}).get("xaibench", "a newer release")
        raise InputError(
            f"{folder} has format version {manifest['format_version']} (xaibench {writer}), and "
            f"this release reads up to version {FORMAT_VERSION}. Upgrade xaibench to open it."
        )
    return manifest


def check_usable(folder: Path) -> None:
    """Refuse a place that holds someone else's files."""
    if is_run_folder(folder):
        read_manifest(folder)
    elif folder.is_file() or {file.name for file in folder.glob("*")} - {_LOCK, _UNFINISHED}:
        raise InputError(
            f"{folder} exists and xaibench didn't make it, so it is left alone. "
            "Choose a new or empty folder with --out."
        )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only writer. The lock dies with the process, so a killed run leaves none behind."""
    check_usable(folder)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is using {folder}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
