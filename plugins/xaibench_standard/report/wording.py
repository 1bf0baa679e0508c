"""Numbers and findings as both the terminal and the page show them."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

_MOST_TITLED = 3
"""Of one kind of finding, on the first screen. Of those without a title, one stands for all."""
# A word that is no part of a path.
_WORD = re.compile(r"(?<![\w/])\w+(?![\w/]|\.\w)")


def with_class_names(text: str, names: dict[str, str]) -> str:
    """Each class that goes by a code gets its name: "goldfish (n01443537)"."""
    return _WORD.sub(lambda m: f"{names[m[0]]} ({m[0]})" if m[0] in names else m[0], text)


def number(value: float) -> str:
    """Three decimals, more for a small value and none for a large one; or a dash."""
    if math.isnan(value):
        return "–"
    if 0 < abs(value) < 0.01:
        return f"{value:.4f}" if abs(value) >= 0.0005 else f"{value:.1e}"
    return format(value, ".3f" if abs(value) < 100 else ".0f" if abs(value) < 1e7 else ".2e")


def interval(low: float, high: float, shown: Callable[[float], str] = number) -> str:
    """A dash where there is none, as for one photo or for values that are all the same."""
    return f"{shown(low)} to {shown(high)}" if high - low > 1e-9 * abs(high) else "–"


def claim(finding: dict[str, Any]) -> str:
    """Its title, or else its summary without the next step."""
    step = finding.get("next_step") or {}
    return str(
        finding.get("title") or finding["summary"].removesuffix(step.get("text", "")).strip()
    )


def foremost(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first few of each kind, with bad news first and the models in turn."""
    turns: dict[object, Any] = {one.get("model"): itertools.count() for one in findings}
    ranked = sorted(findings, key=lambda one: (not one.get("alarm"), next(turns[one.get("model")])))
    taken: Counter[str] = Counter()
    shown = []
    for finding in ranked:
        taken[finding["kind"]] += 1
        if taken[finding["kind"]] <= (_MOST_TITLED if finding.get("title") else 1):
            shown.append(finding)
    return shown
