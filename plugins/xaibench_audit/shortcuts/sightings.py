"""Searching a class's photos for pixels that recur, at one place or anywhere."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from xaibench.image import resize
from xaibench_audit.filters import blur
from xaibench_audit.shortcuts.edges import Finder, common, cutoff, edges, strength
from xaibench_audit.shortcuts.geometry import (
    WHOLE,
    bounds,
    box_around,
    cut,
    grown,
    overlap,
    same_places,
    within,
)
from xaibench_audit.shortcuts.pool import Pool, Side, Target, lead, spread

_FIXED_SIDE, _MOVING_SIDE = 256, 144
_SCALES = (0.76, 0.87, 1.0, 1.15, 1.32)
# The mean of edges, each of length 1, is this long only where they line up.
_LINED_UP = 0.4
_SEARCHED = 50
_FOLLOWED_SEEDS = 3


@dataclass(frozen=True)
class Sighting:
    """A pattern, with every photo that shows it."""

    template: Tensor
    """Its edges."""
    boxes: dict[int, Tensor]
    """Where the template lies on each photo of the class that shows it, best match first."""
    scores: dict[int, float]
    """How well each photo that was searched matches it."""
    least: float
    """The score above which a photo shows it."""
    scales: dict[int, float] | None = None
    """Its size on each photo, if it was looked for everywhere."""
    fixture: bool = False
    """Whether all classes show the same things around it, as parts in a fixture do."""
    aligned: bool = False
    """Whether the other classes' photos have edges that line up too, anywhere."""


def at_one_place(pool: Pool, target: Target) -> Iterator[Sighting]:
    """Edges that line up from photo to photo in this class, and not in the others."""
    shrink = min(1, _FIXED_SIDE / max(pool.size))
    size = (max(2, round(pool.size[0] * shrink)), max(2, round(pool.size[1] * shrink)))

    def fields(indices: list[int]) -> Tensor:
        return torch.stack([edges(resize(pool.image(index), size)) for index in indices])

    def matches(fields: Tensor, template: Tensor) -> Tensor:
        return fields.flatten(1) @ template.flatten() / (strength(template).sum() + 1e-6)

    side, testing = target.proposing, target.testing.own + target.testing.others
    own, others = fields(side.own), fields(side.others)
    usual, free = others.mean(0), torch.ones(size, dtype=torch.bool)
    aligned = bool(strength(usual).quantile(0.95) > _LINED_UP)
    for _ in range(2):
        mean = torch.tensordot(pool.weights(side.own), own, 1)
        extra = blur((mean * (mean - usual)).sum(0) * free, 1.5)
        template = (mean - usual) * (extra > (extra.median() + extra.max()) / 2)
        for _ in range(3):
            scores = matches(own, template)
            shown = _showing(pool, side.own, scores, cutoff(scores, matches(others, template)))
            carriers = [side.own[row] for row in shown]
            groups = len(pool.unrelated(carriers))
            template = common(own[shown] * free, pool.weights(carriers), groups, usual)
        if not template.any():
            return
        held = [matches(fields([index]), template) for index in testing]
        scores = torch.cat([matches(own, template), *held])
        least = cutoff(scores[: len(own)], matches(others, template))
        found = dict(zip(side.own + testing, scores.tolist(), strict=True))
        around = grown(strength(template) > 0, max(size) // 16)
        boxes = dict.fromkeys(_carriers(target, found, least), WHOLE)
        fixture = bool(strength(usual)[around].mean() > 0.25)
        yield Sighting(template, boxes, found, least, fixture=fixture, aligned=aligned)
        free &= ~around


class Search:
    """Grows a patch of one photo into the pattern that it is part of, wherever that lies.

    Photos are searched undistorted, as a mark keeps its shape on photos of any shape.
    """

    def __init__(self, pool: Pool, target: Target) -> None:
        self.pool, self.target = pool, target
        self.side = min(_MOVING_SIDE, round((pool.size[0] * pool.size[1]) ** 0.5))
        surest = pool.surest(target.proposing.own, target.label)[: _SEARCHED // 2]
        own = list(dict.fromkeys(surest + target.proposing.own))[:_SEARCHED]
        self.photos = Side(own, target.proposing.others[: _SEARCHED * 2 // 3])
        self._images: dict[int, Tensor] = {}
        self._finder = Finder([self._image(index) for index in own + self.photos.others])

    def sightings(self, seeds: list[tuple[int, Tensor, float]]) -> Iterator[Sighting]:
        """A seed is a photo, a centre in fractions of it, and a size over its short side."""
        ranked = sorted((self._tried(*seed) for seed in seeds), key=lambda tried: -tried[0])
        seen: list[Sighting] = []
        followed = 0
        for promise, index, box, template in ranked:
            if promise < 0.5 or followed == _FOLLOWED_SEEDS:
                return
            if not any(index in s.boxes and overlap(s.boxes[index], box) > 0.3 for s in seen):
                followed += 1
                if (whole := self._followed(template, seen)) is not None:
                    seen.append(self._sighted(whole))
                    yield seen[-1]

    def _image(self, index: int) -> Tensor:
        if index not in self._images:
            width, height = (self.pool.extents[index] * self.side).round().int().tolist()
            self._images[index] = resize(self.pool.image(index), (height, width))
        return self._images[index]

    def _box(self, index: int, centre: Tensor, shape: tuple[int, ...], scale: float) -> Tensor:
        sides = torch.tensor(self._image(index).shape[:0:-1])
        return box_around(centre, torch.tensor(shape[::-1]) * scale / sides)

    def _tried(self, index: int, centre: Tensor, size: float) -> tuple[float, int, Tensor, Tensor]:
        shape = (max(7, round(size * self.side)),) * 2
        box = self._box(index, centre, shape, 1)
        template = edges(cut(self._image(index), box, shape))
        return self._promise(self._finder.find(template, (1,))[0], index), index, box, template

    def _promise(self, scores: Tensor, source: int | None = None) -> float:
        """How much better the class matches than the others do, leaving out the seed's photo."""
        groups, own = self.pool.groups, self.photos.own
        rows = [r for r, i in enumerate(own) if source is None or groups[i] != groups[source]]
        others = scores[len(own) :]
        return lead(scores[rows], others) / (spread(others) + 0.03)

    def _followed(self, template: Tensor, seen: list[Sighting]) -> Tensor | None:
        own, margin = self.photos.own, round(0.12 * self.side)
        for turn, tried in enumerate([(1.0,), (1.0,), _SCALES[1:-1], _SCALES]):
            scores, centres, scales = self._finder.find(template, tried)
            if turn > 1 and self._promise(scores) < 1.2:
                return None
            least = cutoff(scores[: len(own)], scores[len(own) :])
            rows = _showing(self.pool, own, scores[: len(own)], least)
            shape = tuple(min(side + 2 * margin, self.side) for side in template.shape[1:])
            # At the carriers' usual size, so that the scales searched stay on both sides of it.
            scales = scales / scales[rows].median()
            boxes = {own[r]: self._box(own[r], centres[r], shape, float(scales[r])) for r in rows}
            if any(same_places(boxes, sighting.boxes) for sighting in seen):
                return None
            fields = edges(torch.stack([cut(self._image(i), b, shape) for i, b in boxes.items()]))
            groups = len(self.pool.unrelated(list(boxes)))
            template = common(fields, self.pool.weights(list(boxes)), groups)
            if (strength(template) > 0).sum() < 8:
                return None
            corners = within(torch.tensor([0, 0, *shape[::-1]]), bounds(strength(template) > 0))
            left, top, right, bottom = corners.round().int().tolist()
            template = template[:, top:bottom, left:right]
        return template

    def _sighted(self, template: Tensor) -> Sighting:
        photos, testing = self.photos, self.target.testing
        unsearched = [index for index in self.target.proposing.own if index not in photos.own]
        held = unsearched + testing.own + testing.others[:_SEARCHED]
        finders = (self._finder, Finder([self._image(index) for index in held]))
        found = [finder.find(template, _SCALES) for finder in finders]
        least = cutoff(*found[0][0].tensor_split([len(photos.own)]))
        scores, centres, scales = (
            dict(zip(photos.own + photos.others + held, torch.cat(parts).tolist(), strict=True))
            for parts in zip(*found, strict=True)
        )
        boxes = {
            index: self._box(index, torch.tensor(centres[index]), template.shape[1:], scales[index])
            for index in _carriers(self.target, scores, least)
        }
        return Sighting(template, boxes, scores, least, scales)


def _showing(pool: Pool, own: list[int], scores: Tensor, least: float) -> list[int]:
    """The rows that score above `least`, and at least the best of three groups."""
    best = pool.unrelated([own[row] for row in scores.argsort(descending=True)])[:3]
    return [row for row, index in enumerate(own) if scores[row] > least or index in best]


def _carriers(target: Target, scores: dict[int, float], least: float) -> list[int]:
    own = target.proposing.own + target.testing.own
    return sorted((i for i in own if scores.get(i, least) > least), key=lambda i: -scores[i])
