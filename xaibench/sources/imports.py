"""Which source files a file imports, and which libraries. Nothing is run to find out."""

import ast
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HOST = Path(__file__).parents[1]
_SITE_FOLDERS = {Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())}
_LIBRARY_FOLDERS = {*_SITE_FOLDERS, Path(sysconfig.get_path("stdlib"))}
# These reach a result only through a component's parameters, which are in its key anyway.
_COMPUTE_NOTHING = ("xaibench.spec", "xaibench.report", "xaibench.cli")

Candidates = tuple[str, ...]
"""The modules that could hold an imported name, most specific first."""


class Parsed(NamedTuple):
    """What is kept of a source file."""

    code: str
    """A digest without comments and docstrings."""
    imports: set[tuple[str, str]]
    """Each as a module and any name that is taken from it."""


def is_library(file: Path) -> bool:
    return not _LIBRARY_FOLDERS.isdisjoint(file.parents)


def import_root(path: Path) -> tuple[Path, str]:
    """The folder from which a file can be imported, and its dotted name from there."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return root, ".".join(path.relative_to(root).with_suffix("").parts)


def first_source(folders: Sequence[Path], modules: Candidates) -> tuple[str, Path | None]:
    """The first of the modules that has a file in one of the folders."""
    for folder in folders:
        for module in modules:
            stem = folder.joinpath(*module.split("."))
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if file.is_file():
                    return module, file
    return "", None


def local_imports(path: Path, module: str = "") -> tuple[dict[str, Path], set[str]]:
    """The files that `path` imports, directly or not, by module; and the libraries.

    Without its `module`'s name it is a script, whose project also imports from the script's folder.
    """
    is_script = not module or str(path.parent) in sys.path
    project = import_root(path)[0].parts
    found: dict[str, Path] = {}
    libraries: set[str] = set()
    waiting = [(module, path)]
    while waiting:
        importer, file = waiting.pop()
        in_project = is_script and file.parts[: len(project)] == project and not is_library(file)
        for name, source in _imports_of(importer, file, path.parent if in_project else None):
            if source is None:
                libraries.add(name)
            elif name not in found:
                found[name] = source
                waiting.append((name, source))
    return found, libraries


_Imports = list[tuple[str, Path | None]]


def _imports_of(module: str, file: Path, script_folder: Path | None) -> _Imports:
    """Each imported module with its file, or with None for a library."""
    package = sys.modules.get(module.partition(".")[0])
    if script_folder is None and hasattr(package, "__path__"):
        return _package_imports(file, file.stat().st_mtime_ns)
    return _direct_imports(file, script_folder)


@functools.lru_cache(maxsize=2048)
def _package_imports(file: Path, last_change: int) -> _Imports:
    """Cached, as every component of an imported package would follow the same imports again."""
    return _direct_imports(file, None)


def _direct_imports(file: Path, script_folder: Path | None) -> _Imports:
    root, module = import_root(file)
    imports: dict[str, Path | None] = {}
    for candidates in _absolute_imports(file, module.rpartition(".")[0]):
        candidates = _public_names().get(candidates[0], candidates)
        top = candidates[0].partition(".")[0]
        if top in sys.stdlib_module_names or candidates[0].startswith(_COMPUTE_NOTHING):
            continue
        folders = [HOST.parent] if top == "xaibench" else []
        # The neighbours of an installed package are libraries, and go by their versions.
        if top == module.partition(".")[0] or root not in _SITE_FOLDERS:
            folders += filter(None, [root, script_folder])
        name, source = first_source([*folders, *_imported_from(top)], candidates)
        imports[name or top] = source
    return list(imports.items())


def _imported_from(top: str) -> list[Path]:
    """Where a module lies that is no library, such as a helper put on `sys.path`."""
    file = getattr(sys.modules.get(top), "__file__", None)
    if top and top not in sys.modules:  # imported inside a function that hasn't run yet
        spec = importlib.util.find_spec(top)
        file = spec.origin if spec and spec.has_location else None
    return [import_root(Path(file))[0]] if file and not is_library(Path(file)) else []


@functools.cache
def _public_names() -> dict[str, Candidates]:
    """A name such as `xaibench.overlay` stands for the module that defines it."""
    imports = _absolute_imports(HOST / "__init__.pyi", "xaibench")
    return {f"xaibench.{one[0].rpartition('.')[2]}": one for one in imports}


def _absolute_imports(file: Path, package: str) -> Iterator[Candidates]:
    for module, name in parse(file.read_bytes()).imports:
        with suppress(ImportError):  # a relative import that leads nowhere
            parent = importlib.util.resolve_name(module, package)
            yield (f"{parent}.{name}", parent) if name else (parent,)


@functools.lru_cache(maxsize=1024)
def parse(source: bytes) -> Parsed:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing the file reports this, with its line.
        return Parsed(hashlib.sha256(source).hexdigest(), set())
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
    code = ast.dump(tree, annotate_fields=False)
    return Parsed(hashlib.sha256(code.encode()).hexdigest(), imports)


def _is_docstring(line: ast.AST) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
