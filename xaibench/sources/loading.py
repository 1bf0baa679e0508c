"""Importing the Python files and callables that a spec names."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationInfo
from pydantic_core import core_schema

from xaibench.errors import PLUGIN_ERRORS, InputError, Undefined, Unreadable, nearest, reason
from xaibench.keys import digest
from xaibench.names import existing
from xaibench.sources.digests import file_digest, note_code_as_run
from xaibench.sources.freshness import note_imports
from xaibench.sources.imports import HOST, first_source, import_root, is_library, local_imports


def import_file(path: Path) -> ModuleType:
    """Run a file as it is on disk now, with the files beside it importable."""
    root, name = import_root(path)
    folders = [str(folder) for folder in dict.fromkeys([root, path.parent])]
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
    importlib.invalidate_caches()
    # An earlier run in this process may have imported an older copy, or another folder's `utils`.
    beside = {module.partition(".")[0] for module in _imported_beside(path)} - {"__main__"}
    for stale in [known for known in sys.modules if known.partition(".")[0] in beside]:
        del sys.modules[stale]
    note_imports()
    # Named by its content, so that a worker's copy in another folder unpickles as the same module.
    module = ModuleType(f"xaibench_file_{digest(source_tree(path))[:12]}")
    module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    # Bytecode is validated by size and whole seconds, so a quick edit could be served stale.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    finally:
        sys.dont_write_bytecode = writes_none
        note_imports()
    note_code_as_run(module, path)
    return module


def source_tree(path: Path) -> dict[str, bytes]:
    """A file, first, and all that it imports from beside it, by their paths below one folder."""
    root = import_root(path)[0]
    files = [path, *_imported_beside(path).values()]
    markers = [folder / "__init__.py" for file in files for folder in file.parents]
    files += [marker for marker in markers if root in marker.parent.parents and marker.is_file()]
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def _imported_beside(path: Path) -> dict[str, Path]:
    folders = [import_root(path)[0], path.parent]
    imported = local_imports(path)[0].items()
    own = ((name, file) for name, file in imported if name.partition(".")[0] != "xaibench")
    return {name: file for name, file in own if first_source(folders, (name,))[1] == file}


def place_in_users_code(error: BaseException) -> str:
    """Where an unexpected error arose, as " (file, line N)", if that is in no library."""
    if isinstance(error, InputError | Undefined | Unreadable):
        return ""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and HOST not in file.parents and not is_library(file):
            return f" ({file.name}, line {frame.lineno})"
    return ""


class Factory(str):
    """A parameter that names a callable, as `file.py:name` or `package.module:name`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        return core_schema.with_info_after_validator_function(cls._parse, core_schema.str_schema())

    @classmethod
    def _parse(cls, text: str, info: ValidationInfo) -> "Factory":
        source, _, name = text.rpartition(":")
        if not source or not name.isidentifier():
            raise ValueError(f"'{text}' should read file.py:name or package.module:name")
        base = info.context or Path.cwd()
        try:
            if source.endswith(".py"):
                file: Path | None = existing(base / Path(source.replace("\\", "/")).expanduser())
            else:
                file = first_source([base], (source,))[1]
        except InputError as error:
            raise ValueError(str(error)) from None
        return cls(f"{file or source}:{name}")

    @property
    def file(self) -> Path | None:
        """None for an installed module."""
        source = self.rpartition(":")[0]
        return Path(source) if source.endswith(".py") else None

    def load(self) -> Callable[..., Any]:
        """Import and return the callable. Raises `InputError` if that fails."""
        source, _, name = self.rpartition(":")
        note_imports()
        try:
            module = import_file(self.file) if self.file else importlib.import_module(source)
        except PLUGIN_ERRORS as error:
            raise InputError(f"{source} failed to import: {reason(error)}", ("factory",)) from error
        callables = dict(inspect.getmembers(module, callable))
        if name not in callables:
            raise InputError(f"{source} has no '{name}'. {nearest(name, callables)}", ("factory",))
        return callables[name]

    def digest(self) -> str:
        """A digest of the callable's name and code."""
        source, _, name = self.rpartition(":")
        file = self.file or Path(inspect.getfile(importlib.import_module(source)))
        return digest(name, file_digest(file, "" if self.file else source))
