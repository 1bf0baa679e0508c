"""Filling a parameter class from YAML values, with one readable error."""

import typing
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from xaibench.contracts.component import Component
from xaibench.errors import InputError, Where, nearest
from xaibench.names import existing
from xaibench.spec.document import Unquoted, settled

Built = TypeVar("Built", bound=BaseModel)
ComponentMaker = Callable[[type[Component], Any], Component]


class Inside:
    """Marks errors raised in its block as lying below a key of the spec."""

    def __init__(self, *where: str | int) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            error.where = (*self._where, *error.where)


def validate(
    cls: type[Built],
    given: Any,
    base: Path,
    make_component: ComponentMaker | None = None,
    other_keys: tuple[str, ...] = (),
) -> Built:
    """`base` is the folder that paths are relative to; `other_keys` are offered as hints."""
    if not isinstance(given, dict):
        raise InputError(f"Expected keys with values here, not {settled(given)!r}.")
    fields = {field.alias or name: field for name, field in cls.model_fields.items()}
    values = {}
    for key, value in given.items():
        with Inside(key):
            if key not in fields:
                owner = f" for '{cls.name}'" if issubclass(cls, Component) else ""
                hint = nearest(key, [*fields, *other_keys])
                raise InputError(f"Unknown key {key!r}{owner}. {hint}")
            values[key] = _prepared(value, fields[key].annotation, base, make_component)
    try:
        return cls.model_validate(values, context=base)
    except ValidationError as error:
        raise _as_input_error(cls, error.errors()) from None


def _prepared(value: Any, annotation: Any, base: Path, make: ComponentMaker | None) -> Any:
    """A YAML value in the form that a field takes: a component, a path, text or a number."""
    types = _types_in(annotation) - {NoneType}
    keys = set(value) if isinstance(value, dict) else set()
    # In a union of parameter classes: the one that has most of the keys, then the fewest others.
    nested = max(
        (cls for cls in sorted(types, key=str) if issubclass(cls, BaseModel)),
        key=lambda cls: (len(keys & cls.model_fields.keys()), -len(cls.model_fields)),
        default=None,
    )
    if value is None or isinstance(value, BaseModel):
        return value
    if isinstance(value, list) and (nested or Path in types):
        prepared = []
        for index, element in enumerate(value):
            with Inside(index):
                prepared.append(_prepared(element, annotation, base, make))
        return prepared
    if nested and make and issubclass(nested, Component):
        return make(nested, value)
    if nested and isinstance(value, dict):
        return validate(nested, value, base, make)
    if types == {Path} and isinstance(value, str | Path):
        return existing(base / Path(str(value).replace("\\", "/")).expanduser())
    textual = bool(types) and all(issubclass(cls, str) for cls in types)
    if not textual and isinstance(value, Unquoted) and isinstance(value.typed(), bool):
        # pydantic would read `patch: yes` as 1.
        textual = not types & {bool, object}
    return settled(value, as_text=textual)


def _types_in(annotation: Any) -> set[type]:
    """The plain types in an annotation, through its unions and containers."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return {type(choice) for choice in arguments}
    if origin is Annotated:
        return _types_in(arguments[0])
    if arguments:
        return set().union(*(_types_in(inner) for inner in arguments if inner is not Ellipsis))
    return {annotation if isinstance(annotation, type) and annotation is not Any else object}


def _as_input_error(cls: type[BaseModel], errors: list[ErrorDetails]) -> InputError:
    first = errors[0]
    where: Where = first["loc"][:1]
    if first["type"] == "missing" and len(first["loc"]) == 1:
        field = cls.model_fields.get(str(where[0]))
        meaning = field.description if field and field.description else ""
        return InputError(f"'{where[0]}' is required. {meaning}".strip())
    if first["type"] == "value_error":
        said = first["msg"].removeprefix("Value error, ")
        return InputError(said if said.endswith((".", "?")) else f"{said}.", where)
    alternatives = dict.fromkeys(error["msg"] for error in errors if error["loc"][:1] == where)
    message = " or ".join(text.removeprefix("Input should be ") for text in alternatives)
    message = f"Expected {message}" if first["msg"].startswith("Input should be") else message
    return InputError(f"{message}, but got {first['input']!r}.", where)
