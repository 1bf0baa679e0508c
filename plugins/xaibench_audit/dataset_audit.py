"""What is wrong with the photos, whatever the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import Field

import xaibench
from xaibench_audit.properties import SHUFFLES, predictive_properties
from xaibench_audit.twins import TWIN, find_twins, twin_groups
from xaibench_audit.wording import counted

_SHOWN_GROUPS, _SHOWN_TWINS = 6, 4
_LEAST_PHOTOS = 5
_THUMBNAIL = xaibench.Preprocessing(size=(200, 200), resize="letterbox", mean=(0,), std=(1,))


@dataclass(frozen=True)
class Twins:
    names: list[str]
    labels: list[str]
    leaked: list[str]
    """The evaluation photos among them, if any other was trained on."""
    telling: list[str]
    """The names, with one of each label and side first, so that a conflict or leak is in view."""


class DatasetAudit(xaibench.Analysis):
    """Near-duplicates, conflicting labels, leaks into evaluation, and telltale file properties."""

    name = "dataset-audit"
    title = "Dataset audit"
    question = "Can the photos and their labels be trusted?"
    findings = ("duplicate", "label-conflict", "leak", "file-property")
    similarity: float = Field(TWIN, ge=0.5, le=1)
    """The least correlation of fine detail between two aligned photos that makes them twins."""

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[xaibench.Output]:
        found = twin_groups(find_twins(evidence.photos, self.similarity))
        roles = evidence.split.roles()
        groups = [_described(names, evidence.photos, roles) for names in found]
        groups.sort(key=lambda group: (len(group.labels) < 2, not group.leaked, -len(group.names)))
        properties = _properties(evidence, groups)
        telling = [] if properties is None else list(_property_findings(properties))
        yield xaibench.Text(_headline(evidence, groups, telling), headline=True)
        if any(group.leaked for group in groups):
            yield from _accuracy_by_leak(evidence, groups)
        if groups:
            caption = "Twins, a group to a row. Label conflicts come first, then leaks."
            yield xaibench.Figure("twins", _pictures(evidence, groups), caption, photographic=True)
            yield xaibench.Table("twins", _listing(evidence, groups), in_report=False)
            yield xaibench.Text("tables/twins.csv lists every photo that has a twin.")
        if properties is None:
            yield xaibench.Text(
                "File properties were not tested: that needs two classes with "
                f"{_LEAST_PHOTOS} different photos each."
            )
        else:
            caption = (
                "How well one file property tells a class from the rest, beside the mean of "
                f"{SHUFFLES} shuffles of the labels. p is corrected for the number of tests."
            )
            yield xaibench.Table("file-properties", properties, caption, in_report=bool(telling))
        yield from telling
        yield from _twin_findings(groups)


def _described(names: list[str], photos: xaibench.Photos, roles: dict[str, str]) -> Twins:
    labels = {label for name in names if (label := photos.items[name].label) is not None}
    trained = any(roles.get(name) in ("training", "validation") for name in names)
    leaked = [name for name in names if trained and roles.get(name) == "evaluation"]
    unlike = {(photos.items[name].label, roles.get(name)): name for name in reversed(names)}
    return Twins(names, sorted(labels), leaked, list(dict.fromkeys([*unlike.values(), *names])))


def _headline(
    evidence: xaibench.Evidence, groups: list[Twins], telling: list[xaibench.Finding]
) -> str:
    total, split = len(evidence.photos), evidence.split
    if not groups:
        sentences = [f"No near-duplicates were found among {counted(total, 'photo')}."]
    else:
        twins = sum(len(group.names) for group in groups)
        sentences = [f"{twins} of {total} photos have a twin, in {counted(len(groups), 'group')}."]
        if conflicts := sum(len(group.labels) > 1 for group in groups):
            sentences.append(f"The labels conflict in {counted(conflicts, 'group')}.")
        if leaked := sum(len(group.leaked) for group in groups):
            sentences.append(
                f"For {leaked} of {len(split.evaluation)} evaluation photos a twin is in training, "
                "which can flatter the accuracy."
            )
        elif split.training:
            sentences.append("No evaluation photo has a twin in training.")
        else:
            sentences.append("Leaks can't be checked, as the run has no training photos.")
    if telling:
        classes = xaibench.listing(sorted({str(finding.label) for finding in telling}))
        sentences.append(f"File size, shape or format alone helps to pick out {classes}.")
    return " ".join(sentences)


def _accuracy_by_leak(
    evidence: xaibench.Evidence, groups: list[Twins]
) -> Iterator[xaibench.Output]:
    leaked = {name for group in groups for name in group.leaked}
    firsts = {name: group.names[0] for group in groups for name in group.names}
    rows = evidence.grouped(evidence.predictions)
    rows["group"] = rows["group"].replace(firsts)
    rows["twin_in_training"] = ["yes" if name in leaked else "no" for name in rows["image"]]
    table = xaibench.accuracy(rows, ["model", "twin_in_training"])
    caption = "Accuracy with and without a twin in training. Expect the latter on new photos."
    yield xaibench.Table("accuracy-by-twin", table.sort_values(list(table)[:2]), caption)


def _twin_findings(groups: list[Twins]) -> Iterator[xaibench.Finding]:
    def finding(kind: str, group: Twins, claim: str) -> xaibench.Finding:
        summary = f"{claim}: {xaibench.listing(group.telling, _SHOWN_TWINS)}."
        label = group.labels[0] if len(group.labels) == 1 else None
        return xaibench.Finding(kind, "confirmed", summary, label=label, images=group.names)

    for group in groups:
        if len(group.labels) > 1:
            yield finding("label-conflict", group, f"Labelled both {' and '.join(group.labels)}")
    for group in groups:
        if group.leaked:
            yield finding("leak", group, "In both training and evaluation")
    for group in groups:
        yield finding("duplicate", group, f"{len(group.names)} near-identical photos")


def _listing(evidence: xaibench.Evidence, groups: list[Twins]) -> pd.DataFrame:
    rows = [
        (number, name, len(group.labels) > 1, name in group.leaked)
        for number, group in enumerate(groups, 1)
        for name in group.names
    ]
    table = pd.DataFrame(rows, columns=["group", "image", "label_conflict", "leaked"])
    return table.merge(evidence.images[["image", "label", "split", "width", "height"]])


def _pictures(evidence: xaibench.Evidence, groups: list[Twins]) -> Any:
    roles, photos = evidence.split.roles(), evidence.photos
    rows: list[Any] = []
    for group in groups[:_SHOWN_GROUPS]:
        shown = group.telling[:_SHOWN_TWINS]
        pictures = map(xaibench.to_picture, photos.batch(shown, _THUMBNAIL))
        titles = [f"{name[-30:]}\n{roles.get(name, '')}" for name in shown]
        rows.append(list(zip(pictures, titles, strict=True)))
    kinds = [
        "label conflict" if len(group.labels) > 1 else "leak" if group.leaked else "duplicate"
        for group in groups[:_SHOWN_GROUPS]
    ]
    return xaibench.picture_grid(rows, kinds, legend=False)


def _properties(evidence: xaibench.Evidence, groups: list[Twins]) -> pd.DataFrame | None:
    """Copies and photos of one part would count as separate evidence, so one of each is kept."""
    copies = {name for group in groups for name in group.names[1:]}
    files = evidence.grouped(evidence.images).dropna(subset=["label", "width"])
    files = files[~files["image"].isin(copies)].drop_duplicates(["group", "label"])
    files = files[files["label"].map(files["label"].value_counts()) >= _LEAST_PHOTOS]
    return predictive_properties(files, evidence.seed) if files["label"].nunique() > 1 else None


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
        )
