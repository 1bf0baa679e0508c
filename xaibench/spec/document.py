"""Reading YAML without guessing types, and remembering the line of every value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from xaibench.errors import InputError, Where
from xaibench.names import composed

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""After aliases are expanded."""

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a no-break space here, as in text copied from a web page; type a plain one.",
    "```": "Remove the ``` lines.",
}
_INTEGER = re.compile(r"[-+]?\d{1,3}(_\d{3})+|[-+]?\d{1,100}")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Unquoted(str):
    """A bare scalar. It is text where text is expected, so a class can be called NO or 01."""

    def typed(self) -> Any:
        if _INTEGER.fullmatch(self):
            return int(self)
        return float(self) if _FLOAT.fullmatch(self) else _WORDS.get(self.lower(), str(self))


def settled(value: Any, as_text: bool = False) -> Any:
    """`value` with every bare scalar read as text, or as the number or truth that it spells."""
    if isinstance(value, Unquoted):
        return str(value) if as_text else value.typed()
    if isinstance(value, dict):
        return {key: settled(inner, as_text) for key, inner in value.items()}
    return [settled(inner, as_text) for inner in value] if isinstance(value, list) else value


@dataclass
class Document:
    """A YAML file's content, and where each value in it came from."""

    name: str
    content: Any = None
    origins: dict[Where, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as stream:
                source = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}.") from error
        if len(source) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a spec.")
        return cls.parse(source, str(path))

    @classmethod
    def parse(cls, source: bytes | str, name: str) -> "Document":
        document = cls(name)
        try:
            root = yaml.compose(source, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, name) from None
        except yaml.YAMLError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name} is not UTF-8 text ({cause}). Save it as UTF-8.") from None
        except RecursionError:
            raise InputError(f"{name} is nested more than {MAX_DEPTH} levels deep.") from None
        with document.locating_errors():
            document.content = None if root is None else document._value(root, ())
        return document

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Put the file, line and key in front of an error's message."""
        try:
            yield
        except InputError as error:
            where = error.where
            known = (where[:length] for length in range(len(where), 0, -1))
            origin = next((self.origins[part] for part in known if part in self.origins), self.name)
            key = f" ({'.'.join(map(str, where[:8]))})" if where else ""
            raise InputError(f"{origin}{key}: {error}") from error.__cause__

    def _value(self, node: yaml.Node, where: Where) -> Any:
        self._mark(where, node)
        if len(where) > MAX_DEPTH:
            raise InputError(f"This is nested more than {MAX_DEPTH} levels deep.", where)
        if len(self.origins) > MAX_VALUES:
            raise InputError(f"With its aliases expanded, this has over {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(inner, (*where, index)) for index, inner in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        if node.tag.endswith(":null"):
            return None
        quoted = isinstance(node, yaml.ScalarNode) and node.style
        return composed(node.value) if quoted else Unquoted(composed(node.value))

    def _mapping(self, node: yaml.MappingNode, where: Where) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, inner in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    "A key must be plain text. Is there a pair of braces too many?", where
                )
            place = (*where, key.value)
            if key.value in own:
                first = self.origins.pop(place).rpartition(", ")[2]
                self._mark(place, key)
                raise InputError(f"'{key.value}' is given twice, first on {first}.", place)
            self._mark(place, key)
            own[key.value] = self._value(inner, place)
        inherited = own.pop("<<", [])
        for parent in reversed(inherited if isinstance(inherited, list) else [inherited]):
            if not isinstance(parent, dict):
                raise InputError("Only mappings can be merged.", (*where, "<<"))
            merged |= parent
        return merged | own

    def _mark(self, where: Where, node: yaml.Node) -> None:
        self.origins.setdefault(where, f"{self.name}, line {node.start_mark.line + 1}")


def _syntax_error(error: yaml.MarkedYAMLError, name: str) -> InputError:
    mark = error.problem_mark
    line = mark.line + 1 if mark else 1
    problem = " ".join(filter(None, [error.context, error.problem]))
    # The cause may be invisible, and on the line before the one that fails.
    near = (mark.buffer or "").split("\n")[max(0, line - 2) : line] if mark else []
    hints = [hint for cause, hint in _HINTS.items() if cause in "".join(near)]
    if "flow" in problem and "'-'" in problem:
        hints.append("Lines with a dash can't go inside [ ]. Give every entry a line with a dash.")
    return InputError(" ".join([f"{name}, line {line}: not valid YAML: {problem}.", *hints]))
