"""`--set a.b=VALUE`."""

from typing import Any

from xaibench.errors import InputError, Where, nearest
from xaibench.spec.document import Document


def apply_override(document: Document, assignment: str) -> None:
    """Set one value. In a list, a step is an entry's position, id or name."""
    path, equals, text = assignment.partition("=")
    origin = f"--set {assignment}"
    if not equals or not all(path.split(".")):
        raise InputError(f"{origin}: expected KEY=VALUE, such as sample.per_class=2.")
    value = Document.parse(text, origin).content
    container: Any = document.content
    where: Where = ()
    *steps, last = path.split(".")
    for step in steps:
        place = _place(container, step, origin)
        inner = container[place] if isinstance(container, list) else container.get(place)
        if not isinstance(inner, dict | list):
            is_component = inner is not None and (*where, place) != ("sample",)
            container[place] = inner = {"use": inner} if is_component else {}
        container, where = inner, (*where, place)
    place = _place(container, last, origin)
    container[place], where = value, (*where, place)
    document.origins = {
        known: line for known, line in document.origins.items() if known[: len(where)] != where
    } | {where: origin}


def _place(container: dict[str, Any] | list[Any], step: str, origin: str) -> Any:
    if isinstance(container, dict):
        return step
    if step.isdecimal() and int(step) < len(container):
        return int(step)
    for keys in (("id", "use"), ("use", "id")):
        names = [_name(entry, keys) for entry in container]
        if names.count(step) == 1:
            return names.index(step)
    ids = [_name(entry, ("id", "use")) for entry in container]
    raise InputError(f"{origin}: '{step}' picks no single entry of that list. {nearest(step, ids)}")


def _name(entry: Any, keys: tuple[str, str]) -> str:
    return str(entry.get(keys[0], entry.get(keys[1])) if isinstance(entry, dict) else entry)
