"""`xaibench new-plugin`: a package to start from."""

import importlib.util
import keyword
import re
from pathlib import Path
from string import Template

from xaibench import InputError, hookimpl

_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "plugin.py.in": "$module/__init__.py",
    "test_plugin.py.in": "tests/test_$module.py",
}


@hookimpl
def xaibench_new_plugin(name: str, folder: Path) -> Path:
    """Write the package `name` into a new folder inside `folder`, and return that."""
    module, root = name.lower().replace("-", "_"), folder / name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(
            f"'{name}' can't name a package. Start with a letter, and use letters, digits and "
            "single hyphens or underscores, as in my-plugin."
        )
    if root.exists():
        raise InputError(f"{root} exists already. Choose another name, or remove it.")
    if keyword.iskeyword(module) or module == "tests" or importlib.util.find_spec(module):
        raise InputError(f"Python already uses the name '{module}'. Choose another.")
    words = {"name": module.replace("_", "-"), "module": module}
    try:
        for template, place in _FILES.items():
            text = (Path(__file__).parent / "templates" / template).read_text("utf-8")
            file = root / Template(place).substitute(words)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(Template(text).substitute(words), "utf-8")
    except OSError as error:
        raise InputError(f"{root} can't be written: {error.strerror}.") from error
    return root
