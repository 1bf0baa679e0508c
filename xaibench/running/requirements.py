"""`require:`, which makes a run a gate. A limit with nothing to measure counts as missed."""

from collections.abc import Iterator
from typing import Any

from xaibench.planning.plan import Plan
from xaibench.results.run import Run
from xaibench.spec.schema import Limit


def judge(run: Run, plan: Plan) -> list[dict[str, Any]]:
    verdicts = []
    for limit in plan.settings.require:
        least = limit.min if limit.accuracy is None else limit.accuracy
        most = 0 if limit.findings and limit.min is None and limit.max is None else limit.max
        bounds = [f"at {w} {b:g}" for w, b in (("least", least), ("most", most)) if b is not None]
        measured = list(_measured(run, plan, limit)) or [(limit.metric or "accuracy", float("nan"))]
        for subject, value in measured:
            met = (least is None or value >= least) and (most is None or value <= most)
            found = f"is {value:.4g}" if value == value else "could not be measured"
            summary = f"{subject} must be {' and '.join(bounds)}, and {found}"
            verdicts.append({"met": bool(met), "summary": summary})
    return verdicts


def _measured(run: Run, plan: Plan, limit: Limit) -> Iterator[tuple[str, float]]:
    if limit.findings:
        sources = {n for n, e in plan.analyses.items() if limit.findings in e.component.findings}
        ran = all(s["status"] == "ok" for s in run.index["sections"] if s["id"] in sources)
        count = sum(
            (finding["kind"], finding["verdict"]) == (limit.findings, "confirmed")
            and (not limit.model or finding.get("model", limit.model) == limit.model)
            for finding in run.findings
        )
        yield f"the number of confirmed {limit.findings} findings", count if ran else float("nan")
        return
    table = run.summary() if limit.metric else run.accuracy()
    for row in table.to_dict("records"):
        if limit.model not in (None, row["model"]):
            continue
        if not limit.metric:
            yield f"the accuracy of {row['model']}", row["accuracy"]
            continue
        # Controls are meant to score badly, so they count only when named.
        is_control = plan.explainers[row["explainer"]].component.control
        chosen = row["explainer"] == limit.explainer if limit.explainer else not is_control
        if row["metric"] == limit.metric and chosen:
            yield f"the mean {limit.metric} of {row['explainer']} on {row['model']}", row["mean"]
