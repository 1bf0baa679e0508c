"""Digests, and the record of what a computation read while it ran."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch

_reads: ContextVar[set[str]] = ContextVar("reads")


def digest(*parts: object) -> str:
    """A key for JSON-like values and tensors."""
    text = json.dumps(parts, sort_keys=True, default=_stand_in)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _stand_in(value: object) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{value.dtype}{tuple(value.shape)}{hashlib.sha256(data.data).hexdigest()}"


def seed_from(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)


def path_digest(path: Path) -> str:
    """The SHA-256 of a file, or a digest of all files below a folder."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return digest([(file.relative_to(path).as_posix(), path_digest(file)) for file in files])
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def open_reads() -> set[str]:
    """The names of the optional inputs that the running computation has read. Add to it."""
    return _reads.get(set())


@contextmanager
def recording_reads() -> Iterator[set[str]]:
    reads: set[str] = set()
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)
