"""What all components share: a name, and fields that are their parameters."""

import inspect
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from xaibench.keys import digest, path_digest
from xaibench.usercode import Factory, code_digest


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
    not_in_key: ClassVar[tuple[str, ...]] = ()
    """The fields that change no result."""

    @classmethod
    def summary(cls) -> str:
        """The first paragraph of the docstring."""
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())

    def entry(self) -> dict[str, Any]:
        """The spec entry that makes this component, with every default spelled out."""
        nested = {field: value.entry() for field, value in self if isinstance(value, Component)}
        plain = self.model_dump(mode="json", by_alias=True, exclude=set(nested))
        return {"use": self.name, **plain, **nested}

    def fingerprint(self, file_contents: bool = True) -> str:
        """A digest of the code, the parameters and the files that they name."""
        parameters = {
            field: _keyed(value, file_contents)
            for field, value in self
            if field not in self.not_in_key
        }
        return digest(self.name, class_digest(type(self)), parameters)


def class_digest(cls: type[Component]) -> str:
    own = [base for base in cls.__mro__ if issubclass(base, Component)]
    return digest([code_digest(base) for base in own if not _in_host(base)])


def _in_host(cls: type) -> bool:
    return cls.__module__.startswith("xaibench.")


def _keyed(value: object, file_contents: bool) -> object:
    match value:
        case Component():
            return value.fingerprint(file_contents)
        case Factory():
            return value.digest()
        case Path() if file_contents:
            return path_digest(value)
        case list() | tuple():
            return [_keyed(element, file_contents) for element in value]
        case set() | frozenset():
            return sorted(digest(_keyed(element, file_contents)) for element in value)
        case dict() | BaseModel():
            return {str(key): _keyed(inner, file_contents) for key, inner in dict(value).items()}
    return value
