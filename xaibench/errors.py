"""What can go wrong, and how it is told."""

import difflib
import importlib.util
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

Where = tuple[str | int, ...]


class InputError(Exception):
    """A bad spec or input. The command line prints the message and exits with 2.

    Raise it from a component to stop a run with a message for the user. `where` is the path of keys
    to the setting at fault, such as `("classes",)`, from which the message gets its line.
    """

    def __init__(self, message: str, where: Where = ()) -> None:
        super().__init__(message)
        self.where = where


class Undefined(Exception):
    """Raise this where no value exists, as for a constant map or an empty mask."""

    status = "undefined"
    """What the result's row then says."""


class NotFinite(Undefined):
    """A result with NaN in it. Unlike other undefined results, it is tried again on resume."""


class NotApplicable(Exception):
    """Raise this where a pairing makes no sense, as for a ReLU rule on a network without ReLU."""

    status = "not-applicable"
    """What the result's row then says."""


class Unreadable(Exception):
    """A photo can't be used. It is skipped, named and counted."""


class CannotStore(BaseException):
    """The run folder can't be written, as on a full disk.

    Not an `Exception`, so that no guard around a plugin records it as that plugin's failure.
    """


# Research code calls sys.exit on errors; that must not end a run either.
PLUGIN_ERRORS = (Exception, SystemExit)


def reason(error: BaseException) -> str:
    """One line for a note. Foreign exceptions keep their type, which is often half the message."""
    text = " ".join(str(error).split())
    ours = isinstance(error, InputError | Undefined | NotApplicable | Unreadable)
    return text if ours else f"{type(error).__name__}: {text}".removesuffix(": ")


@contextmanager
def as_input_error(what_failed: str) -> Iterator[None]:
    """For a plugin's call without which nothing can go on."""
    try:
        yield
    except InputError:
        raise
    except PLUGIN_ERRORS as error:
        raise InputError(f"{what_failed}. {reason(error)}") from error


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Names joined by commas, cut short after `limit`."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest if texts else "none"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def yaml_line(value: object) -> str:
    """As it stands in a spec, on one line."""
    import yaml

    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    ).strip()
    # JSON is YAML too, and keeps a line break in a name from breaking the line.
    return text[1:-1] if text.isprintable() else json.dumps(value)


def nearest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid name, or lists them."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if close:
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    return f"Choose from: {listing(sorted(by_lower_case.values()), 30)}." if by_lower_case else ""


def check_among(names: Iterable[str | None], valid: Iterable[str], what: str, *where: str) -> None:
    """Raise `InputError` for the first name that is no `what`, and offer the nearest that is."""
    known = set(valid)
    for name in names:
        if name is not None and name not in known:
            raise InputError(f"'{name}' is no {what}. {nearest(name, known)}".strip(), where)


def need_extra(extra: str, *modules: str) -> None:
    """Raise `InputError`, with the install command, unless the modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"This needs {module}, which is not installed. "
                f'In your clone of xaibench, run: pip install ".[{extra}]"'
            )
