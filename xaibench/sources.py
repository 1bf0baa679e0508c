"""The source files behind a class or function, and a digest of what they do."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import site
import sys
import sysconfig
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from xaibench.errors import InputError, Undefined, Unreadable
from xaibench.imports import outdated_import
from xaibench.keys import digest

_HOST = Path(__file__).parent
_SITE_FOLDERS = {Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())}
_LIBRARY_FOLDERS = {*_SITE_FOLDERS, Path(sysconfig.get_path("stdlib"))}
# These reach a result only through a component's parameters, which are in its key anyway.
_COMPUTE_NOTHING = ("xaibench.spec", "xaibench.report", "xaibench.cli")

Import = tuple[str, ...]
"""The modules that could hold an imported name, most specific first."""
_typed_in: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_as_run: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_distributions = functools.cache(importlib.metadata.packages_distributions)
_version = functools.cache(importlib.metadata.version)
versions_in_use: dict[str, str] = {"xaibench": _version("xaibench")}
"""Of our own package, and of all libraries that a key has depended on."""


def code_digest(definition: type | Callable[..., Any]) -> str:
    """Changes with the definition's file, its local imports and the libraries that they use."""
    module = sys.modules.get(definition.__module__)
    if (file := getattr(module, "__file__", None)) is None:
        # Typed into a prompt or notebook: no file vouches for it, so it matches only itself.
        return _typed_in.setdefault(definition, uuid.uuid4().hex)
    as_run = _as_run.get(module) or file_digest(Path(file), definition.__module__)
    return digest(definition.__qualname__, as_run)


def note_code_as_run(module: ModuleType, path: Path) -> None:
    """For a file that was just run, so that an edit during a long run can't mislabel results."""
    _as_run[module] = file_digest(path)


def file_digest(path: Path, module: str = "") -> str:
    """Of a file's code and all that it imports. Comments and docstrings don't count."""
    sources, libraries = local_imports(path)
    code = {
        (_host_code if _is_host(file) else _running_code)(name, file)
        for name, file in (sources | {module: path}).items()
    }
    owners = _distributions()
    versions = {name: _version(name) for top in libraries for name in owners.get(top, [])}
    versions_in_use.update(versions)
    return digest(code, versions)


def _running_code(module: str, file: Path) -> str:
    # A module that was edited after its import runs other code than its file holds.
    return outdated_import(module, file) or _parsed(file.read_bytes())[0]


def place_in_users_code(error: BaseException) -> str:
    """Where an unexpected error arose, as " (file, line N)", if that is in no library."""
    if isinstance(error, InputError | Undefined | Unreadable):
        return ""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and not _is_host(file) and _LIBRARY_FOLDERS.isdisjoint(file.parents):
            return f" ({file.name}, line {frame.lineno})"
    return ""


def import_root(path: Path) -> tuple[Path, str]:
    """The folder from which a file can be imported, and its dotted name from there."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return root, ".".join(path.relative_to(root).with_suffix("").parts)


def local_imports(path: Path) -> tuple[dict[str, Path], set[str]]:
    """The files that `path` imports, directly or not, by module; and the libraries."""
    found: dict[str, Path] = {}
    libraries: set[str] = set()
    waiting = [path]
    while waiting:
        file = waiting.pop()
        for name, source in _imports_of(file, path.parent).items():
            if source is None:
                libraries.add(name)
            elif name not in found:
                found[name] = source
                waiting.append(source)
    return found, libraries


def _imports_of(file: Path, script_folder: Path) -> dict[str, Path | None]:
    if _is_host(file):
        return _host_imports(file)
    if import_root(file)[1].startswith("xaibench_"):
        return _bundle_imports(file, file.read_bytes())
    return _direct_imports(file, script_folder)


@functools.lru_cache(maxsize=1024)
def _bundle_imports(file: Path, content: bytes) -> dict[str, Path | None]:
    """Each of a bundle's components would follow the same imports again."""
    return _direct_imports(file, file.parent)


def _direct_imports(file: Path, *script_folders: Path) -> dict[str, Path | None]:
    """Each module's file, or None for a library."""
    root, module = import_root(file)
    imports: dict[str, Path | None] = {}
    for candidates in _absolute_imports(file, module.rpartition(".")[0]):
        candidates = _public_names().get(candidates[0], candidates)
        top = candidates[0].partition(".")[0]
        if top in sys.stdlib_module_names or candidates[0].startswith(_COMPUTE_NOTHING):
            continue
        folders = [_HOST.parent] if top == "xaibench" else []
        if script_folders and (top == module.partition(".")[0] or root not in _SITE_FOLDERS):
            folders += [root, *script_folders]
        name, source = first_source([*folders, *_imported_from(top)], candidates)
        imports[name or top] = source
    return imports


def _is_host(file: Path) -> bool:
    return str(file).startswith(f"{_HOST}{os.sep}")


# The host is imported once per process, so it is read once too.
_host_imports, _host_code = functools.cache(_direct_imports), functools.cache(_running_code)


def first_source(folders: list[Path], modules: Import) -> tuple[str, Path | None]:
    """The first of the modules that has a file in one of the folders."""
    for folder in folders:
        for module in modules:
            stem = folder.joinpath(*module.split("."))
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if file.is_file():
                    return module, file
    return "", None


def _imported_from(top: str) -> list[Path]:
    """Where a module lies that is no library, such as a helper put on `sys.path`."""
    file = getattr(sys.modules.get(top), "__file__", None)
    if top and top not in sys.modules:  # imported inside a function that hasn't run yet
        spec = importlib.util.find_spec(top)
        file = spec.origin if spec and spec.has_location else None
    if not file or not _LIBRARY_FOLDERS.isdisjoint(Path(file).parents):
        return []
    return [import_root(Path(file))[0]]


@functools.cache
def _public_names() -> dict[str, Import]:
    """`xaibench.overlay` stands for the module that defines it."""
    imports = _absolute_imports(_HOST / "__init__.pyi", "xaibench")
    return {f"xaibench.{one[0].rpartition('.')[2]}": one for one in imports}


def _absolute_imports(file: Path, package: str) -> Iterator[Import]:
    for module, name in _parsed(file.read_bytes())[1]:
        with suppress(ImportError):  # a relative import that leads nowhere
            parent = importlib.util.resolve_name(module, package)
            yield (f"{parent}.{name}", parent) if name else (parent,)


@functools.lru_cache(maxsize=1024)
def _parsed(source: bytes) -> tuple[str, set[tuple[str, str]]]:
    """A digest of the code alone, and each import as a module and any name taken from it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source), set()  # importing the file reports this, with its line
    imports: set[tuple[str, str]] = set()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)]
        if isinstance(node, ast.Import):
            imports |= {(alias.name, "") for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            imports |= {(module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "xaibench":
            imports.add(("xaibench", node.attr))
    return hashlib.sha256(ast.dump(tree, annotate_fields=False).encode()).hexdigest(), imports


def _is_docstring(line: ast.AST) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
