"""Labels that name any number of classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import xaibench
from xaibench.names import sorted_classes

BACKGROUND, NO_CLASS = "background", "none"


def split(label: str) -> tuple[str, ...]:
    return tuple(name for part in label.split(";") if (name := part.strip()))


def joined(names: Iterable[str]) -> str:
    return ";".join(sorted_classes(set(names)))


def with_classes(
    items: Sequence[xaibench.Item], classes: Sequence[tuple[str, ...] | None]
) -> list[xaibench.Item]:
    """Each photo is drawn as its rarest class, so that splits and samples hold the rare ones."""
    counts = Counter(name for names in classes for name in names or ())
    return [
        replace(item, label=None)
        if names is None
        else replace(
            item,
            label=joined(names),
            stratum=min(sorted(names), key=counts.__getitem__, default=NO_CLASS),
        )
        for item, names in zip(items, classes, strict=True)
    ]


def with_marked_classes(items: Sequence[xaibench.Item]) -> list[xaibench.Item]:
    """Labelled by their annotations. By YOLO's rule, a photo without a file shows no object."""
    names = {name for item in items for name in item.marked or ()}
    if names and all(name.isdigit() for name in names) and not any(item.listed for item in items):
        items = [replace(item, marked=item.marked or ()) for item in items]
    return with_classes(items, [item.marked for item in items])


def annotated_classes(items: Iterable[xaibench.Item]) -> list[str]:
    """After a background: by COCO's ids, or else sorted. YOLO's numbers name none."""
    annotated = [item for item in items if item.marked is not None]
    if listed := max((item.listed for item in annotated), key=len, default=()):
        return [BACKGROUND if listed[0] == "0" else listed[0], *listed[1:]]
    names = {name for item in annotated for name in item.marked or ()}
    return [] if all(name.isdigit() for name in names) else [BACKGROUND, *sorted_classes(names)]


def is_background(name: str) -> bool:
    return re.sub(r"[\W_]", "", name).casefold() in ("background", "bg")


def index_of(label: str, classes: Sequence[str], first: int) -> int | None:
    """An annotation's class among a model's. YOLO's number 0 means the class at `first`."""
    if label.isdigit() and (first or label not in classes):
        return int(label) + first if int(label) + first < len(classes) else None
    return classes.index(label) if label in classes else None
