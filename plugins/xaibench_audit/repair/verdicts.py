"""What a proof says about the repair of each cue, as a finding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from torch import Tensor

import xaibench
from xaibench.contracts import KeyFigure, Measure, NextStep
from xaibench.errors import yaml_line
from xaibench.image import to_picture
from xaibench_audit.repair.files import weights_name
from xaibench_audit.repair.proof import CueProof, Proof
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.repair.variants import Variants
from xaibench_audit.shortcuts.entries import as_data

Outcome = Literal["repaired", "still acts", "fault lost", "unsteady", "too few"]

VERDICTS: dict[Outcome, str] = {
    "still acts": "failed",
    "fault lost": "failed",
    "unsteady": "partial",
    "too few": "inconclusive",
    "repaired": "repaired",
}
_PROMISING = ("repaired", "too few")
_TITLES: dict[Outcome, str] = {
    "still acts": "Photos are still drawn to “{label}” by {cue}.",
    "fault lost": "“{label}” no longer rests on {cue}, but the fault wasn't learned in its place.",
    "unsteady": "“{label}” rests less on {cue}, but a change to it still flips photos.",
    "too few": "The photos are too few to show that “{label}” no longer rests on {cue}.",
    "repaired": "“{label}” no longer rests on {cue}.",
}
MORE_PHOTOS = NextStep(
    "Collect photos in which the cue doesn't go with the class, and train on them. To get edited "
    "photos for your own training, use this in place of `repair`.",
    "- {use: repair, photos: true}",
)
_IMITATED = " The look was imitated, so also try the model on real photos from both sources."
# A repair counts as shown only if the interval of its flips ends under this many times the limit.
_SLACK = 2
_PICTURES = 4


def outcome(cue: CueProof, has_lost_fault: bool, limit: float) -> Outcome:
    """The control's flips count too: what is irrelevant must not change an answer either way."""
    if cue.effect.value > limit:
        return "still acts"
    if has_lost_fault:
        return "fault lost"
    if cue.flips.value > limit:
        return "unsteady"
    return "too few" if cue.flips.high > _SLACK * limit else "repaired"


def findings(
    shortcuts: Sequence[Shortcut], before: Proof, after: Proof, limit: float
) -> Iterator[xaibench.Finding]:
    """One for each shortcut, in their order."""
    pool = shortcuts[0].pool
    # A model that has lost the fault along with the cue is swayed by nothing either.
    chance = 1 / len(pool.model.classes)
    has_lost_fault = after.worst_group.value <= max(before.worst_group.low, chance)
    for shortcut, old, new in zip(shortcuts, before.cues, after.cues, strict=True):
        label, cue = pool.model.classes[shortcut.label], shortcut.ways[0].description
        result = outcome(new, has_lost_fault, limit)
        title = _TITLES[result].format(label=label, cue=cue)
        caveat = _IMITATED if shortcut.is_imitated and result in _PROMISING else ""
        flips = KeyFigure(
            "Photos flipped",
            f"{old.flips.value:.0%} → {new.flips.value:.0%}",
            f"of other photos become “{label}” when it is added, before and after the repair.",
            interval=(new.flips.low, new.flips.high),
        )
        yield xaibench.Finding(
            "repair",
            VERDICTS[result],
            f"{title} Added to other photos, it drew {old.flips.value:.0%} to “{label}”, and now "
            f"draws {new.flips.value:.0%} ({_range(new.flips)}).{caveat}",
            pool.model_id,
            label,
            effect=new.effect.value,
            interval=(new.effect.low, new.effect.high),
            details={
                "effect_before": old.effect.value,
                "flipped_before": old.flips.value,
                "flipped": new.flips.value,
            },
            entry=as_data(shortcut.cue.entry),
            next_step=_next_step(result, pool.model_id),
            alarm=result != "repaired",
            title=title,
            evidence=[flips, *([xaibench.Text(caveat.strip())] if caveat else [])],
        )


def _range(measure: Measure) -> str:
    return f"{measure.low:.0%} to {measure.high:.0%}"


def _next_step(result: Outcome, model_id: str) -> NextStep:
    if result not in _PROMISING:
        return MORE_PHOTOS
    photos = " on more photos" if result == "too few" else ""
    return NextStep(
        f"Audit the new weights afresh{photos}. Copy `{weights_name(model_id)}` from the run's "
        "folder to the spec's, and put this in place of the model's `weights` or `train`.",
        f"weights: {yaml_line(f'{model_id}.safetensors')}",
    )


def with_pictures(
    found: Sequence[xaibench.Finding], data: Variants, outputs: Sequence[Tensor]
) -> Iterator[xaibench.Finding]:
    """The first photos on which each cue misled the old model, whatever the new one says."""
    model = data.pool.model
    old, new = ([one.predicted for one in model.decide(logits)] for logits in outputs)
    rows = data.rows.assign(old=old, new=new, truth=[model.classes[i] for i in data.rows["label"]])
    for position, finding in enumerate(found):
        is_added = (rows["kind"] == "edit") & (rows["truth"] != finding.label)
        misled = rows[is_added & (rows["shortcut"] == position) & (rows["old"] == finding.label)]
        misled = misled.drop_duplicates("photo")
        in_turns = misled.groupby("label").cumcount().sort_values(kind="stable").index
        preview = [
            (
                to_picture(data.each[row.Index].make().clamp(0, 1)),
                f"{row.truth} + cue\nwas: {row.old}\nnow: {row.new}",
            )
            for row in misled.loc[in_turns[:_PICTURES]].itertuples()
        ]
        yield replace(finding, preview=preview)


def remaining(finding: xaibench.Finding) -> xaibench.Finding:
    """From the audit of the repaired model."""
    is_confirmed = finding.verdict == "confirmed"
    return replace(
        finding,
        kind="repair",
        verdict="failed" if is_confirmed else finding.verdict,
        summary=f"After the repair: {finding.summary}",
        title=f"After the repair: {finding.title}",
        next_step=MORE_PHOTOS if is_confirmed else finding.next_step,
        choices=None,
    )
