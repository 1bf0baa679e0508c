"""Digests, and the record of what a job reads while it runs."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

# One per running job, the innermost last. Not per thread, so that a plugin's threads count too.
_reads: list[set[str]] = []


def digest(*parts: object) -> str:
    """A key for JSON-like values, dataclasses, sets and arrays."""
    text = json.dumps(parts, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, torch.Tensor):
        dense = value.dequantize() if value.is_quantized else value.to_dense()
        data = dense.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return f"{value.dtype}{tuple(value.shape)}{hashlib.sha256(data.data).hexdigest()}"
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return repr(value)


def seed_from(*parts: object) -> int:
    """A seed that depends on these values alone."""
    return int(digest(*parts)[:15], 16)


def shuffled(names: Iterable[str], *seed: object) -> list[str]:
    """In an order that depends on `seed` alone, and in which one more name moves no other."""
    return sorted(names, key=lambda name: digest(*seed, name))


def path_digest(path: Path, above: frozenset[Path] = frozenset()) -> str:
    """The SHA-256 of a file, or a digest of all below a folder, also behind links."""
    if not path.is_dir():
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    above |= {path.resolve()}
    entries = [one for one in sorted(path.iterdir()) if one.exists() and one.resolve() not in above]
    return digest([(entry.name, path_digest(entry, above)) for entry in entries])


def note_read(*names: str) -> None:
    """Note that the running job, if there is one, has read these inputs."""
    if _reads:
        _reads[-1].update(names)


@contextmanager
def recording() -> Iterator[set[str]]:
    """Collect what is read in the block, apart from what any block around it reads."""
    _reads.append(set())
    try:
        yield _reads[-1]
    finally:
        _reads.pop()
