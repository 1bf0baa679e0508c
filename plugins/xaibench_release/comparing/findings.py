"""Which findings are gone, new or still there, going by what the runs have stored."""

from collections.abc import Iterator
from typing import Any

from xaibench.contracts import Run
from xaibench_release.comparing import cues
from xaibench_release.comparing.pair import Pair, Statement

_MOST_FINDINGS = 5
# What tells two findings of one kind and class apart.
_SUBJECTS = ("column", "value", "condition")


def statements(pair: Pair) -> Iterator[Statement]:
    before, after = (_raised(run, model) for run, model in pair.sides)
    kept = {
        "only in A": [f for key, f in before.items() if key not in after],
        "only in B": [f for key, f in after.items() if key not in before],
        "in B (A had it too)": [f for key, f in after.items() if key in before and "model" in f],
    }
    for where, found in kept.items():
        for finding in found[:_MOST_FINDINGS]:
            yield Statement(f"{finding['verdict'].capitalize()} {where}: {finding['summary']}")
        if len(found) > _MOST_FINDINGS:
            yield Statement(f"And {len(found) - _MOST_FINDINGS} more {where}.")


def _raised(run: Run, model: str) -> dict[object, dict[str, Any]]:
    """By what they are about. Shortcuts are left to `cues`."""
    return {
        _subject(finding): finding
        for finding in run.findings
        if finding["verdict"] in cues.RAISED
        and finding.get("model", model) == model
        and finding["kind"] != cues.KIND
    }


def _subject(finding: dict[str, Any]) -> object:
    details = finding.get("details", {})
    about = [details.get(key) for key in _SUBJECTS] if "model" in finding else finding.get("images")
    return finding["kind"], finding.get("class"), str(about)
