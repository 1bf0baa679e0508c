"""A dataset with a known shortcut, and what is known because of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any, Self

import pandas as pd
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

import xaibench
from xaibench.contracts import Output, Plan
from xaibench.errors import nearest
from xaibench.keys import seed_from
from xaibench.stats import grouped_share_interval
from xaibench_audit.stamps import MARKS, Look, Mark, marked, restyled


class Planted(xaibench.Dataset):
    """Another dataset, with a known cue added to a share of one class's photos.

    The cue's mask is kept apart from the fault's: score against it with `against: cue`.
    """

    name = "planted"
    source: xaibench.Dataset
    """The dataset to wrap."""
    cue: Mark | Look = "stamp"
    """What to add. The first six are marks, which have a place; the others change the look."""
    label: str | None = Field(None, alias="class")
    """The class that gets it. Without one it is spread evenly over all, as a control."""
    share: float = Field(0.8, ge=0, le=1)
    """The share of that class's photos that get it."""
    moving: bool = False
    """Whether a mark lands somewhere else on each photo."""
    scale: PositiveFloat = 1
    """Multiplies the size of a mark, the frame or the stripes."""
    strength: PositiveFloat = 1
    """Multiplies a mark's opacity, or the change of look."""
    seed: int = 0
    """Another seed picks other photos and places."""

    @model_validator(mode="after")
    def _only_marks_move(self) -> Self:
        if self.moving and self.cue not in MARKS:
            raise ValueError(f"'{self.cue}' has no place, so it can't be moving")
        return self

    def is_synthetic(self) -> bool:
        return self.source.is_synthetic()

    def passed_over(self) -> dict[str, int]:
        return self.source.passed_over()

    def items(self) -> Iterator[xaibench.Item]:
        by_class = defaultdict(list)
        for item in self.source.items():
            by_class[item.label].append(item)
        named = {name for items in by_class.values() for item in items for name in _classes(item)}
        if self.label is not None and self.label not in named:
            hint = nearest(self.label, named)
            message = f"The source has no class '{self.label}'. {hint}".strip()
            raise xaibench.InputError(message, ("class",))
        for items in by_class.values():
            is_chosen = self.label is None or self.label in _classes(items[0])
            count = round(self.share * len(items)) if is_chosen else 0
            items.sort(key=lambda item: seed_from("planted", self.seed, item.name))
            for rank, item in enumerate(items):
                yield replace(item, recipe=(item.recipe, rank < count))

    def read(self, item: xaibench.Item) -> xaibench.Photo:
        recipe: Any = item.recipe
        photo = self.source.read(replace(item, recipe=recipe[0]))
        empty = torch.zeros(photo.image.shape[1:], dtype=torch.bool)
        photo = replace(photo, regions={"cue": empty} | photo.regions)
        return self.plant(photo, item.name) if recipe[1] else photo

    def plant(self, photo: xaibench.Photo, name: str) -> xaibench.Photo:
        """A photo of this dataset, with the cue added."""
        random = Random(seed_from(self.seed, self.cue, name))
        settings = (photo.image, self.cue, self.scale, self.strength)
        is_mark = self.cue in MARKS
        image, mask = (
            marked(*settings, self.moving, random) if is_mark else restyled(*settings, random)
        )
        regions = photo.regions | {"cue": mask | photo.regions["cue"]}
        return replace(photo, image=image.clamp(0, 1), regions=regions)


def _classes(item: xaibench.Item) -> set[str]:
    """Its label, and each class if that joins several."""
    return {item.label, *map(str.strip, item.label.split(";"))} if item.label else set()


class CueMask(xaibench.Mask):
    """Where the `planted` dataset put its cue."""

    name = "cue"

    def mask(self, case: xaibench.Case) -> Tensor:
        mask = case.region("cue")
        if mask is None:
            raise xaibench.NotApplicable("the dataset has no planted cue")
        if mask.all():
            raise xaibench.NotApplicable("the cue covers the whole photo")
        return mask


class PlantedEffect(xaibench.Analysis):
    """The true effect of a planted cue: how many photos of other classes it draws to its own."""

    name = "planted-effect"
    standalone = True
    title = "The planted cue"
    tasks = ("classification",)

    def check(self, plan: Plan) -> None:
        if not isinstance(plan.dataset, Planted) or plan.dataset.label is None:
            raise xaibench.NotApplicable("no cue was planted in one class")

    def passes(self, plan: Plan) -> float:
        return len(plan.split.evaluation)

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        dataset, rows = evidence.photos.dataset, []
        assert isinstance(dataset, Planted)
        others = evidence.predictions
        others = others[(others[["label", "predicted"]] != dataset.label).all(axis=1)]
        if others.empty:
            raise xaibench.NotApplicable(f"every photo is already called {dataset.label}")
        for model, part in others.groupby("model", sort=False):
            classifier, names, flips = evidence.models[model], part["image"].tolist(), []
            for batch in classifier.batches(len(names)):
                photos = [dataset.plant(evidence.photos.read(name), name) for name in names[batch]]
                images = torch.stack([classifier.preprocessing.fit(p).image for p in photos])
                decisions = classifier.decide(classifier(images))
                flips += [decision.predicted == dataset.label for decision in decisions]
            interval = grouped_share_interval(flips, evidence.grouped(part)["group"])
            rows.append([model, len(names), sum(flips) / len(names), *interval])
        shares = ", ".join(f"{row[2]:.0%} (for {row[0]})" for row in rows)
        yield xaibench.Text(
            f"The cue ({dataset.cue}) is on {dataset.share:.0%} of “{dataset.label}” photos. Added "
            f"to other photos, it turns {shares} into that class.",
            headline=True,
        )
        table = pd.DataFrame(rows, columns=["model", "n", "flipped", "low", "high"])
        yield xaibench.Table(
            "planted-effect", table, "The share that flips, with its 95% interval."
        )
