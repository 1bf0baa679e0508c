"""Each photo's class, and which photos count as separate evidence about the classes."""

import pandas as pd

import xaibench
from xaibench.contracts import Photos
from xaibench_audit.twins import Pair, connected, groups_of

LEAST_PHOTOS = 5
"""A class with fewer different photos is left out of the tests."""


def class_of(item: xaibench.Item) -> str | None:
    """A set of classes counts as one class, and a measurement as none."""
    if item.label == "":
        return item.stratum
    return item.label if item.stratum in (None, *str(item.label).split(";")) else None


def classes_of(photos: Photos) -> set[str]:
    return set(filter(None, map(class_of, photos.items.values())))


def labelled_photos(evidence: xaibench.Evidence, pairs: list[Pair]) -> pd.DataFrame:
    """The labelled photos, in groups that join the dataset's own, twins and look-alikes."""
    files = evidence.grouped(evidence.images)
    classes = {name: class_of(item) for name, item in evidence.photos.items.items()}
    files = files.assign(label=files["image"].map(classes)).dropna(subset=["label", "width"])
    given = files.groupby("group")["image"].agg(list)
    joined = connected([*given, *groups_of(pairs)])
    return files.assign(group=files["image"].map({n: names[0] for names in joined for n in names}))


def independent_photos(labelled: pd.DataFrame) -> pd.DataFrame:
    """Copies and photos of one part would count as separate evidence, so one of each is kept."""
    files = labelled.drop_duplicates(["group", "label"])
    return files[files["label"].map(files["label"].value_counts()) >= LEAST_PHOTOS]
