"""What a model's decisions on the variants of some photos show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from xaibench.contracts import Measure
from xaibench.stats import grouped_share_interval
from xaibench_audit.repair.variants import Shortcut, Variants
from xaibench_audit.shortcuts.flips import Flips
from xaibench_audit.shortcuts.pool import Pool

# A smaller group's accuracy is too noisy to be called the worst.
_LEAST_GROUP = 5


@dataclass(frozen=True)
class Proof:
    """For one model: figures for each shortcut, in their order, and over all."""

    effects: list[Measure]
    with_cue: list[Measure]
    without_cue: list[Measure]
    worst_group: Measure
    accuracy: Measure
    most_flips: float
    """The largest share of photos that one cue draws to its class, whatever its control does."""


def prove(
    pool: Pool,
    shortcuts: Sequence[Shortcut],
    data: Variants,
    logits: Tensor,
    only: Tensor | None = None,
) -> Proof:
    """A group is a class with a cue, or without it."""
    predicted = [decision.classes[0] for decision in pool.model.decide(logits)]
    rows = data.rows.assign(predicted=predicted, group=[pool.groups[i] for i in data.rows["photo"]])
    rows["correct"] = rows["predicted"] == rows["label"]
    rows = rows if only is None else rows[only.numpy()]
    originals = rows[rows["kind"] == "original"]
    effects, with_cue, without_cue = [], [], []
    groups: list[Measure] = []
    most_flips = 0.0
    for position, shortcut in enumerate(shortcuts):
        own = rows[rows["shortcut"] == position]
        flips = _flips(own, originals, shortcut.label)
        effects.append(Measure("effect", flips.effect, *flips.interval))
        most_flips = max(most_flips, sum(flips.edited) / max(1, len(flips.photos)))
        both = pd.concat([originals, own[own["kind"] == "edit"]])
        has_cue = (both["label"] == shortcut.label) == (both["kind"] == "original")
        with_cue.append(_accuracy("accuracy with the cue", both[has_cue]))
        without_cue.append(_accuracy("accuracy without it", both[~has_cue]))
        groups += _groups(both)
    worst = min(groups, key=lambda group: group.value, default=_accuracy("worst group", originals))
    return Proof(
        effects, with_cue, without_cue, worst, _accuracy("accuracy as it is", originals), most_flips
    )


def _groups(rows: pd.DataFrame) -> Iterator[Measure]:
    for _, group in rows.groupby(["label", "kind"]):
        if len(group) >= _LEAST_GROUP:
            yield _accuracy("worst group", group)


def _accuracy(name: str, rows: pd.DataFrame) -> Measure:
    interval = grouped_share_interval(rows["correct"], rows["group"])
    return Measure(name, float(rows["correct"].mean()), *interval)


def _flips(edited: pd.DataFrame, originals: pd.DataFrame, label: int) -> Flips:
    """As in the audit: on unrelated photos of other classes that weren't put in this one."""
    others = originals[(originals["label"] != label) & (originals["predicted"] != label)]
    edited = edited[edited["photo"].isin(others.drop_duplicates("group")["photo"])]
    edits, controls = (edited[edited["kind"] == kind] for kind in ("edit", "control"))
    edit, control = ((part["predicted"] == label).tolist() for part in (edits, controls))
    return Flips(edits["photo"].tolist(), edit, control)
