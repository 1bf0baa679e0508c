"""Recurring kinds of region, found without masks by clustering an encoder's patches."""

import functools
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import xaibench
from xaibench.contracts import Encoder, Predictor
from xaibench.keys import seed_from
from xaibench_audit.shortcuts.geometry import largest_part
from xaibench_audit.shortcuts.painting import outlined
from xaibench_audit.shortcuts.pool import Pool
from xaibench_audit.shortcuts.questions import whole

Chances = Callable[[int], Tensor]
"""Gives each patch's chance of showing something, for one of the pool's photos."""

_SAMPLE, _LEAST_PER_CLASS, _MOST_PER_CLASS = 150, 12, 32
_DIMENSIONS = 48
_KINDS_PER_CLASS, _LEAST_KINDS, _MOST_KINDS = 7, 24, 48
# The share of a class's patches that count as rare, and the kinds that they are divided into.
_RARE, _RARE_KINDS = 0.05, 3
# A kind belongs to a class that has this many times the others' share of it, in this many photos.
_ENRICHED, _PRESENT = 3.0, 0.2
# Kinds are one thing if they are at most this many times as far apart as from any common kind.
_SAME_THING = 1.1
# The subject's kinds take less than this share of the border, relative to their share of all.
_INNER = 0.7
_SUBJECT_AREA = (0.05, 0.85)


def _encoded(encoder: Encoder, model: Predictor | None, photo: xaibench.Photo) -> Tensor:
    return encoder.patches(photo.image, model).half()


def _centres(points: Tensor, count: int) -> Tensor:
    from sklearn.cluster import KMeans

    distinct = len(points[:: len(points) // 2000 + 1].unique(dim=0))
    clusters = KMeans(min(count, distinct), n_init=1, max_iter=40, random_state=0)
    return torch.from_numpy(clusters.fit(points.numpy()).cluster_centers_)


class Kinds:
    """The kinds depend on the photos and the encoder, and on no seed.

    So a retrained model is asked about the same things, and a review of them holds.
    """

    def __init__(self, pool: Pool, encoder: Encoder) -> None:
        self.pool = pool
        self._encode = functools.partial(
            _encoded, encoder, whole(pool.model) if encoder.reads_model else None
        )
        self._patches: dict[str, Tensor] = {}
        self._subjects: dict[int, Tensor] = {}
        self._owners = self._sample()
        raw = torch.stack([self._raw(name, number) for number, name in enumerate(self._owners)])
        self._mean = raw.flatten(0, 2).mean(0)
        centred = raw.flatten(0, 2) - self._mean
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        self._axes = axes[:, -_DIMENSIONS:] / (variances[-_DIMENSIONS:].sum().sqrt() + 1e-9)
        self.sample = (raw - self._mean) @ self._axes
        """N×h×w×D, with a total variance of 1."""
        self._patches = dict(zip(self._owners, self.sample, strict=True))
        points = self.sample.flatten(0, 2)
        count = min(
            max(_KINDS_PER_CLASS * len(set(self._owners.values())), _LEAST_KINDS), _MOST_KINDS
        )
        common = _centres(points, count)
        self.centres = torch.cat(
            [common, *map(self._rare_centres, sorted(set(self._owners.values())))]
        )
        distances, labels = torch.cdist(points, self.centres).min(1)
        self._softness = 0.15 * float(distances.square().mean()) + 1e-6
        self._members = functional.one_hot(
            labels.view(self.sample.shape[:3]), len(self.centres)
        ).float()

    def _rare_centres(self, owner: str) -> Tensor:
        """Of the patches that are least like any other class's. k-means overlooks small things."""
        is_own = torch.tensor([other == owner for other in self._owners.values()])
        own, others = (self.sample[rows].flatten(0, 2) for rows in (is_own, ~is_own))
        if not len(others):
            return own[:0]
        novelty = torch.cat([torch.cdist(part, others).amin(1) for part in own.split(1024)])
        return _centres(own[novelty.topk(max(1, round(_RARE * len(own)))).indices], _RARE_KINDS)

    def _sample(self) -> dict[str, str]:
        by_class = defaultdict(list)
        for name in sorted(self.pool.learnable, key=seed_from):
            by_class[self.pool.learnable[name]].append(name)
        count = min(max(_SAMPLE // len(by_class), _LEAST_PER_CLASS), _MOST_PER_CLASS)
        return {name: owner for owner, names in by_class.items() for name in names[:count]}

    def _raw(self, name: str, number: int | None = None) -> Tensor:
        photos, preprocessing = self.pool.evidence.photos, self.pool.model.preprocessing
        if number is not None:
            photos.progress("Finding kinds of region", number + 1, len(self._owners))
        patches: Tensor = photos.cached(name, self._encode, preprocessing=preprocessing)
        return patches.float()

    def patches(self, index: int) -> Tensor:
        """h×w×D, as in `sample`."""
        if (name := self.pool.names[index]) not in self._patches:
            self._patches[name] = (self._raw(name) - self._mean) @ self._axes
        return self._patches[name]

    def is_known(self, index: int) -> bool:
        """Whether the photo is in the sample, and so costs no encoding."""
        return self.pool.names[index] in self._owners

    def chances(self, kinds: Tensor) -> Chances:
        def of(index: int) -> Tensor:
            distances = torch.cdist(self.patches(index), self.centres[None]).square()
            return (-distances / self._softness).softmax(-1)[..., kinds].sum(-1)

        return of

    def area(self, kinds: Tensor, label: int) -> float:
        """The share of a photo that these kinds take, where the class has them."""
        shares = self._members[self._is_of(label)][..., kinds].sum(-1).mean((1, 2))
        return float(shares[shares > 0].median()) if shares.any() else 0

    def _is_of(self, label: int) -> Tensor:
        wanted = self.pool.model.classes[label]
        return torch.tensor([owner == wanted for owner in self._owners.values()])

    def things_of(self, label: int) -> list[Tensor]:
        """Sets of alike kinds that this class has and the others lack, the most telling first."""
        from scipy.cluster.hierarchy import fcluster, linkage
        from scipy.spatial.distance import squareform

        shares, is_own = self._members.mean((1, 2)), self._is_of(label)
        own, others = shares[is_own], shares[~is_own]
        present = (own > 0).float().mean(0)
        kinds = ((own.mean(0) > _ENRICHED * others.mean(0)) & (present >= _PRESENT)).nonzero()[:, 0]
        if len(kinds) < 2:
            return list(kinds[:, None])
        distances = torch.cdist(self.centres[kinds], self.centres)
        apart = distances.index_fill(1, kinds, torch.inf).amin(1)
        # On plain photos a rare kind can coincide with a common one.
        apart = apart.clamp(max=distances.max()).clamp(min=1e-6)
        relative = distances[:, kinds] / apart.minimum(apart[:, None])
        tree = linkage(squareform(relative.numpy(), checks=False), "average")
        merged = fcluster(tree, _SAME_THING, "distance")
        things = [kinds[torch.from_numpy(merged == number)] for number in sorted(set(merged))]

        def separation(thing: Tensor) -> float:
            has = [part[:, thing].sum(1) for part in (own, others)]
            return float((has[0][:, None] - has[1]).sign().mean())

        return sorted(things, key=separation, reverse=True)

    @functools.cached_property
    def subject_kinds(self) -> Tensor:
        """Those that keep away from the border."""
        border = torch.ones(self._members.shape[1:3], dtype=torch.bool)
        border[1:-1, 1:-1] = False
        relative = self._members[:, border].mean((0, 1)) / self._members.mean((0, 1, 2))
        return (relative < _INNER).nonzero()[:, 0]

    def subject(self, index: int) -> Tensor:
        """H×W: what the photo is of, as against its surroundings."""
        if index not in self._subjects:
            chances = self.chances(self.subject_kinds)(index)
            self._subjects[index] = largest_part(outlined(self.pool.image(index), chances, 1))
        return self._subjects[index]

    def has_subject(self, index: int) -> bool:
        return _SUBJECT_AREA[0] < float(self.subject(index).float().mean()) < _SUBJECT_AREA[1]
