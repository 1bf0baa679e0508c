"""What to do about the ranking's findings, each with a line to copy."""

import math
import shlex

from xaibench.contracts import NextStep
from xaibench.errors import yaml_line
from xaibench_standard.analyses.ranking.decision import Decision

# A lead that needs more photos than this is under a tenth of its spread, and nobody would notice.
_MOST_PHOTOS = 2000
# They need only outputs, and so apply to any model.
_ALWAYS_APPLICABLE = ("occlusion", "rise", "lime", "sobol")
_DISTRUST = "Don't draw conclusions about this model from such an explainer's maps."


def more_photos(decision: Decision) -> int | None:
    """Rounded up to ten, as it is an estimate. None if nothing is open, or no number would do."""
    contest, groups = decision.overall, decision.groups_needed
    if contest is None or not contest.explainers:
        return None
    if decision.has_too_little_data:
        groups = contest.fewest_groups
    photos = decision.photos
    needed = groups * photos / contest.group_count
    if not groups or needed - photos > _MOST_PHOTOS:
        return None
    return 10 * max(1, math.ceil((needed - photos) / 10))


def larger_sample(decision: Decision, evaluated: float) -> dict[str, int] | None:
    """The `sample` that would settle what is open, if there are that many photos."""
    more = more_photos(decision)
    return (
        {"total": decision.photos + more} if more and decision.photos + more <= evaluated else None
    )


def after_answer(decision: Decision, evaluated: float) -> NextStep:
    if sample := larger_sample(decision, evaluated):
        return NextStep("Explain more photos.", f"sample: {yaml_line(sample)}")
    if decision.chosen:
        return _export(decision, "To get its maps at the photos' own size,")
    return _widen(decision, evaluated)


def after_objection(decision: Decision, evaluated: float) -> NextStep:
    if decision.chosen:
        return _export(decision, f"{_DISTRUST} To get those of {decision.chosen[0]} instead,")
    step = after_answer(decision, evaluated)
    return NextStep(f"{_DISTRUST} {step.text}", step.line, step.where)


def _export(decision: Decision, purpose: str) -> NextStep:
    command = f"xaibench export . ../overlays --explainer {shlex.quote(decision.chosen[0])}"
    return NextStep(f"{purpose} run this in the run's folder.", command)


def _widen(decision: Decision, evaluated: float) -> NextStep:
    """What the spec or the dataset lacks for an answer."""
    to_explainers = "Add to `explainers`:"
    if not decision.rules.controls:
        return NextStep("Compare with maps that ignore the model.", "- controls", to_explainers)
    if decision.overall is None and not decision.compares_nothing:
        return NextStep("Measure faithfulness.", "- removal-gap", "Add to `metrics`:")
    if more := more_photos(decision):
        total = decision.photos + more
        text = f"Add at least {total - evaluated:,} evaluation photos, and explain them."
        return NextStep(text, f"sample: {yaml_line({'total': total})}")
    tried = set(decision.scores["explainer"])
    untried = next((name for name in _ALWAYS_APPLICABLE if name not in tried), None)
    if untried is None:
        return NextStep("Try other explainers. This lists them.", "xaibench list")
    return NextStep("Try another explainer.", f"- {untried}", to_explainers)
