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
from xaibench.errors import yaml_line
from xaibench_release.comparing.pair import Pair, Statement, clearly_exceeds, entries_of
from xaibench_release.comparing.rebuilding import CannotRebuild, further_findings

KIND = "shortcut"
RAISED = ("confirmed", "suspected", "unreviewed")
_PLAIN_AUDIT = {"use": "shortcuts"}
_FIGURES = ("verdict", "effect", "low", "high", "note")
_COLUMNS = [
    *("model", "class", "entry", "description", "change", "worse"),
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
        audits = [entries_of(run, "shortcuts") for run, _ in pair.sides]
        # A run without an audit of its own is tested with the other's settings.
        before, after = (
            _effects(run, model, raised, [*own, *other, _PLAIN_AUDIT][0] if rebuild else None)
            for (run, model), own, other in zip(pair.sides, audits, audits[::-1], strict=True)
        )
        for cue, finding in raised.items():
            a, b = before[cue], after[cue]
            row = {"model": pair.name, "class": finding.get("class"), "entry": finding.get("entry")}
            row["description"] = finding.get("details", {}).get("description", finding["summary"])
            row |= {"change": _change(a, b), "worse": _is_worse(a, b)}
            for side, effect in (("a", a), ("b", b)):
                row |= {f"{figure}_{side}": getattr(effect, figure) for figure in _FIGURES}
            rows.append(row)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _by_cue(findings: list[dict[str, Any]], model: str) -> dict[Cue, dict[str, Any]]:
    """A finding of format 1 has no entry, and is known by its summary."""
    found: dict[Cue, dict[str, Any]] = {}
    for one in findings:
        if one["kind"] == KIND and one.get("model") == model:
            entry = json.dumps(one.get("entry", one["summary"]), sort_keys=True)
            found.setdefault((one.get("class"), entry), one)  # the gravest comes first
    return found


def _effects(
    run: Run, model: str, raised: dict[Cue, dict[str, Any]], audit: dict[str, Any] | None
) -> dict[Cue, Effect]:
    """Those that the run has stored; and with an `audit` to test them by, the others too."""
    known = _by_cue(run.findings, model)
    notes = {cue: _obstacle(run, model, one) for cue, one in raised.items() if cue not in known}
    testable = {cue: raised[cue] for cue, obstacle in notes.items() if not obstacle}
    if audit is None:
        notes |= dict.fromkeys(testable, "it was not rebuilt")
    elif testable:
        try:
            analysis = _testing_only(audit, list(testable.values()))
            known = _by_cue(further_findings(run, model, analysis), model) | known
            notes |= dict.fromkeys(testable, "too few of its photos show the cue")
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


def _testing_only(audit: dict[str, Any], findings: list[dict[str, Any]]) -> dict[str, Any]:
    """An audit's entry, with its limit and its accepted cues, made to test just these."""
    entries = {json.dumps(one["entry"], sort_keys=True): one["entry"] for one in findings}
    classes = sorted({one["class"] for one in findings})
    cues = {"search": False, "irrelevant": [], "also": list(entries.values())}
    return audit | cues | {"classes": classes}


def _effect(finding: dict[str, Any]) -> Effect:
    low, high = finding.get("interval", (math.nan, math.nan))
    return Effect(finding["verdict"], finding.get("effect", math.nan), low, high)


def _change(a: Effect, b: Effect) -> str:
    if "untested" in (a.verdict, b.verdict):
        return "untested"
    if b.verdict in RAISED:
        return "still there" if a.verdict in RAISED else "new"
    return {"cleared": "fixed", "accepted": "accepted"}.get(b.verdict, "undecided")


def _is_worse(a: Effect, b: Effect) -> bool:
    # An unreviewed cue may be the fault itself, on which a better model relies more.
    is_doubtful = bool({a.verdict, b.verdict} & {"confirmed", "suspected"})
    is_stronger = a.verdict == "cleared" or clearly_exceeds(b.estimate, a.estimate)
    return b.verdict in RAISED and is_doubtful and is_stronger


def statements(table: pd.DataFrame) -> Iterator[Statement]:
    """From one pair's rows of `by_cue`."""
    for row in table.to_dict("records"):
        cue = row["description"].rstrip(".")
        if isinstance(row["entry"], str | dict):
            cue += f", for {row['class']} (`{yaml_line(row['entry'])}`)"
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
