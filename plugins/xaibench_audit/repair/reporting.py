"""A repair's outputs: its verdict, its figures, and the files to take away."""

import io
from collections.abc import Iterator, Sequence

import pandas as pd
from safetensors.torch import save
from torch import nn

import xaibench
from xaibench.contracts import File, Measure, Output
from xaibench.image import to_picture
from xaibench_audit.repair.proof import Proof
from xaibench_audit.repair.variants import Shortcut, Variants
from xaibench_audit.shortcuts.entries import as_data
from xaibench_audit.shortcuts.pool import Pool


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
        )


def answer(
    found: Sequence[xaibench.Finding], before: Proof, after: Proof, depth: str, file: str
) -> xaibench.Text:
    failed = [finding for finding in found if finding.verdict == "failed"]
    sentences = [
        f"The repair of {found[0].model} failed." if failed else f"{found[0].model} is repaired.",
        (failed or found)[0].summary,
        f"The worst group's accuracy went from {before.worst_group.value:.0%} to "
        f"{after.worst_group.value:.0%} ({_range(after.worst_group)}).",
    ]
    if after.accuracy.value < before.accuracy.value - 0.005:
        sentences.append(
            f"Accuracy on the photos as they are fell from {before.accuracy.value:.0%} to "
            f"{after.accuracy.value:.0%}, as in them the cue gives the answer away."
        )
    sentences.append(f"The weights, with {depth} trained, are in {file}.")
    return xaibench.Text(" ".join(sentences), headline=True, alarm=bool(failed))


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
    return xaibench.Table(f"repair/{pool.name}", table, caption)
