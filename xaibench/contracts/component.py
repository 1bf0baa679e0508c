"""What all components share: a name, and fields that are their parameters."""

import inspect
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from xaibench.keys import digest, path_digest
from xaibench.sources.digests import code_digest
from xaibench.sources.loading import Factory


class Parameters(BaseModel):
    """Validated, immutable settings that reject unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )


class Component(Parameters):
    """A named, configurable part of a run.

    A `Path` field is relative to the spec and must exist. A field typed as another kind of
    component, such as `source: Dataset`, takes a spec entry.
    """

    name: ClassVar[str]
    """What a spec calls it, as in `use: NAME`."""
    not_in_key: ClassVar[tuple[str, ...]] = ()
    """The fields that change none of this component's stored results."""

    @classmethod
    def summary(cls) -> str:
        """The first paragraph of the docstring."""
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())

    @classmethod
    def code(cls) -> str:
        """A digest of the code of this class and of its bases."""
        lineage = [base for base in cls.__mro__ if issubclass(base, Component)]
        # One class per file is enough. The host's own bases are among those files' imports.
        by_file = {base.__module__: base for base in reversed(lineage)}
        return digest([code_digest(c) for m, c in by_file.items() if not m.startswith("xaibench.")])

    def downloads(self) -> list[str]:
        """The published weights that it asks for, which `xaibench check` lists."""
        return []

    def entry(self) -> dict[str, Any]:
        """The spec entry that makes this component, with every default spelled out."""
        nested = {field: value.entry() for field, value in self if isinstance(value, Component)}
        plain = self.model_dump(mode="json", by_alias=True, exclude=set(nested))
        return {"use": self.name, **plain, **nested}

    def fingerprint(self, folders: bool = True) -> str:
        """A digest of the code, the parameters, and the files and `folders` that they name."""
        fields = {field: value for field, value in self if field not in self.not_in_key}
        return digest(self.name, self.code(), _by_content(fields, folders))


def _by_content(value: object, folders: bool) -> object:
    match value:
        case Component():
            return value.fingerprint(folders)
        case Factory():
            return value.digest()
        case Path():
            return path_digest(value) if folders or value.is_file() else None
        case list() | tuple():
            return [_by_content(element, folders) for element in value]
        case set() | frozenset():
            return {digest(_by_content(element, folders)) for element in value}
        case dict() | BaseModel():
            return {str(key): _by_content(inner, folders) for key, inner in dict(value).items()}
    return value
