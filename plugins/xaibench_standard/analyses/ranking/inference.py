"""Paired tests for columns of scores. NaN is a missing score, and a group is one draw."""

import math
import string
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

_FLIPS_AT_ONCE = 2048
# The usual choice in planning a study: four in five such samples would show the lead.
_POWER = 0.8


def group_totals(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per group and column, the sum and the number of values."""
    grouped = pd.DataFrame(values).groupby(groups)
    return grouped.sum().to_numpy(float), grouped.count().to_numpy(float)


def sign_flip_tests(sums: np.ndarray, flips: int, random: np.random.Generator) -> np.ndarray:
    """Two-sided p-values for columns of paired differences, summed per group.

    If two explainers are interchangeable, each group's sum is as likely to have the other sign.
    Every pattern of signs is tried if there are at most `flips`; otherwise that many at random.
    """
    exact = 2 ** len(sums) <= flips
    total = 2 ** len(sums) if exact else flips
    reach = np.abs(sums.sum(0)) - 1e-9 * np.abs(sums).sum(0)
    hits = np.zeros(sums.shape[1])
    for start in range(0, total, _FLIPS_AT_ONCE):
        numbers = np.arange(start, min(start + _FLIPS_AT_ONCE, total))
        if exact:
            bits = (numbers[:, None] >> np.arange(len(sums))) & 1
        else:
            bits = random.integers(2, size=(len(numbers), len(sums)))
        hits += (np.abs((2.0 * bits - 1) @ sums) >= reach).sum(0)
    return hits / total if exact else (hits + 1) / (total + 1)


def fewest_groups(level: float) -> int:
    """The fewest groups with which even a win in each passes a test at this level."""
    return math.ceil(math.log2(2 / level))


def groups_to_show(effect_size: float, level: float) -> float:
    """How many groups would show a lead of this many standard deviations; infinite for none."""
    from scipy.special import ndtri

    if not effect_size > 0:
        return math.inf
    critical = ndtri(1 - level / 2)
    # The last term turns the normal formula into that for Student's test (Guenther, 1981).
    count = ((critical + ndtri(_POWER)) / effect_size) ** 2 + critical**2 / 2
    return max(math.ceil(count), fewest_groups(level))


def letters(names: Sequence[str], different: Collection[tuple[str, str]]) -> dict[str, str]:
    """Two names share a letter exactly if they aren't different. The first name gets an a."""
    sets = {frozenset(names)}
    for pair in different:
        both = {one for one in sets if one.issuperset(pair)}
        sets = (sets - both) | {one - {name} for one in both for name in pair}
        sets = {one for one in sets if not any(one < other for other in sets)}
    ordered = sorted(sets, key=lambda one: sorted(map(names.index, one)))
    alphabet = string.ascii_lowercase
    marks = [
        alphabet[place % len(alphabet)] + str(place // len(alphabet) or "")
        for place in range(len(ordered))
    ]
    return {
        name: "".join(mark for mark, one in zip(marks, ordered, strict=True) if name in one)
        for name in names
    }
