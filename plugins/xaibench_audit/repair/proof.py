"""What a model's decisions on the variants of some photos show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from xaibench.contracts import Measure
from xaibench.stats import grouped_share_interval
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.repair.variants import Variants
from xaibench_audit.shortcuts.flips import Flips

# A smaller group's accuracy is too noisy to be called the worst.
_LEAST_GROUP = 5


@dataclass(frozen=True)
class CueProof:
    """One model's figures for one cue."""

    flips: Measure
    """The share of other classes' photos that the cue draws to its class."""
    effect: Measure
    """That share, less the control edit's."""
    with_cue: Measure
    without_cue: Measure


@dataclass(frozen=True)
class Proof:
    """One model's figures for each shortcut, in their order, and over all."""

    cues: list[CueProof]
    worst_group: Measure
    accuracy: Measure
    recalls: dict[str, float]
    """Each class's, on the photos as they are."""

    @property
    def most_flips(self) -> float:
        return max(cue.flips.value for cue in self.cues)


def prove(shortcuts: Sequence[Shortcut], data: Variants, logits: Tensor) -> Proof:
    """A group is a class with a cue, or without it."""
    predicted = [decision.classes[0] for decision in data.pool.model.decide(logits)]
    relatives = [data.pool.groups[index] for index in data.rows["photo"]]
    rows = data.rows.assign(predicted=predicted, relatives=relatives)
    rows["correct"] = rows["predicted"] == rows["label"]
    originals = rows[rows["kind"] == "original"]
    cues, groups = [], list(_groups(originals))
    for position, shortcut in enumerate(shortcuts):
        edited = rows[rows["shortcut"] == position]
        edits = edited[edited["kind"] == "edit"]
        both = pd.concat([originals, edits])
        has_cue = (both["label"] == shortcut.label) == (both["kind"] == "original")
        cues.append(
            CueProof(
                *_flips_and_effect(edited, originals, shortcut.label),
                _share("accuracy with the cue", both[has_cue], "correct"),
                _share("accuracy without it", both[~has_cue], "correct"),
            )
        )
        groups += _groups(edits)
    overall = _share("worst group", originals, "correct")
    worst = min(groups, key=lambda group: group.value, default=overall)
    recalls = originals.groupby("label")["correct"].mean().items()
    named = {data.pool.model.classes[label]: float(recall) for label, recall in recalls}
    return Proof(cues, worst, _share("accuracy as it is", originals, "correct"), named)


def _groups(rows: pd.DataFrame) -> Iterator[Measure]:
    for _, group in rows.groupby("label"):
        if group["photo"].nunique() >= _LEAST_GROUP:
            yield _share("worst group", group, "correct")


def _share(name: str, rows: pd.DataFrame, column: str) -> Measure:
    """With no rows, nothing is known."""
    if rows.empty:
        return Measure(name, 0, 0, 1)
    return Measure(
        name, float(rows[column].mean()), *grouped_share_interval(rows[column], rows["relatives"])
    )


def _flips_and_effect(
    edited: pd.DataFrame, originals: pd.DataFrame, label: int
) -> tuple[Measure, Measure]:
    """As in the audit: on unrelated photos of other classes that weren't put in this one."""
    others = originals[(originals["label"] != label) & (originals["predicted"] != label)]
    edited = edited[edited["photo"].isin(others.drop_duplicates("relatives")["photo"])]
    edited = edited.assign(flipped=edited["predicted"] == label)
    edits, controls = (edited[edited["kind"] == kind] for kind in ("edit", "control"))
    photos = edits["photo"].tolist()
    paired = Flips(photos, edits["flipped"].tolist(), controls["flipped"].tolist(), donors=photos)
    return (
        _share("photos that the cue flips", edits, "flipped"),
        Measure("effect beyond a control edit", paired.effect, *paired.interval),
    )
