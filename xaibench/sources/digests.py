"""Digests of the code behind a class or function, with all that it imports."""

import functools
import importlib.metadata
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from xaibench.keys import digest
from xaibench.sources.freshness import outdated_import
from xaibench.sources.imports import local_imports, parse

_without_file: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_as_run: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_distributions = functools.cache(importlib.metadata.packages_distributions)
_version = functools.cache(importlib.metadata.version)
versions_in_use: dict[str, str] = {"xaibench": _version("xaibench")}
"""Of our own package, and of all libraries that a key has depended on."""


def code_digest(definition: type | Callable[..., Any]) -> str:
    """Changes with the definition's file, its local imports and the libraries that they use."""
    module = sys.modules.get(definition.__module__)
    if (file := getattr(module, "__file__", None)) is None:
        # Typed into a prompt or notebook. No file tells its code, so it matches only itself.
        return _without_file.setdefault(definition, uuid.uuid4().hex)
    as_run = _as_run.get(module) or file_digest(Path(file), definition.__module__)
    return digest(definition.__qualname__, as_run)


def note_code_as_run(module: ModuleType, path: Path) -> None:
    """For a file that was just run, so that an edit during a long run can't mislabel results."""
    _as_run[module] = file_digest(path)


def file_digest(path: Path, module: str = "") -> str:
    """Of a file's code and all that it imports. Comments and docstrings don't count."""
    sources, libraries = local_imports(path, module)
    code = {
        (_host_code if name.partition(".")[0] == "xaibench" else _running_code)(name, file)
        for name, file in (sources | {module: path}).items()
    }
    owners = _distributions()
    versions = {name: _version(name) for top in libraries for name in owners.get(top, [])}
    versions_in_use.update(versions)
    return digest(sorted(code), versions)


def _running_code(module: str, file: Path) -> str:
    # A module that was edited after its import runs other code than its file holds.
    return outdated_import(module, file) or parse(file.read_bytes()).code


# The host is imported once per process, so it is read once too.
_host_code = functools.cache(_running_code)
