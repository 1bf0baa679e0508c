"""The text of docs/python.md: the public names, with their signatures and docstrings.

It reads the source, as the docstrings of attributes don't exist at run time.
"""

import ast
import functools
import inspect
import itertools
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The top-level names in reading order. Any that isn't listed here follows under "Other names".
TOPICS = {
    "Running and reading results": "run open_run compare Run Comparison explain score predictor",
    "Errors": "InputError Undefined NotApplicable",
    "Explainers and metrics": "Explainer Metric Mask Case Attribution Score top_share",
    "Analyses": "Analysis Evidence Text Table Figure Finding KeyFigure NextStep Gap File "
    "summarise subplots draw_bars overlay",
    "Datasets, models and tasks": "Dataset Item Photo read_photo Model Network Preprocessing "
    "Trainer Task",
}
SUBMODULES = [
    f"xaibench.{name}"
    for name in (
        "contracts",
        "image",
        "plot",
        "stats",
        "testing",
        "errors",
        "wording",
        "names",
        "keys",
        "devices",
    )
]
INTRODUCTION = """# Python reference

Generated from the docstrings by `python tests/make_reference.py`.
[own-model.md](own-model.md#from-python) and [plugins.md](plugins.md) show these names in use.
"""


@functools.cache
def parsed(module):
    """A module's statements. A package's stub wins, as that lists its public names."""
    path = ROOT.joinpath(*module.split("."))
    files = (path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py"))
    file = next(file for file in files if file.exists())
    return ast.parse(file.read_text("utf-8")), file.stem == "__init__"


def definitions(statements):
    """What the statements define, by name: the statement and its docstring."""
    found = {}
    for node, following in itertools.pairwise([*statements, None]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            name = ast.unparse(target).removeprefix("self.")
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            if name.isidentifier():
                found[name] = node, inspect.cleandoc(following.value.value) if is_text else ""
    return found


def imports(module):
    """The module that each name imported from xaibench comes from."""
    return {
        alias.name: f"{module}.{node.module}" if node.level else node.module
        for node in parsed(module)[0].body
        if isinstance(node, ast.ImportFrom) and node.module
        if node.level or node.module.startswith("xaibench")
        for alias in node.names
    }


def home(module, name):
    """The module that defines a name, or None if it isn't xaibench's."""
    if name in definitions(parsed(module)[0].body):
        return module
    return home(imports(module)[name], name) if name in imports(module) else None


def public_names(module):
    tree, is_package = parsed(module)
    names = imports(module) if is_package else definitions(tree.body)
    return [name for name in names if not name.startswith("_")]


def signature(function):
    """The parameters without `self`, and the result's type."""
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    parameters = re.sub(r"(?<=\S)=(?=\S)", " = ", parameters)
    return f"({parameters}) -> {ast.unparse(function.returns)}"


def member_row(owner, name, node, text):
    if isinstance(node, ast.FunctionDef):
        decorators = {ast.unparse(one) for one in node.decorator_list}
        is_property = decorators & {"property", "cached_property"}
        shape = f": {ast.unparse(node.returns)}" if is_property else signature(node)
        text += " **Subclasses must implement it.**" if "abstractmethod" in decorators else ""
    elif isinstance(node, ast.AnnAssign):
        shape = f": {ast.unparse(node.annotation)}"
        is_default = node.value and not isinstance(node.value, ast.Call)
        shape += f" = {ast.unparse(node.value)}" if is_default else ""
    else:
        shape = ""
    cells = (f"`{owner}.{name}{shape}`", " ".join(text.split()))
    return "| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells))


def members(cls):
    """A class's public members, with the attributes that its `__init__` documents."""
    found = definitions(cls.body)
    if "__init__" in found:
        assigned = definitions(found["__init__"][0].body)
        found = {name: entry for name, entry in assigned.items() if entry[1]} | found
    return {
        name: entry
        for name, entry in found.items()
        if name == "__call__" or not (name.startswith("_") or name == "model_config")
    }


class Page:
    """Describes each name once, where it is first met."""

    def __init__(self):
        self.lines = [INTRODUCTION.rstrip()]
        self._shown = {}
        modules = ["xaibench", *SUBMODULES]
        self._public = {(home(one, name), name) for one in modules for name in public_names(one)}

    def section(self, title, names, *modules):
        """Each name is taken from the first of the modules that offers it."""
        self.lines += ["", f"## {title}"]
        for name in names:
            module = next(one for one in modules if name in public_names(one))
            if (place := (home(module, name), name)) not in self._shown:
                self._shown[place] = name
                self._describe(f"{module}.{name}", *place)

    def _describe(self, path, module, name):
        node, text = definitions(parsed(module)[0].body)[name]
        self.lines += ["", f"### `{path}`"]
        if isinstance(node, ast.FunctionDef):
            self.lines += ["", f"`{name}{signature(node)}`"]
        elif not isinstance(node, ast.ClassDef):
            self.lines += ["", f"`{ast.unparse(node)}`"]
        if text:
            self.lines += ["", text]
        if isinstance(node, ast.ClassDef):
            self._describe_members(module, node)

    def _describe_members(self, module, cls):
        found = members(cls)
        for base in map(ast.unparse, cls.bases):
            place = (home(module, base), base)
            if place in self._public:
                self.lines += ["", f"A subclass of `{base}`."]
            elif place in self._shown:
                other = self._shown[place]
                self.lines += ["", f"It also has the tables, maps and findings of a `{other}`."]
            elif place[0]:
                # A base without a public name is shown as part of its first subclass.
                self._shown[place] = cls.name
                found |= members(definitions(parsed(place[0])[0].body)[base][0])
        if found:
            owner = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.name).lower()
            self.lines += ["", "| Member | Meaning |", "|---|---|"]
            self.lines += [member_row(owner, name, *entry) for name, entry in found.items()]


def python_reference():
    page = Page()
    for title, names in TOPICS.items():
        page.section(title, names.split(), "xaibench", "xaibench.contracts")
    page.section("Other names", public_names("xaibench"), "xaibench")
    for module in SUBMODULES:
        page.section(f"The module `{module}`", public_names(module), module)
    return "\n".join(page.lines) + "\n"
