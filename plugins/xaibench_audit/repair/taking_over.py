"""The audit of a repaired model, for cues that have taken over."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import xaibench
from xaibench.contracts import Output
from xaibench_audit.repair.verdicts import remaining
from xaibench_audit.shortcuts.cue import RAISED
from xaibench_audit.shortcuts.pipeline import ClassAudit, gravest_first
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.reporting import finding

# A cue has taken over if its effect has grown by this much.
_GROWTH = 0.1
# An undecided cue is reported too if its effect is this many times the limit.
_LIKELY = 2


def taken_over(
    pool: Pool, audits: list[ClassAudit], earlier: list[dict[str, Any]]
) -> Iterator[Output]:
    """Without the maps and the search for moving marks. `earlier` are the old model's findings."""
    results, limit = [], audits[0].trial.limit
    for audit in audits:
        context = replace(audit.context, pool=pool, explainer=None, for_training=False)
        results += replace(audit, context=context, trial=replace(audit.trial, pool=pool)).search([])
    grown = []
    for result in gravest_first(results):
        alike = (pool.model.classes[result.label], result.way.name)
        before = [f["effect"] for f in earlier if (f["class"], f["details"]["cue"]) == alike]
        is_new = result.added.effect > max(before, default=0) + _GROWTH
        # Only the held-out photos test it, so a cue is often undecided that may well be large.
        is_likely = result.verdict == "inconclusive" and result.added.effect > _LIKELY * limit
        if result.verdict == "confirmed" or (is_new and (result.verdict in RAISED or is_likely)):
            grown.append(result)
            yield remaining(finding(pool, result, limit, f"repair/{pool.name}-{len(grown)}"))
    if not grown:
        name = pool.model_id
        yield xaibench.Text(
            f"The repaired {name} was audited too, and no other cue was seen to take over."
        )
    elif grown[0].verdict == "confirmed":
        yield xaibench.Text("A shortcut remains after the repair.", headline=True, alarm=True)
    else:
        yield xaibench.Text("Review what the repaired model relies on.", headline=True)
