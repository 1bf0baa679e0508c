"""What is wrong with the photos, whatever the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from PIL.Image import Image
from pydantic import Field, NonNegativeInt

import xaibench
from xaibench.contracts import Encoder, Gap, NextStep, Output, Photos, Terms
from xaibench.errors import counted, listing
from xaibench.image import to_picture
from xaibench.keys import digest
from xaibench.plot import picture_grid
from xaibench.stats import accuracy
from xaibench_audit.blind import SHARES, blind_tests
from xaibench_audit.encoders import Dinov2, OwnFeatures
from xaibench_audit.properties import SHUFFLES, predictive_properties
from xaibench_audit.twins import TWIN, Pair, connected, find_pairs, groups_of
from xaibench_audit.wrong_labels import label_check

_SHOWN_GROUPS, _SHOWN_TWINS = 6, 4
_LEAST_PHOTOS = 5
_REMEDIES = {
    "label-conflict": "Give each group one label.",
    "leak": "Keep each group on one side of the split, and train again.",
    "duplicate": "Keep one photo of each group, or the whole group on one side of the split.",
}
_TERMS = {
    "twin": "A near-identical copy of a photo.",
    "leak": "An evaluated photo with a twin among the training photos.",
    "balanced accuracy": "The mean of the classes' recalls, so that small classes count equally.",
}
_DEFAULT_ENCODER = Dinov2(size=112, depth=12)
"""Not the audited model: one that was trained on these labels has learned the wrong ones too."""


@dataclass(frozen=True)
class Twins:
    """A group of near-duplicate photos."""

    names: list[str]
    labels: list[str]
    leaked: list[str]
    """The evaluation photos among them, if any other was trained on."""
    telling: list[str]
    """The names, in an order in which the first two show a conflict or a leak."""


class DatasetAudit(xaibench.Analysis):
    """Near-duplicates, leaks, wrong labels, and classes that their files or borders give away."""

    name = "dataset-audit"
    standalone = True
    title = "Dataset audit"
    question = "Can the photos and their labels be trusted?"
    findings = (
        "duplicate",
        "label-conflict",
        "leak",
        "look-alike",
        "file-property",
        "dataset-bias",
        "suspect-label",
    )
    similarity: float = Field(TWIN, ge=0.5, le=1)
    """The least correlation of fine detail between two aligned photos that makes them twins."""
    encoder: Encoder | None = None
    """The features by which labels are checked; by default `dinov2` at size 112."""
    label_photos: NonNegativeInt = 5000
    """The most photos whose labels are checked, evenly from the classes; 0 for none."""

    def downloads(self) -> list[str]:
        return self._wanted_encoder().downloads() if self.label_photos else []

    def fingerprint(self, folders: bool = True) -> str:
        in_use = self._wanted_encoder().available().fingerprint() if self.label_photos else None
        return digest(super().fingerprint(folders), in_use)

    def _wanted_encoder(self) -> Encoder:
        return self.encoder or _DEFAULT_ENCODER

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        pairs = find_pairs(evidence.photos, self.similarity)
        found = groups_of(pair for pair in pairs if pair.same_object)
        of_one_object = set(map(tuple, found))
        alike = [names for names in groups_of(pairs) if tuple(names) not in of_one_object]
        roles = _roles(evidence)
        groups = [_described(names, evidence.photos, roles) for names in found]
        groups.sort(key=lambda group: (len(group.labels) < 2, not group.leaked, -len(group.names)))
        labelled = _labelled(evidence, pairs)
        files = _independent(labelled)
        properties = None
        if files["label"].nunique() > 1:
            properties = predictive_properties(files, evidence.seed)
        telling = [] if properties is None else list(_property_findings(properties))
        by_leak = _accuracy_by_leak(evidence, groups)
        alarm = any(group.leaked or len(group.labels) > 1 for group in groups)
        yield xaibench.Text(
            _headline(evidence, groups, alike, by_leak, telling), headline=True, alarm=alarm
        )
        yield Terms(_TERMS)
        if any(group.leaked for group in groups) and len(by_leak):
            caption = "Accuracy by whether a twin is in training. New photos won't have one."
            yield xaibench.Table("accuracy-by-twin", by_leak, caption, shares=["accuracy"])
        if groups:
            caption = (
                "Two photos of a group to a column, each with its label and its side of the split. "
                "Label conflicts come first, then leaks."
            )
            yield xaibench.Figure("twins", _pictures(evidence, groups), caption, photographic=True)
            yield xaibench.Table("twins", _listing(evidence, groups), in_report=False)
        if properties is None:
            yield xaibench.Text(
                "File properties and borders were not tested: that needs two classes with "
                f"{_LEAST_PHOTOS} different photos each."
            )
        else:
            caption = (
                "How well one file property tells a class from the rest, beside the mean of "
                f"{SHUFFLES} shuffles of the labels. p is corrected for the number of tests."
            )
            yield xaibench.Table("file-properties", properties, caption, bool(telling), SHARES)
        yield from telling
        if properties is not None:
            yield from blind_tests(evidence.photos, files, evidence.seed)
        yield from _twin_findings(groups)
        yield from map(_look_alike_finding, alike)
        yield from _gaps(evidence, files)
        yield from self._check_labels(evidence, labelled)

    def _check_labels(
        self, evidence: xaibench.Evidence, labelled: pd.DataFrame
    ) -> Iterator[Output]:
        if not self.label_photos:
            yield Gap("suspect-label", "`label_photos` is 0", "Raise it")
            return
        wanted = self._wanted_encoder()
        encoder, model = wanted.available(), None
        if isinstance(encoder, OwnFeatures):
            # Only then, as the audit would otherwise run again for every new model.
            model = next(iter(evidence.models.values()), None)
        try:
            yield from label_check(
                evidence.photos, labelled, encoder, model, self.label_photos, evidence.seed
            )
        except xaibench.NotApplicable as error:
            yield xaibench.Text(f"Labels were not checked: {error}.")
            yield Gap("suspect-label", str(error), "Choose another `encoder`")
        if encoder.name != wanted.name:
            yield xaibench.Text(
                f"The weights of `{wanted.name}` couldn't be had, so `{encoder.name}` stands in "
                "for it, which finds fewer wrong labels. Run again when online."
            )


def _roles(evidence: xaibench.Evidence) -> dict[str, str]:
    """Each photo's side. The split has no use for unlabelled training photos, but they can leak."""
    sides = {"train": "training", "val": "validation"}
    items = evidence.photos.items
    given = {name: sides[item.split] for name, item in items.items() if item.split in sides}
    return given | evidence.split.roles()


def _class_of(item: xaibench.Item) -> str | None:
    """A set of classes counts as one class, and a measurement as none."""
    if item.label == "":
        return item.stratum
    return item.label if item.stratum in (None, *str(item.label).split(";")) else None


def _has_training(evidence: xaibench.Evidence) -> bool:
    return "training" in _roles(evidence).values()


def _gaps(evidence: xaibench.Evidence, files: pd.DataFrame) -> Iterator[Gap]:
    classes = set(filter(None, map(_class_of, evidence.photos.items.values())))
    if not _has_training(evidence):
        reason = "there are no training photos to compare with"
        yield Gap("leak", reason, "Give the photos in train and test folders")
    if len(evidence.photos) < 2:
        for kind in ("duplicate", "look-alike"):
            yield Gap(kind, "there is no second photo to compare with", "Add photos")
    if len(classes) < 2:
        reason = "there are no two classes to compare"
        yield Gap("label-conflict", reason, "Give labelled photos of two classes")
    reason = f"it takes two classes, and {_LEAST_PHOTOS} different photos of each"
    for kind in ("file-property", "dataset-bias"):
        if files["label"].nunique() < 2:
            yield Gap(kind, reason, "Add photos")
        elif too_small := sorted(classes - set(files["label"])):
            yield Gap(kind, reason, "Add photos", classes=too_small)


def _described(names: list[str], photos: Photos, roles: dict[str, str]) -> Twins:
    labels = {name: _class_of(photos.items[name]) for name in names}
    trained = any(roles.get(name) in ("training", "validation") for name in names)
    leaked = [name for name in names if trained and roles.get(name) == "evaluation"]
    first, *others = names
    others.sort(key=lambda n: (labels[n] == labels[first], (n in leaked) == (first in leaked)))
    return Twins(names, sorted(set(filter(None, labels.values()))), leaked, [first, *others])


def _headline(
    evidence: xaibench.Evidence,
    groups: list[Twins],
    alike: list[list[str]],
    by_leak: pd.DataFrame,
    telling: list[xaibench.Finding],
) -> str:
    total, split = len(evidence.photos), evidence.split
    twins = sum(len(group.names) for group in groups)
    sentences = [
        f"{twins} of {total} photos have a near-identical twin, in {counted(len(groups), 'group')}."
        if groups
        else f"No near-duplicates were found among {counted(total, 'photo')}."
    ]
    if conflicts := sum(len(group.labels) > 1 for group in groups):
        sentences.append(f"The labels conflict in {counted(conflicts, 'group')}.")
    if leaked := sum(len(group.leaked) for group in groups):
        sentences.append(
            f"For {leaked} of {len(split.evaluation)} evaluation photos a twin is in training: "
            "a leak, which can flatter the accuracy."
        )
        rest = by_leak[by_leak["twin_in_training"] == "no"].itertuples()
        if shares := ", ".join(f"{row.accuracy:.1%} for {row.model}" for row in rest):
            sentences.append(f"Without those photos it is {shares}.")
    elif not _has_training(evidence):
        sentences.append("To check for leaks, give the photos in train and test folders.")
    elif groups:
        sentences.append("No evaluation photo has a twin in training.")
    if alike:
        sentences.append(
            f"{sum(map(len, alike))} photos, in {counted(len(alike), 'group')}, look much alike "
            "but aren't shown to be copies."
        )
    if telling:
        classes = listing(sorted({str(finding.label) for finding in telling}))
        sentences.append(f"File size, shape or format alone helps to pick out {classes}.")
    return " ".join(sentences)


def _accuracy_by_leak(evidence: xaibench.Evidence, groups: list[Twins]) -> pd.DataFrame:
    leaked = {name for group in groups for name in group.leaked}
    firsts = {name: group.names[0] for group in groups for name in group.names}
    rows = evidence.grouped(evidence.predictions)
    rows["group"] = [firsts.get(group, group) for group in rows["group"]]
    rows["twin_in_training"] = ["yes" if name in leaked else "no" for name in rows["image"]]
    by = ["model", "twin_in_training"]
    return accuracy(rows, by).sort_values(by)


def _twin_findings(groups: list[Twins]) -> Iterator[xaibench.Finding]:
    def finding(kind: str, group: Twins, claim: str) -> xaibench.Finding:
        summary = f"{claim}: {listing(group.telling, _SHOWN_TWINS)}."
        label = group.labels[0] if len(group.labels) == 1 else None
        return xaibench.Finding(
            kind,
            "confirmed",
            summary,
            label=label,
            images=group.names,
            next_step=NextStep.gating(_REMEDIES[kind], kind),
            alarm=kind != "duplicate",
        )

    for group in groups:
        if len(group.labels) > 1:
            yield finding("label-conflict", group, f"Labelled both {' and '.join(group.labels)}")
    for group in groups:
        if group.leaked:
            yield finding("leak", group, "In both training and evaluation")
    for group in groups:
        yield finding("duplicate", group, f"{len(group.names)} near-identical photos")


def _look_alike_finding(names: list[str]) -> xaibench.Finding:
    advice = "Keep them on one side of a split, as the default split does."
    step = NextStep(advice, "split: {keep_groups: true}")
    summary = (
        f"{len(names)} photos share much of their detail but differ in places, as parts cut from "
        f"one block do: {listing(names, _SHOWN_TWINS)}. {step.text}"
    )
    return xaibench.Finding("look-alike", "confirmed", summary, images=names, next_step=step)


def _listing(evidence: xaibench.Evidence, groups: list[Twins]) -> pd.DataFrame:
    rows = [
        (number, name, len(group.labels) > 1, name in group.leaked)
        for number, group in enumerate(groups, 1)
        for name in group.names
    ]
    table = pd.DataFrame(rows, columns=["group", "image", "label_conflict", "leaked"])
    return table.merge(evidence.images[["image", "label", "split", "width", "height"]])


def _pictures(evidence: xaibench.Evidence, groups: list[Twins]) -> Any:
    roles, photos = _roles(evidence), evidence.photos

    def cell(name: str) -> tuple[Image, str]:
        picture = to_picture(photos.read(name).image)
        picture.thumbnail((256, 256))
        facts = (name.rpartition("/")[2], photos.items[name].label, roles.get(name))
        return picture, "\n".join(filter(None, facts))

    shown = groups[:_SHOWN_GROUPS]
    rows: list[Any] = [[cell(group.telling[row]) for group in shown] for row in (0, 1)]
    return picture_grid(rows, ["photo", "twin"], legend=False)


def _labelled(evidence: xaibench.Evidence, pairs: list[Pair]) -> pd.DataFrame:
    """The labelled photos, in groups that join the dataset's own, twins and look-alikes."""
    files = evidence.grouped(evidence.images)
    classes = {name: _class_of(item) for name, item in evidence.photos.items.items()}
    files = files.assign(label=files["image"].map(classes)).dropna(subset=["label", "width"])
    given = files.groupby("group")["image"].agg(list)
    joined = connected([*given, *groups_of(pairs)])
    return files.assign(group=files["image"].map({n: names[0] for names in joined for n in names}))


def _independent(labelled: pd.DataFrame) -> pd.DataFrame:
    """Copies and photos of one part would count as separate evidence, so one of each is kept."""
    files = labelled.drop_duplicates(["group", "label"])
    return files[files["label"].map(files["label"].value_counts()) >= _LEAST_PHOTOS]


def _property_findings(properties: pd.DataFrame) -> Iterator[xaibench.Finding]:
    gain = properties["balanced_accuracy"] - properties["shuffled"]
    telling = properties.assign(gain=gain)[(properties["p"] <= 0.01) & (gain >= 0.1)]
    for row in telling.sort_values("gain", ascending=False).to_dict("records"):
        summary = (
            f"The file's {row['property']} alone tells {row['class']} (often {row['typical']}) "
            f"from the rest with a balanced accuracy of {row['balanced_accuracy']:.0%}, against "
            f"{row['shuffled']:.0%} for shuffled labels. Its photos may have a source of their own."
        )
        yield xaibench.Finding(
            "file-property",
            "confirmed",
            summary,
            label=row["class"],
            effect=row["gain"],
            details={"property": row["property"], "p": row["p"]},
            next_step=NextStep.gating(
                "Take and store the photos of all classes alike.", "file-property"
            ),
            alarm=True,
        )
