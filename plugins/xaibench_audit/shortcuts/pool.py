"""The photos that one model is audited on, and which of them propose and which test."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

import xaibench
from xaibench.keys import seed_from
from xaibench_audit.filters import blockiness

LEAST_PHOTOS = 6
"""Unrelated photos that a class needs, and that the other classes need together."""
_MOST_BYTES = 1_000_000_000
_SURE = 0.9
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


class Pool:
    """Photos as the model sees them. It takes the fault's mask from a photo, and no other."""

    def __init__(
        self,
        evidence: xaibench.Evidence,
        model_id: str,
        owners: dict[str, str],
        groups: dict[str, str],
        audited: list[str],
        per_class: int,
    ) -> None:
        self.evidence, self.model_id, self.model = evidence, model_id, evidence.models[model_id]
        self.size = self.model.preprocessing.size
        room = _MOST_BYTES // (4 * self.size[0] * self.size[1] * (len(audited) + 1))
        self.names = self._chosen(owners, groups, audited, min(per_class, max(room, 20)))
        self.owners = [self.model.classes.index(owners[name]) for name in self.names]
        self.groups = [groups.get(name, name) for name in self.names]
        self.pixels = torch.empty(len(self.names), 3, *self.size, dtype=torch.uint8)
        self.masks: list[Tensor | None] = []
        self.blockiness = torch.empty(len(self.names))
        for index, name in enumerate(self.names):
            photo = evidence.photos.read(name)
            fitted = self.model.preprocessing.fit(xaibench.Photo(photo.image, photo.mask))
            self.pixels[index] = (fitted.image * 255).round()
            self.masks.append(fitted.mask)
            self.blockiness[index] = blockiness(photo.image)
            evidence.photos.report(f"{model_id}: reading for the audit", index + 1, len(self.names))
        self.logits = self.model.predict(len(self.names), self.image)

    def _chosen(
        self, owners: dict[str, str], groups: dict[str, str], audited: list[str], count: int
    ) -> list[str]:
        """Unrelated photos before their twins, and then evaluation photos before the others."""
        evaluated, seed = set(self.evidence.split.evaluation), self.evidence.seed
        order = sorted(owners, key=lambda n: (n not in evaluated, seed_from(seed, n)))
        seen: Counter[object] = Counter()
        repeats = {}
        for name in order:
            repeats[name] = seen[family := (owners[name], groups.get(name, name))]
            seen[family] += 1
        by_class = defaultdict(list)
        for name in sorted(order, key=repeats.__getitem__):
            by_class[owners[name] if owners[name] in audited else None].append(name)
        kept = {name for names in by_class.values() for name in names[:count]}
        return [name for name in order if name in kept]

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


def owners_of(evidence: xaibench.Evidence, model_id: str) -> dict[str, str]:
    """Each photo's class: its label, unless it has none or the model is sure of another.

    So a cue is also found where it causes mistakes, in photos that the model never trained on.
    """
    owners = {name: item.label for name, item in evidence.photos.items.items()}
    predictions = evidence.predictions.dropna(subset="predicted")
    for row in predictions[predictions["model"] == model_id].itertuples():
        if owners[row.image] is None or row.confidence > _SURE:
            owners[row.image] = row.predicted
    return {name: owner for name, owner in owners.items() if owner is not None}


def lead(own: Tensor, others: Tensor) -> float:
    """How far a class's values lie above the others', even if only a part of them does."""
    shares = torch.tensor([0.5, 0.7, 0.87])
    return float((own.quantile(shares) - others.quantile(shares)).max())


def spread(values: Tensor) -> float:
    """A standard deviation that ignores outliers."""
    return 1.4826 * float((values - values.median()).abs().median())
