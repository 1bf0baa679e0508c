"""The effect on both models of every cue that either run raised.

A cue that B's audit doesn't name may be fixed, or may just not have been proposed. So each model is
rebuilt and tried on the cues for which its run has no result.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from xaibench.contracts import Run
from xaibench_release.comparing.pair import Pair, Statement, clearly_exceeds, entries_of
from xaibench_release.comparing.rebuilding import CannotRebuild, further_findings

KIND = "shortcut"
RAISED = ("confirmed", "suspected", "unreviewed")
_FIGURES = ("verdict", "effect", "low", "high", "note")
_COLUMNS = [
    *("model", "class", "entry", "summary", "change", "worse"),
    *(f"{figure}_{side}" for side in "ab" for figure in _FIGURES),
]


@dataclass(frozen=True)
class Effect:
    """What one cue does to one model."""

    verdict: str = "untested"
    effect: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str = ""
    """Why it is untested."""

    @property
    def estimate(self) -> tuple[float, float, float]:
        return self.low, self.effect, self.high


Cue = tuple[str | None, str]
"""Its class, and its entry as JSON."""


def by_cue(pairs: list[Pair], rebuild: bool) -> pd.DataFrame:
    """A row for each pair and cue."""
    rows = []
    for pair in pairs:
        stored = [_by_cue(run.findings, model) for run, model in pair.sides]
        raised = {cue: f for side in stored for cue, f in side.items() if f["verdict"] in RAISED}
        before, after = (_effects(run, model, raised, rebuild) for run, model in pair.sides)
        for cue, finding in raised.items():
            a, b = before[cue], after[cue]
            row = {"model": pair.name, **{key: finding.get(key) for key in _COLUMNS[1:4]}}
            row["change"] = _change(a, b)
            row["worse"] = b.verdict in RAISED and clearly_exceeds(b.estimate, a.estimate)
            for side, effect in (("a", a), ("b", b)):
                row |= {f"{figure}_{side}": getattr(effect, figure) for figure in _FIGURES}
            rows.append(row)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _by_cue(findings: list[dict[str, Any]], model: str) -> dict[Cue, dict[str, Any]]:
    """A finding of format 1 has no entry, and is known by its summary."""
    return {
        (one.get("class"), json.dumps(one.get("entry", one["summary"]), sort_keys=True)): one
        for one in findings
        if one["kind"] == KIND and one.get("model") == model
    }


def _effects(
    run: Run, model: str, raised: dict[Cue, dict[str, Any]], rebuild: bool
) -> dict[Cue, Effect]:
    known = _by_cue(run.findings, model)
    notes = {cue: _obstacle(run, model, one) for cue, one in raised.items() if cue not in known}
    testable = {cue: raised[cue] for cue, obstacle in notes.items() if not obstacle}
    if testable and not rebuild:
        notes |= dict.fromkeys(testable, "it was not rebuilt")
    elif testable:
        try:
            analysis = _audit_of(run, list(testable.values()))
            known = _by_cue(further_findings(run, model, analysis), model) | known
            notes |= dict.fromkeys(testable, "it has too few photos to test that on")
        except CannotRebuild as error:
            notes |= dict.fromkeys(testable, str(error))
    return {cue: _effect(known[cue]) if cue in known else Effect(note=notes[cue]) for cue in raised}


def _obstacle(run: Run, model: str, finding: dict[str, Any]) -> str:
    """Why this one cue can't be tried on the model, if it can't. It must not stop the others."""
    if (entry := finding.get("entry")) is None:
        return "the finding is from an earlier release, which kept no entry for its cue"
    named = entry if isinstance(entry, dict) else {}
    for label in filter(None, (finding.get("class"), named.get("look_of"))):
        if label not in run.index["models"][model]["classes"]:
            return f"it has no class {label}"
    if "like" in named and named["like"] not in set(run.images.dropna(subset="width")["image"]):
        return f"its photos lack {named['like']}, which shows the cue"
    return ""


def _audit_of(run: Run, findings: list[dict[str, Any]]) -> dict[str, Any]:
    """The run's own audit, with its limit and its accepted cues, made to test just these."""
    own = next(iter(entries_of(run, "shortcuts")), {"use": "shortcuts"})
    entries = {json.dumps(one["entry"], sort_keys=True): one["entry"] for one in findings}
    classes = sorted({one["class"] for one in findings})
    return own | {"search": False, "also": list(entries.values()), "classes": classes}


def _effect(finding: dict[str, Any]) -> Effect:
    low, high = finding.get("interval", (math.nan, math.nan))
    return Effect(finding["verdict"], finding.get("effect", math.nan), low, high)


def _change(a: Effect, b: Effect) -> str:
    if "untested" in (a.verdict, b.verdict):
        return "untested"
    if b.verdict in RAISED:
        return "still there" if a.verdict in RAISED else "new"
    return {"cleared": "fixed", "accepted": "accepted"}.get(b.verdict, "undecided")


def statements(table: pd.DataFrame) -> Iterator[Statement]:
    """From one pair's rows of `by_cue`."""
    for row in table.to_dict("records"):
        cue = row["summary"].rstrip(".")
        if isinstance(row["entry"], str | dict):
            cue = f"{json.dumps(row['entry'], ensure_ascii=False)} for {row['class']}"
        sides = ". ".join(_described(row, side) for side in "ab")
        stronger = ", and clearly stronger in B" if row["worse"] else ""
        yield Statement(f"Cue {row['change']}{stronger}: {cue}. {sides}.", row["worse"])


def _described(row: dict[str, Any], side: str) -> str:
    verdict, effect, low, high, note = (row[f"{figure}_{side}"] for figure in _FIGURES)
    if verdict == "untested":
        return f"{side.upper()} is untested, as {note}"
    if pd.isna(effect):
        return f"In {side.upper()} it is {verdict}"
    return f"In {side.upper()} its effect is {effect:.0%} ({low:.0%} to {high:.0%}, {verdict})"
