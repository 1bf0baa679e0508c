"""The photos that one model is audited on, and which of them propose and which test."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Predictor, Question
from xaibench.image import as_bytes
from xaibench.keys import seed_from
from xaibench_audit.filters import blockiness
from xaibench_audit.shortcuts.questions import SURE, asked

LEAST_PHOTOS = 6
"""Unrelated photos that a class needs, and that the other classes need together."""
_MOST_BYTES = 1_000_000_000
_MOST_OTHERS = 150


@dataclass(frozen=True)
class Side:
    """Photos of one class and of the others, as indices into the pool."""

    own: list[int]
    others: list[int]


@dataclass(frozen=True)
class Target:
    """A class under audit. No two related photos are on different sides."""

    label: int
    proposing: Side
    testing: Side

    @property
    def own(self) -> list[int]:
        return self.testing.own + self.proposing.own

    @property
    def others(self) -> list[int]:
        return self.testing.others + self.proposing.others

    def side_of(self, index: int) -> Side:
        is_test = index in self.testing.own or index in self.testing.others
        return self.testing if is_test else self.proposing


@dataclass(frozen=True)
class Selection:
    """Which of a run's photos go into a pool."""

    owners: dict[str, str]
    """Each photo's class."""
    groups: dict[str, str]
    """For each photo that has a relative, a name that they share."""
    audited: list[str]
    per_class: int
    examples: Sequence[str] = ()
    """Photos that entries name."""
    held_out: frozenset[str] | None = None
    """If given, just these are the test side, and nothing is learned from them."""
    question: Question | None = None
    """For a model that is no classifier: the yes or no whose answers are the classes."""


class Pool:
    """Photos as the model sees them. It takes the fault's mask from a photo, and no other."""

    def __init__(self, evidence: xaibench.Evidence, model_id: str, selection: Selection) -> None:
        self.evidence, self.model_id, self.question = evidence, model_id, selection.question
        self.model = asked(evidence.models[model_id], self.question)
        self.name = f"{model_id}-{self.question.answers[1]}" if self.question else model_id
        """For files, which must differ between a model's pools."""
        self.size, self.held_out = self.model.preprocessing.size, selection.held_out
        owners, groups, items = selection.owners, selection.groups, evidence.photos.items
        labels = {name: items[name].label or owner for name, owner in owners.items()}
        labels = owners if self.question else labels
        self.learnable = {
            name: label if label in selection.audited else ""
            for name, label in labels.items()
            if name not in (self.held_out or ())
        }
        """The photos that kinds of region may be found in, with classes that no model changes."""
        self.names = self._chosen(selection)
        self.owners = [self.model.classes.index(owners[name]) for name in self.names]
        self.groups = [groups.get(name, name) for name in self.names]
        self.pixels = torch.empty(len(self.names), 3, *self.size, dtype=torch.uint8)
        self.masks: list[Tensor | None] = []
        self.blockiness = torch.empty(len(self.names))
        for index, name in enumerate(self.names):
            photo = evidence.photos.read(name)
            fitted = self.model.preprocessing.fit(xaibench.Photo(photo.image, photo.mask))
            self.pixels[index] = as_bytes(fitted.image)
            self.masks.append(fitted.mask)
            self.blockiness[index] = blockiness(photo.image)
            evidence.photos.progress(
                f"{model_id}: reading for the audit", index + 1, len(self.names)
            )
        self.logits = self.model.predict(len(self.names), self.image)

    def _chosen(self, selection: Selection) -> list[str]:
        """Unrelated photos before their relatives, and then evaluation photos before the others."""
        owners, held_out = selection.owners, selection.held_out or ()
        sets = (len(selection.audited) + 1) * (2 if held_out else 1)
        count = min(selection.per_class, max(_MOST_BYTES // (4 * math.prod(self.size) * sets), 20))
        evaluated, seed = set(self.evidence.split.evaluation), self.evidence.seed
        order = sorted(owners, key=lambda n: (n not in evaluated, seed_from(seed, n)))
        seen: Counter[object] = Counter()
        repeats = {}
        for name in order:
            repeats[name] = seen[family := (owners[name], selection.groups.get(name, name))]
            seen[family] += 1
        piles = defaultdict(list)
        for name in sorted(order, key=repeats.__getitem__):
            owner = owners[name] if owners[name] in selection.audited else None
            piles[owner, name in held_out].append(name)
        kept = {name for names in piles.values() for name in names[:count]}
        return [name for name in order if name in kept or name in selection.examples]

    def with_model(self, model: Predictor) -> "Pool":
        """The same photos, for another model with the same preprocessing."""
        other = copy.copy(self)
        other.model = asked(model, self.question)
        other.logits = other.model.predict(len(self.names), self.image)
        return other

    def image(self, index: int | slice | list[int]) -> Tensor:
        return self.pixels[index] / 255

    def fault(self, index: int) -> Tensor | None:
        """The photo's mask, if it marks anything."""
        mask = self.masks[index]
        return mask if mask is not None and mask.any() else None

    @cached_property
    def extents(self) -> Tensor:
        """N×2: the width and height of what the model sees, undistorted, over its short side."""
        if self.model.preprocessing.resize == "stretch":
            facts = map(self.evidence.photos.facts.__getitem__, self.names)
            sides = torch.tensor([(known.width, known.height) for known in facts])
        else:
            sides = torch.tensor(self.size[::-1]).expand(len(self.names), 2)
        return (sides / sides.amin(1, keepdim=True)).clamp(max=4)

    def _window(self, index: int) -> Tensor:
        """The width and height of what the model sees, in fractions of the photo's, twice."""
        facts = self.evidence.photos.facts[self.names[index]]
        shape = torch.empty(facts.height, facts.width, device="meta")
        rows, columns = self.model.preprocessing.scaled_size(shape)
        return torch.tensor([self.size[1] / columns, self.size[0] / rows] * 2)

    def on_photo(self, index: int, box: Tensor) -> tuple[float, float, float, float]:
        """A box in what the model sees, in fractions of the photo before cropping or padding."""
        edges = ((box - 0.5) * self._window(index) + 0.5).clamp(0, 1).tolist()
        left, top, right, bottom = (round(edge, 3) for edge in edges)
        return min(left, 0.999), min(top, 0.999), max(right, left + 0.001), max(bottom, top + 0.001)

    def in_view(self, index: int, box: Sequence[float]) -> Tensor:
        """The other way round."""
        return ((torch.tensor(box) - 0.5) / self._window(index) + 0.5).clamp(0, 1)

    def unrelated(self, indices: list[int]) -> list[int]:
        """The first of each group."""
        firsts: dict[str, int] = {}
        for index in indices:
            firsts.setdefault(self.groups[index], index)
        return list(firsts.values())

    def weights(self, indices: list[int]) -> Tensor:
        """Summing to 1, with each group counting once."""
        sizes = Counter(self.groups[index] for index in indices)
        return torch.tensor([1 / (sizes[self.groups[index]] * len(sizes)) for index in indices])

    def margins(self, logits: Tensor, label: int) -> Tensor:
        """How far a class leads; positive where it is the prediction."""
        return self.model.score(logits, label, "margin").float()

    def surest(self, indices: list[int], label: int) -> list[int]:
        """Unrelated photos, from the one that the model is surest belongs to the class."""
        order = self.margins(self.logits[indices], label).argsort(descending=True)
        return self.unrelated([indices[place] for place in order])

    def target(self, label: int) -> Target:
        """Evaluation photos go to the test first, as the model hasn't memorised them."""
        own = [index for index, owner in enumerate(self.owners) if owner == label]
        if self.held_out is not None:
            rest = [index for index, owner in enumerate(self.owners) if owner != label]

            def side(is_test: bool) -> Side:
                held = self.held_out or ()
                return Side(
                    *([i for i in p if (self.names[i] in held) == is_test] for p in (own, rest))
                )

            return Target(label, side(False), side(True))
        related = {self.groups[index] for index in own}
        others = self.unrelated([i for i, group in enumerate(self.groups) if group not in related])
        firsts = self.unrelated(own)
        held = {self.groups[index] for index in firsts[: round(0.4 * len(firsts))]}
        cut = min(round(0.6 * len(others)), _MOST_OTHERS)
        return Target(
            label,
            Side([i for i in own if self.groups[i] not in held], others[cut:][:_MOST_OTHERS]),
            Side([i for i in own if self.groups[i] in held], others[:cut]),
        )


def kept_as_bytes(edit: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
    """A costly edit that is made once per photo, and kept in a quarter of the memory."""
    kept = cache(lambda index: as_bytes(edit(index)))
    return lambda index: kept(index) / 255


def owners_of(
    evidence: xaibench.Evidence, model_id: str, examples: Sequence[str]
) -> dict[str, str]:
    """Each photo's class: its label, unless it has none or the model is sure of another.

    So a cue is also found where it causes mistakes, in photos that the model never trained on.
    """
    owners = {name: item.label for name, item in evidence.photos.items.items()}
    predictions = evidence.predictions.dropna(subset="predicted")
    for row in predictions[predictions["model"] == model_id].itertuples():
        if owners[row.image] is None or row.confidence > SURE:
            owners[row.image] = row.predicted
    model = evidence.models[model_id]
    for name in examples:
        if name not in owners:
            raise xaibench.InputError(f"The example '{name}' can't be read: see images.csv.")
        image = evidence.view(model_id, name).image[None]
        owners[name] = owners[name] or model.decide(model(image))[0].predicted
    return {name: owner for name, owner in owners.items() if owner is not None}


def lead(own: Tensor, others: Tensor) -> float:
    """How far a class's values lie above the others', even if only a part of them does."""
    shares = torch.tensor([0.5, 0.7, 0.87])
    return float((own.quantile(shares) - others.quantile(shares)).max())


def spread(values: Tensor) -> float:
    """A standard deviation that ignores outliers."""
    return 1.4826 * float((values - values.median()).abs().median())
