"""Replacing files safely."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from xaibench.errors import CannotStore

UNFINISHED = ".xaibench-part"


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """A reader, or a run that is killed, sees the old file or the new one, never half of one.

    A durable file also survives a power cut. Stored arrays needn't, as they have checksums.
    """
    part = path.with_name(UNFINISHED)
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


def plain_number(number: Any) -> Any:
    """For JSON. Plugins hand over numpy's and torch's numbers as readily as Python's."""
    return number.tolist()


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    text = json.dumps(value, indent=indent, default=plain_number)
    write_atomically(path, text.encode() + b"\n", durable=True)
