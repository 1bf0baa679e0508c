"""What the audit says about twins and look-alikes: copies, label conflicts and leaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from PIL.Image import Image

import xaibench
from xaibench.contracts import Gap, NextStep, Output, Photos
from xaibench.errors import counted, listing
from xaibench.plot import picture_grid
from xaibench.stats import accuracy
from xaibench_audit.dataset.labels import class_of, classes_of
from xaibench_audit.dataset.pictures import captioned
from xaibench_audit.twins import Pair, groups_of

_SHOWN_GROUPS, _SHOWN_TWINS = 6, 4
_REMEDIES = {
    "label-conflict": "Give each group one label.",
    "leak": "Keep each group on one side of the split, and train again.",
    "duplicate": "Keep one photo of each group, or the whole group on one side of the split.",
}


@dataclass(frozen=True)
class Twins:
    """A group of near-duplicate photos."""

    names: list[str]
    labels: list[str]
    leaked: list[str]
    """The evaluation photos among them, if any other was trained on."""
    shown: list[str]
    """The names, in an order in which the first two show a conflict or a leak."""


class Duplicates:
    """A dataset's groups of twins, the worst first, and its groups of look-alikes."""

    def __init__(self, evidence: xaibench.Evidence, pairs: list[Pair]) -> None:
        self._evidence, self._roles = evidence, _roles(evidence)
        found = groups_of(pair for pair in pairs if pair.same_object)
        of_one_object = set(map(tuple, found))
        self._alike = [names for names in groups_of(pairs) if tuple(names) not in of_one_object]
        self._groups = sorted(
            (_described(names, evidence.photos, self._roles) for names in found),
            key=lambda group: (len(group.labels) < 2, not group.leaked, -len(group.names)),
        )
        self._conflicts = [group for group in self._groups if len(group.labels) > 1]
        self._leaks = [group for group in self._groups if group.leaked]
        self._accuracy = _accuracy_by_leak(evidence, self._groups)
        self.is_alarming = bool(self._conflicts or self._leaks)

    def sentences(self) -> Iterator[str]:
        """For the headline."""
        groups, total = self._groups, len(self._evidence.photos)
        if groups:
            twins, count = sum(len(group.names) for group in groups), counted(len(groups), "group")
            yield f"{twins} of {total} photos have a near-identical twin, in {count}."
        else:
            yield f"No near-duplicates were found among {counted(total, 'photo')}."
        if self._conflicts:
            yield f"The labels conflict in {counted(len(self._conflicts), 'group')}."
        if leaked := sum(len(group.leaked) for group in groups):
            yield (
                f"For {leaked} of {len(self._evidence.split.evaluation)} evaluation photos a twin "
                "is in training: a leak, which can flatter the accuracy."
            )
            rest = self._accuracy[self._accuracy["twin_in_training"] == "no"].itertuples()
            if shares := ", ".join(f"{row.accuracy:.1%} for {row.model}" for row in rest):
                yield f"Without those photos it is {shares}."
        elif "training" not in self._roles.values():
            yield "To check for leaks, give the photos in train and test folders."
        elif groups:
            yield "No evaluation photo has a twin in training."
        if alike := self._alike:
            yield (
                f"{sum(map(len, alike))} photos, in {counted(len(alike), 'group')}, look much "
                "alike but aren't shown to be copies."
            )

    def exhibits(self) -> Iterator[Output]:
        if self._leaks and len(self._accuracy):
            caption = "Accuracy by whether a twin is in training. New photos won't have one."
            yield xaibench.Table("accuracy-by-twin", self._accuracy, caption, shares=["accuracy"])
        if self._groups:
            caption = (
                "Two photos of a group to a column, each with its label and its side of the split. "
                "Label conflicts come first, then leaks."
            )
            yield xaibench.Figure("twins", self._pictures(), caption, photographic=True)
            yield xaibench.Table("twins", self._members(), in_report=False)

    def findings(self) -> Iterator[xaibench.Finding]:
        for group in self._conflicts:
            yield _finding("label-conflict", group, f"Labelled both {' and '.join(group.labels)}")
        for group in self._leaks:
            yield _finding("leak", group, "In both training and evaluation")
        for group in self._groups:
            yield _finding("duplicate", group, f"{len(group.names)} near-identical photos")
        yield from map(_look_alike_finding, self._alike)

    def gaps(self) -> Iterator[Gap]:
        photos = self._evidence.photos
        if "training" not in self._roles.values():
            reason = "there are no training photos to compare with"
            yield Gap("leak", reason, "Give the photos in train and test folders")
        if len(photos) < 2:
            for kind in ("duplicate", "look-alike"):
                yield Gap(kind, "there is no second photo to compare with", "Add photos")
        if len(classes_of(photos)) < 2:
            reason = "there are no two classes to compare"
            yield Gap("label-conflict", reason, "Give labelled photos of two classes")

    def _members(self) -> pd.DataFrame:
        rows = [
            (number, name, len(group.labels) > 1, name in group.leaked)
            for number, group in enumerate(self._groups, 1)
            for name in group.names
        ]
        table = pd.DataFrame(rows, columns=["group", "image", "label_conflict", "leaked"])
        return table.merge(self._evidence.images[["image", "label", "split", "width", "height"]])

    def _pictures(self) -> Any:
        photos, groups = self._evidence.photos, self._groups[:_SHOWN_GROUPS]

        def cell(name: str) -> tuple[Image, str]:
            return captioned(photos, name, photos.items[name].label, self._roles.get(name))

        rows: list[Any] = [[cell(group.shown[row]) for group in groups] for row in (0, 1)]
        return picture_grid(rows, ["photo", "twin"], legend=False)


def _roles(evidence: xaibench.Evidence) -> dict[str, str]:
    """Each photo's side. The split has no use for unlabelled training photos, but they can leak."""
    sides = {"train": "training", "val": "validation"}
    items = evidence.photos.items
    given = {name: sides[item.split] for name, item in items.items() if item.split in sides}
    return given | evidence.split.roles()


def _described(names: list[str], photos: Photos, roles: dict[str, str]) -> Twins:
    labels = {name: class_of(photos.items[name]) for name in names}
    trained = any(roles.get(name) in ("training", "validation") for name in names)
    leaked = [name for name in names if trained and roles.get(name) == "evaluation"]
    first, *others = names
    others.sort(key=lambda n: (labels[n] == labels[first], (n in leaked) == (first in leaked)))
    return Twins(names, sorted(set(filter(None, labels.values()))), leaked, [first, *others])


def _accuracy_by_leak(evidence: xaibench.Evidence, groups: list[Twins]) -> pd.DataFrame:
    leaked = {name for group in groups for name in group.leaked}
    firsts = {name: group.names[0] for group in groups for name in group.names}
    rows = evidence.grouped(evidence.predictions)
    rows["group"] = [firsts.get(group, group) for group in rows["group"]]
    rows["twin_in_training"] = ["yes" if name in leaked else "no" for name in rows["image"]]
    by = ["model", "twin_in_training"]
    return accuracy(rows, by).sort_values(by)


def _finding(kind: str, group: Twins, claim: str) -> xaibench.Finding:
    return xaibench.Finding(
        kind,
        "confirmed",
        f"{claim}: {listing(group.shown, _SHOWN_TWINS)}.",
        label=group.labels[0] if len(group.labels) == 1 else None,
        images=group.names,
        next_step=NextStep.gating(_REMEDIES[kind], kind),
        alarm=kind != "duplicate",
    )


def _look_alike_finding(names: list[str]) -> xaibench.Finding:
    advice = "Keep them on one side of a split, as the default split does."
    step = NextStep(advice, "split: {keep_groups: true}")
    summary = (
        f"{len(names)} photos share much of their detail but differ in places, as parts cut from "
        f"one block do: {listing(names, _SHOWN_TWINS)}. {step.text}"
    )
    return xaibench.Finding("look-alike", "confirmed", summary, images=names, next_step=step)
