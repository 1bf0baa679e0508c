"""What the metrics keep between calls, so that the maps of one photo share costly work."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import xaibench

_Kept = TypeVar("_Kept")
_kept: WeakKeyDictionary[xaibench.Classifier, dict[str, tuple[object, Any]]] = WeakKeyDictionary()


def latest(model: xaibench.Classifier, slot: str, key: object, make: Callable[[], _Kept]) -> _Kept:
    """`make()`, unless this slot's last call had the same model and key. One model's are kept."""
    if model not in _kept:
        _kept.clear()
    slots = _kept.setdefault(model, {})
    if slot not in slots or slots[slot][0] != key:
        slots.pop(slot, None)
        slots[slot] = key, make()
    return slots[slot][1]
