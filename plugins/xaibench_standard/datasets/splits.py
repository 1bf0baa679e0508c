"""What people call the parts of a split."""

import re
from collections.abc import Iterable
from typing import Literal

Part = Literal["train", "val", "test"]

_PARTS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
# People use these for either of the held-out parts.
_HELD_OUT = {"eval", "evaluation", "holdout"}
_FILLERS = {"set", "data", "dataset", "split", "images", "imgs", "seg"}


def split_parts(names: Iterable[str]) -> dict[str, Part]:
    """The part that each name stands for, as in `Valid`, `train2017` or `test_set`, if any."""
    words = {name: _main_word(name) for name in names}
    parts = {name: _PARTS[word] for name, word in words.items() if word in _PARTS}
    held_out: Part = "val" if "test" in parts.values() else "test"
    return parts | {name: held_out for name, word in words.items() if word in _HELD_OUT}


def _main_word(name: str) -> str:
    words = re.split(r"[\W_\d]+", name.lower())
    return "".join(word for word in words if word not in _FILLERS).removesuffix("set")
