"""Telling functions apart by their code and the values they carry, for `Photos.cached`."""

import functools
import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor

from xaibench.contracts.component import Component, Parameters
from xaibench.engine.fingerprint import model_key
from xaibench.engine.jobs import Step
from xaibench.engine.scheduler import Scheduler
from xaibench.keys import digest, path_digest
from xaibench.model.predictor import BatchedPredictor
from xaibench.sources.digests import code_digest


class FunctionKeys:
    """For one run, in which each function's code and each file is read only once."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._steps: dict[object, Step] = {}
        self._digests: dict[int, tuple[object, str]] = {}
        """By `id`, each with its object, so that the id isn't given to another."""

    def of(self, function: Any) -> tuple[Step, list[object]]:
        """A step that is known by the function's code, and keys for the values that it carries.

        The step's subject is the call to make, and its result holds what that returns as "value".
        """
        inner, carried = _unwrap(function)
        code = getattr(inner, "__code__", None)
        if (place := (inner.__module__, inner.__qualname__, code)) not in self._steps:
            known_by = digest(code_digest(inner), _instructions(code))
            self._steps[place] = Step(inner.__name__, _call, lambda: known_by)
        return self._steps[place], list(map(self._key_for, carried))

    def _key_for(self, value: object) -> object:
        """None for anything that can't be told by its content, which the caller's `key` names."""
        match value:
            case BatchedPredictor():
                return model_key(value, self._scheduler)
            case tuple() | list():
                return list(map(self._key_for, value))
            case dict():
                return {digest(self._key_for(pair)) for pair in value.items()}
            case set() | frozenset():
                return {digest(self._key_for(element)) for element in value}
            case Component() | Path():
                if id(value) not in self._digests:
                    self._digests[id(value)] = value, _content_digest(value)
                return self._digests[id(value)][1]
            case int() | float() | str() | bytes() | np.generic():
                return value
            case Parameters() | Tensor() | np.ndarray():
                return value
        return _instructions(value.__code__) if inspect.isfunction(value) else None


def _call(work: Callable[[], Any]) -> dict[str, Any]:
    return {"value": work()}


def _unwrap(function: Any) -> tuple[Any, list[object]]:
    """The plain function inside a callable, and the values that it carries along."""
    carried: list[object] = []
    while isinstance(function, functools.partial):
        carried += [*function.args, *itertools.chain(*sorted(function.keywords.items()))]
        function = function.func
    if not inspect.isroutine(function):
        function = function.__call__
    if inspect.ismethod(function):
        carried.append(function.__self__)
    carried += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    carried += getattr(function, "__defaults__", None) or ()
    carried += (getattr(function, "__kwdefaults__", None) or {}).values()
    return getattr(function, "__func__", function), carried


def _content_digest(value: Component | Path) -> str:
    if isinstance(value, Component):
        return value.fingerprint()
    return path_digest(value) if value.is_file() else str(value)


def _instructions(code: object) -> object:
    """Tells two lambdas of one function apart, whichever lines they stand on."""
    if not isinstance(code, CodeType):
        return code
    return code.co_code.hex(), code.co_names, list(map(_instructions, code.co_consts))
