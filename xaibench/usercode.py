"""Importing the Python files that a spec names, and fingerprinting code for keys."""

import ast
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import site
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationInfo
from pydantic_core import core_schema

from xaibench.errors import PLUGIN_ERRORS, InputError, nearest, reason
from xaibench.keys import digest
from xaibench.names import existing

_SITE_FOLDERS = {Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())}


def import_file(path: Path) -> ModuleType:
    """Run a file as it is on disk now, with the files beside it importable."""
    root, name = _placed(path)
    folders = [str(folder) for folder in dict.fromkeys([root, path.parent])]
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]
    importlib.invalidate_caches()
    # An earlier run in this process may have imported an older copy, or another folder's `utils`.
    local = {found.partition(".")[0] for found in _sources(path)[0]} - sys.stdlib_module_names
    for stale in [
        known for known in sys.modules if known.partition(".")[0] in local - {"__main__"}
    ]:
        del sys.modules[stale]
    # Named by its content, so that a worker's copy in another folder unpickles as the same module.
    module = ModuleType(f"xaibench_file_{_file_digest(path)[:12]}")
    module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    # Bytecode is validated by size and whole seconds, so a quick edit could be served stale.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    finally:
        sys.dont_write_bytecode = writes_none
    return module


def source_tree(path: Path) -> dict[str, bytes]:
    """A file, first, and all that it imports locally, by their paths below a common folder."""
    root = _placed(path)[0]
    files = [path, *_sources(path)[0].values()]
    markers = [folder / "__init__.py" for file in files for folder in file.parents]
    files += [marker for marker in markers if root in marker.parent.parents and marker.is_file()]
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def _placed(path: Path) -> tuple[Path, str]:
    """The folder from which a file can be imported, and its dotted name from there."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return root, ".".join(path.relative_to(root).with_suffix("").parts)


@functools.cache
def code_digest(definition: type | Callable[..., Any]) -> str:
    """Changes with the definition's file, its local imports and the libraries that they use."""
    file = getattr(sys.modules.get(definition.__module__), "__file__", None)
    if file is None:
        # Typed into a prompt or notebook: no file vouches for it, so it matches only itself.
        return uuid.uuid4().hex
    return digest(definition.__qualname__, _file_digest(Path(file)))


def _file_digest(path: Path) -> str:
    sources, libraries = _sources(path)
    texts = sorted(file.read_bytes().hex() for file in {path, *sources.values()})
    return digest(texts, library_versions(libraries))


def versions_in_use() -> dict[str, str]:
    """The versions of all libraries that a key has depended on, and our own."""
    return dict(sorted(_seen_versions.items()))


def library_versions(modules: set[str]) -> dict[str, str]:
    owners = _distributions()
    versions = {name: _version(name) for module in modules for name in owners.get(module, [])}
    _seen_versions.update(versions)
    return versions


_seen_versions: dict[str, str] = {"xaibench": importlib.metadata.version("xaibench")}
_distributions = functools.cache(importlib.metadata.packages_distributions)
_version = functools.cache(importlib.metadata.version)


def _sources(path: Path) -> tuple[dict[str, Path], set[str]]:
    """The local files that `path` imports, directly or not, by module; and the other imports."""
    root, module = _placed(path)
    own_package = module.partition(".")[0]
    found: dict[str, Path] = {}
    libraries: set[str] = set()
    waiting = [path]
    while waiting:
        file = waiting.pop()
        package = ".".join(file.parent.relative_to(root).parts)
        for candidates in _imports(file.read_bytes(), package):
            top = candidates[0].partition(".")[0]
            ours = top == own_package or (root not in _SITE_FOLDERS and top != "xaibench")
            name, source = _first_source(root, candidates) if ours else ("", None)
            if source is None and ours and top != own_package:  # a sibling, imported as by a script
                name, source = _first_source(path.parent, candidates)
            if source is None:
                libraries.add(top)
            elif name not in found:
                found[name] = source
                waiting.append(source)
    return found, libraries


def _first_source(root: Path, modules: tuple[str, ...]) -> tuple[str, Path | None]:
    for module in modules:
        stem = root.joinpath(*module.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return module, file
    return "", None


@functools.lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> list[tuple[str, ...]]:
    """Per imported name, the modules that could hold it, most specific first."""
    try:
        return list(_imported_names(ast.parse(source), package))
    except (SyntaxError, ValueError, ImportError):
        return []  # importing the file reports this, with its line


def _imported_names(tree: ast.AST, package: str) -> Iterator[tuple[str, ...]]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            continue
        if isinstance(node, ast.Import):
            yield from ((alias.name,) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{parent}.{alias.name}", parent) for alias in node.names)
        elif not isinstance(node, ast.expr):
            yield from _imported_names(node, package)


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
                file = _first_source(base, (source,))[1]
        except InputError as error:
            raise ValueError(str(error)) from None
        return cls(f"{file or source}:{name}")

    @property
    def file(self) -> Path | None:
        """None for an installed module."""
        source = self.rpartition(":")[0]
        return Path(source) if source.endswith(".py") else None

    def load(self) -> Callable[..., Any]:
        source, _, name = self.rpartition(":")
        try:
            module = import_file(self.file) if self.file else importlib.import_module(source)
        except PLUGIN_ERRORS as error:
            raise InputError(f"{source} failed to import: {reason(error)}", ("factory",)) from error
        callables = dict(inspect.getmembers(module, callable))
        if name not in callables:
            raise InputError(f"{source} has no '{name}'. {nearest(name, callables)}", ("factory",))
        return callables[name]

    def digest(self) -> str:
        source, _, name = self.rpartition(":")
        file = self.file or Path(inspect.getfile(importlib.import_module(source)))
        return digest(name, _file_digest(file))
