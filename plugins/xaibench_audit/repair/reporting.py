"""A repair's answer, and the table of its proof."""

from collections.abc import Iterator, Sequence

import pandas as pd

import xaibench
from xaibench.contracts import KeyFigure, Measure, Output, Terms
from xaibench_audit.repair.files import weights_name
from xaibench_audit.repair.proof import Proof
from xaibench_audit.repair.shortcut import Shortcut

_ANSWERS = {
    "failed": "The repair of {model} failed.",
    "partial": "{model} is only partly repaired.",
    "inconclusive": "{model} seems repaired, but the photos are too few to be sure.",
    "repaired": "{model} is repaired.",
}
"""By the worst verdict, which comes first."""
# A smaller fall in accuracy wouldn't show in whole percents.
_VISIBLE = 0.005
# Under this accuracy in a group, a model is of little use however unbiased it is.
_LOW = 0.6


def answer(
    found: Sequence[xaibench.Finding], before: Proof, after: Proof, depth: str
) -> Iterator[Output]:
    model, verdicts = str(found[0].model), {finding.verdict for finding in found}
    worst = next(verdict for verdict in _ANSWERS if verdict in verdicts)
    sentences = [
        _ANSWERS[worst].format(model=model),
        f"The worst group's accuracy went from {before.worst_group.value:.0%} to "
        f"{after.worst_group.value:.0%}.",
    ]
    if after.worst_group.value < _LOW:
        sentences.append("That is low: the model needs more photos to learn the fault.")
    if after.accuracy.value < before.accuracy.value - _VISIBLE:
        label = max(before.recalls, key=lambda name: before.recalls[name] - after.recalls[name])
        sentences.append(
            f"Accuracy on the photos as they are fell from {before.accuracy.value:.0%} to "
            f"{after.accuracy.value:.0%}, most for “{label}” ({before.recalls[label]:.0%} to "
            f"{after.recalls[label]:.0%}). Some fall is expected, as the cue gave the answer away."
        )
    sentences.append(f"The new weights are in {weights_name(model)}.")
    is_alarm = worst != "repaired"
    yield xaibench.Text(" ".join(sentences), headline=True, alarm=is_alarm)
    yield xaibench.Text(
        f"The new {model} is the old one with {depth} trained. Outside this section, the report "
        "describes the old one."
    )
    note = "of other classes' photos are still flipped by the strongest cue that is left."
    yield KeyFigure("After the repair", f"{after.most_flips:.0%}", note, model, is_alarm)
    meaning = "Of each class with a cue and each class without it, the one with the most mistakes."
    yield Terms({"worst group": meaning})


def figures(shortcuts: Sequence[Shortcut], before: Proof, after: Proof) -> Iterator[Output]:
    """As numbers for a file, and side by side for the report."""
    pool = shortcuts[0].pool
    pairs = [
        (pool.model.classes[shortcut.label], shortcut.ways[0].description, *measures)
        for shortcut, old, new in zip(shortcuts, before.cues, after.cues, strict=True)
        for measures in zip(vars(old).values(), vars(new).values(), strict=True)
    ]
    pairs.append(("all", "", before.worst_group, after.worst_group))
    pairs.append(("all", "", before.accuracy, after.accuracy))
    caption = (
        f"{pool.model_id} on photos that the repair didn't train on, with 95% intervals. "
        "A group is one class with a cue, or without it. The audit's edits add and remove the cues."
    )
    shown = [
        (old.name, _with_interval(old), _with_interval(new), label, cue)
        for label, cue, old, new in pairs
    ]
    table = pd.DataFrame(shown, columns=["measure", "before", "after", "class", "cue"])
    yield xaibench.Table(f"repair/{pool.name}-side-by-side", table, caption)
    rows = [
        (label, cue, one.name, weights, one.value, one.low, one.high)
        for label, cue, old, new in pairs
        for weights, one in (("before", old), ("after", new))
    ]
    columns = ["class", "cue", "measure", "weights", "value", "low", "high"]
    table = pd.DataFrame(rows, columns=columns)
    yield xaibench.Table(f"repair/{pool.name}", table, caption, in_report=False)


def _with_interval(measure: Measure) -> str:
    return f"{measure.value:.0%} ({measure.low:.0%} to {measure.high:.0%})"
