"""Telling from two classes' names which is the defect."""

import re
from collections.abc import Sequence

_GOOD = re.compile(r"ok(ay)?|good|io|pass(ed)?|accept\w*|normal|clean|healthy|intact|functional")
_DEFECT = re.compile(
    r"ng|nok|nio|bad|abnormal|scrap|(defect|fault|flaw|fail|reject|anomal|damage|disease)\w*"
)
"""No single kind of defect is listed: beside a crack, the other class may be another kind."""
_NEGATIONS = {"no", "non", "not", "without", "free"}
_NEGATED = re.compile(r"(?:non|not|no|un)(\w+)|(\w+)(?:less|free)")


def defect_among(classes: Sequence[str]) -> str | None:
    """None if the names don't tell, as for cat and dog, or crack and scratch."""
    first, second = map(_badness, classes)
    if first == second:
        # One name may be the other's negation, as in crack and no_crack.
        first, second = (not _is_negation(one, other) for one, other in (classes, classes[::-1]))
    if first == second:
        return None
    return classes[0] if first > second else classes[1]


def _is_negation(name: str, other: str) -> bool:
    joined, stem = ("".join(_words(text)) for text in (name, other))
    negated = _NEGATED.fullmatch(joined)
    return negated is not None and stem in negated.groups()


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _badness(name: str) -> int:
    """1 for a defect, −1 for a good part, 0 if unknown."""
    words = _words(name)
    badness = next(filter(None, map(_badness_of_word, words)), 0)
    return -badness if _NEGATIONS.intersection(words) else badness


def _badness_of_word(word: str) -> int:
    negated = _NEGATED.fullmatch(word)
    if negated and (stem := _badness_of_word(negated[1] or negated[2])):
        return -stem
    if _DEFECT.fullmatch(word):
        return 1
    return -1 if _GOOD.fullmatch(word) else 0
