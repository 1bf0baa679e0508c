"""Limits on the number of findings."""

import math
from collections.abc import Iterator

from xaibench.contracts import Gap, Plan, Run
from xaibench.errors import listing
from xaibench_release.limits.coverage import (
    Measurement,
    how_to_skip,
    in_scope,
    named_classes,
    no_result,
    photo_gaps,
)
from xaibench_release.limits.settings import Settings

_MOST_FINDINGS_LISTED = 20


def count_findings(run: Run, plan: Plan, limit: Settings) -> Iterator[Measurement]:
    photos, models = in_scope(run.images, limit), limit.models(plan)
    skipped = photos["skipped"].notna()
    expected, read = (
        named_classes(plan, photos["label"]),
        named_classes(plan, photos["label"][~skipped]),
    )
    gaps = photo_gaps(limit, {"were skipped": skipped}, expected, read)
    gaps += [f"the model {name} failed" for name in models if name not in run.index["models"]]
    counted: list[str] = []
    is_complete = True
    verdicts: dict[str, None] = {}
    for section in run.index["sections"]:
        analysis = plan.analyses[section["id"]].component
        if limit.findings not in analysis.findings:
            continue
        verdicts |= dict.fromkeys(analysis.counted_verdicts)
        if section["status"] != "ok":
            is_complete = False
            gaps.append(no_result(section["id"], section["note"]))
        counted += [
            finding["summary"]
            for finding in section["findings"]
            if finding["kind"] == limit.findings
            and finding["verdict"] in analysis.counted_verdicts
            and finding.get("model") in (None, *models)
            and finding.get("class") not in limit.skip_classes
        ]
        for gap in (Gap(**fields) for fields in section["gaps"]):
            if gap.kind == limit.findings and gap.model in (None, *models):
                gaps += _analysis_gaps(gap, limit)
    yield Measurement(
        f"the number of {' or '.join(verdicts)} {limit.findings} findings",
        len(counted) if is_complete else math.nan,
        gaps,
        details={"findings": counted[:_MOST_FINDINGS_LISTED]},
    )


def _analysis_gaps(gap: Gap, limit: Settings) -> Iterator[str]:
    where = f"for {gap.model}, " if gap.model else ""
    if not gap.classes:
        yield f"{where}{gap.reason}. {gap.remedy}, or drop the limit"
    elif left := [name for name in gap.classes if name not in limit.skip_classes]:
        yield f"{where}{listing(left)}: {gap.reason}. {gap.remedy}. {how_to_skip(left, limit)}"
