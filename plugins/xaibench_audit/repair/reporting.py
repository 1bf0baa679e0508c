"""A repair's outputs: its verdict, its figures, and the files to take away."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
from safetensors.torch import save
from torch import Tensor, nn

import xaibench
from xaibench.contracts import File, KeyFigure, Measure, NextStep, Output, Terms
from xaibench.errors import yaml_line
from xaibench.image import to_picture
from xaibench_audit.repair.proof import Proof
from xaibench_audit.repair.variants import Shortcut, Variants
from xaibench_audit.shortcuts.entries import as_data
from xaibench_audit.shortcuts.pool import Pool

MORE_PHOTOS = NextStep(
    "Collect photos in which the cue doesn't go with the class, and train on them. To get edited "
    "photos for your own training, use this in place of `repair`.",
    "- {use: repair, photos: true}",
)
_PICTURES = 4


def weights_name(model_id: str) -> str:
    return f"models/{model_id}.safetensors"


def weights_file(model_id: str, network: nn.Module) -> File:
    # Copies, as safetensors refuses weights that share memory.
    state = {
        name: value.detach().cpu().contiguous().clone()
        for name, value in network.state_dict().items()
    }
    return File(weights_name(model_id), save(state))


def edited_photos(pool: Pool, data: Variants) -> Iterator[Output]:
    """In a folder per class, at the model's size."""
    rows = []
    for number, row in enumerate(data.rows.itertuples()):
        if row.kind != "original":
            label = pool.model.classes[row.label]
            name = f"edited-photos/{pool.name}/{label}/{number}-{row.kind}.png"
            to_picture(data.pixels[number] / 255).save(stream := io.BytesIO(), "PNG")
            yield File(name, stream.getvalue())
            rows.append([name, label, pool.names[row.photo], row.kind])
    table = pd.DataFrame(rows, columns=["image", "label", "made_from", "kind"])
    yield xaibench.Table(f"edited-photos/{pool.name}", table, in_report=False)


def _range(measure: Measure) -> str:
    return f"{measure.low:.0%} to {measure.high:.0%}"


def _figures(measure: Measure) -> tuple[str, float, float, float]:
    return measure.name, measure.value, measure.low, measure.high


def findings(
    pool: Pool, shortcuts: Sequence[Shortcut], before: Proof, after: Proof, limit: float
) -> Iterator[xaibench.Finding]:
    # A model that has lost the fault along with the cue is swayed by nothing either.
    is_useless = after.worst_group.value <= max(before.worst_group.low, 1 / len(pool.model.classes))
    for shortcut, old, new in zip(shortcuts, before.effects, after.effects, strict=True):
        label = pool.model.classes[shortcut.label]
        summary = (
            f"Added to other photos, {shortcut.ways[0].description} drew {old.value:.0%} to "
            f"“{label}”, and now draws {max(new.value, 0):.0%} ({_range(new)})."
        )
        if new.value > limit:
            summary += " It still acts: collect photos in which it doesn't go with the class."
        elif is_useless:
            summary += " But the model hasn't learned the fault in its place: it needs more photos."
        verdict = "failed" if new.value > limit or is_useless else "repaired"
        yield xaibench.Finding(
            "repair",
            verdict,
            summary,
            pool.model_id,
            label,
            effect=new.value,
            interval=(new.low, new.high),
            details={"effect_before": old.value},
            entry=as_data(shortcut.entry),
            next_step=MORE_PHOTOS if verdict == "failed" else _taking_the_weights(pool.model_id),
            alarm=verdict == "failed",
            title=_title(shortcut, label, verdict, new.value > limit),
            evidence=[
                KeyFigure(
                    "Effect",
                    f"{old.value:.0%} → {max(new.value, 0):.0%}",
                    f"of other photos are drawn to “{label}” by it, before and after the repair.",
                    interval=(new.low, new.high),
                )
            ],
        )


def _title(shortcut: Shortcut, label: str, verdict: str, still_acts: bool) -> str:
    cue = shortcut.ways[0].description
    if verdict == "repaired":
        return f"“{label}” no longer rests on {cue}."
    if still_acts:
        return f"Photos are still drawn to “{label}” by {cue}."
    return f"“{label}” no longer rests on {cue}, but the fault wasn't learned in its place."


def _taking_the_weights(model_id: str) -> NextStep:
    return NextStep(
        f"Copy `{weights_name(model_id)}` from the run's folder to beside the spec. Give the model "
        "this setting and no `train`, and audit it afresh.",
        f"weights: {yaml_line(f'{model_id}.safetensors')}",
    )


def with_pictures(
    found: Sequence[xaibench.Finding],
    pool: Pool,
    shortcuts: Sequence[Shortcut],
    data: Variants,
    outputs: Sequence[Tensor],
) -> Iterator[xaibench.Finding]:
    """The first photos on which the cue misled the old model, whatever the new one says."""
    old, new = ([one.predicted for one in pool.model.decide(logits)] for logits in outputs)
    rows = data.rows.assign(old=old, new=new).reset_index(drop=True)
    for position, (finding, shortcut) in enumerate(zip(found, shortcuts, strict=True)):
        is_added = (rows["kind"] == "edit") & (rows["label"] != shortcut.label)
        misled = rows[is_added & (rows["shortcut"] == position) & (rows["old"] == finding.label)]
        in_turns = misled.groupby("label").cumcount().sort_values(kind="stable").index
        preview = [
            (
                to_picture(data.pixels[row.Index] / 255),
                f"{pool.model.classes[row.label]} + cue\nwas: {row.old}\nnow: {row.new}",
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


def answer(
    found: Sequence[xaibench.Finding], before: Proof, after: Proof, depth: str
) -> Iterator[Output]:
    model, has_failed = str(found[0].model), any(finding.alarm for finding in found)
    sentences = [
        f"The repair of {model} failed." if has_failed else f"{model} is repaired.",
        f"The worst group's accuracy went from {before.worst_group.value:.0%} to "
        f"{after.worst_group.value:.0%}.",
    ]
    if after.accuracy.value < before.accuracy.value - 0.005:
        sentences.append(
            f"Accuracy on the photos as they are fell from {before.accuracy.value:.0%} to "
            f"{after.accuracy.value:.0%}, as in them the cue gives the answer away."
        )
    yield xaibench.Text(" ".join(sentences), headline=True, alarm=has_failed)
    yield xaibench.Text(
        f"The weights, with {depth} trained, are in {weights_name(model)}. Outside this section, "
        "the report describes the model as it was before the repair."
    )
    worst = max(found, key=lambda finding: finding.effect or 0)
    note = f"of other photos are still drawn to “{worst.label}” by the cue."
    yield KeyFigure("After the repair", f"{max(worst.effect or 0, 0):.0%}", note, model, has_failed)
    meaning = "Of each class with a cue and each class without it, the one with the most mistakes."
    yield Terms({"worst group": meaning})


def figures(
    pool: Pool, shortcuts: Sequence[Shortcut], before: Proof, after: Proof
) -> xaibench.Table:
    rows = []
    for weights, proof in (("before", before), ("after", after)):
        for position, one in enumerate(shortcuts):
            named = [pool.model.classes[one.label], one.ways[0].description]
            measures = (proof.effects, proof.with_cue, proof.without_cue)
            rows += [[*named, weights, *_figures(each[position])] for each in measures]
        rows += [["all", "", weights, *_figures(m)] for m in (proof.worst_group, proof.accuracy)]
    table = pd.DataFrame(
        rows, columns=["class", "cue", "weights", "measure", "value", "low", "high"]
    )
    half = len(table) // 2
    in_pairs = [row for first in range(half) for row in (first, first + half)]
    table = table.iloc[in_pairs][["class", "cue", "measure", "weights", "value", "low", "high"]]
    caption = (
        f"{pool.model_id} on photos that the repair didn't train on, with 95% intervals. "
        "A group is one class with a cue, or without it. The audit's edits add and remove the cues."
    )
    return xaibench.Table(f"repair/{pool.name}", table, caption, shares=["value"])
