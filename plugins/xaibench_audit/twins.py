"""Finding twins, which show the same object, and look-alikes, which only share much of its detail.

A coarse descriptor proposes a few neighbours for each photo, and each pair is aligned and measured.
Shared fine detail makes twins of two photos that resemble no others. Among parts of one design it
proves little, so there one photo must reproduce the other.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Photos
from xaibench.image import resize
from xaibench_audit.alignment import SIDE
from xaibench_audit.candidates import Neighbours, rotated_neighbours, upright_neighbours
from xaibench_audit.likeness import SHARED_GRAIN, Likeness, measure

TWIN = 0.75
"""The least correlation of fine detail between twins, or between look-alikes."""
RELATED = 0.5
"""The same between photos of one scene or part, such as two exposures."""

_ALIGNED, _ALIGNED_ROTATED = 6, 2
"""How many of a photo's neighbours are aligned with it."""
_NEAR, _NEAR_ROTATED = 0.7, 0.8
"""The least nearness of coarse descriptors that is worth aligning."""
_CROWD = 24
"""How many neighbours are listed, to tell whether a photo is one of a design."""
_WITNESSES, _NEAR_WITNESS = 3, 0.6
"""A photo is one of a design if this many objects, this near to it, each match another in all but
its grain; or if their matches and its own rest on straight lines."""
_RULED = 0.4
"""The `line_share` from which a match rests on straight lines."""
_MOST_COPIES = 12
"""It also is if more than this many share its grain, as printed parts and video frames do."""
_LOOK_ALIKE_GRAIN = 0.6
"""Parts that only come from one production line share less."""
_MOST_LOOK_ALIKES = 60
"""More objects than this are a whole design, which no split could keep on one side."""
_CHUNK = 64

Match = tuple[int, int, float, bool]
"""Two indices, their similarity, and whether they show the same object."""


@dataclass(frozen=True)
class Pair:
    """Two photos that share their fine detail."""

    first: str
    second: str
    similarity: float
    same_object: bool
    """Whether they are twins, and not only look-alikes."""


def thumbnail(photo: xaibench.Photo) -> Tensor:
    return (resize(photo.image.mean(0), (SIDE, SIDE)) * 255).round().byte()


def find_pairs(photos: Photos, least: float = TWIN) -> list[Pair]:
    """Enough pairs to connect every group of twins or look-alikes."""
    originals: dict[str, str] = {}
    copies = [(originals.setdefault(photos.facts[name].pixels, name), name) for name in photos]
    names = list(originals.values())

    def related(distinct: Photos) -> list[Match]:
        thumbnails = torch.empty(len(names), SIDE, SIDE, dtype=torch.uint8)
        for row, name in enumerate(names):
            thumbnails[row] = distinct.cached(name, thumbnail)
            photos.report("Looking for near-duplicates", row + 1, len(names))
        aspects = [photos.facts[name].width / photos.facts[name].height for name in names]
        return match(thumbnails, torch.tensor(aspects))

    # Stored, as the split and both audits ask.
    found = photos.only(names).cached_together(related)
    pairs = [Pair(original, name, 1.0, True) for original, name in copies if original != name]
    pairs += [Pair(names[a], names[b], similarity, same) for a, b, similarity, same in found]
    return [pair for pair in pairs if pair.similarity >= least]


def connected(links: Iterable[Iterable[Any]]) -> list[list[Any]]:
    """The sorted groups that result from joining links wherever they share a member."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet()
    for first, *others in links:
        for member in (first, *others):
            sets.add(member)
            sets.merge(first, member)
    return sorted(map(sorted, sets.subsets()))


def groups_of(pairs: Iterable[Pair]) -> list[list[str]]:
    return connected((pair.first, pair.second) for pair in pairs)


def match(thumbnails: Tensor, aspects: Tensor) -> list[Match]:
    """Among N×96×96 thumbnails of photos with these ratios of width to height."""
    if len(thumbnails) < 2:
        return []
    crowd = upright_neighbours(thumbnails, min(_CROWD, len(thumbnails) - 1))
    rotated = rotated_neighbours(thumbnails, aspects, min(_ALIGNED_ROTATED, len(thumbnails) - 1))
    found = _measured(thumbnails, crowd, _NEAR) + _measured(thumbnails, rotated, _NEAR_ROTATED)
    found += _between_copies(thumbnails, found)
    of_a_design = _of_a_design(crowd, found)

    def is_twin(pair: Likeness) -> bool:
        if of_a_design[pair.first] or of_a_design[pair.second]:
            return pair.is_reproduced
        return pair.grain >= SHARED_GRAIN or not pair.has_mark

    twins = [pair for pair in found if is_twin(pair)]
    alike = _look_alikes(found, twins, len(thumbnails))
    best: dict[tuple[int, int], Match] = {}
    for pairs, same_object in ((alike, False), (twins, True)):
        for pair in sorted(pairs, key=lambda pair: pair.similarity):
            first, second = sorted(_ends(pair))
            best[first, second] = (first, second, pair.similarity, same_object)
    return sorted(best.values())


def _measured(thumbnails: Tensor, near: Neighbours, least: float) -> list[Likeness]:
    """Each near pair once, from the side from which it is nearer."""
    rows, ranks = (near.nearness[:, :_ALIGNED] > least).nonzero().T
    others = near.others[rows, ranks]
    ends = torch.stack([rows, others], 1).sort().values.tolist()
    nearest_last = near.nearness[rows, ranks].argsort(stable=True).tolist()
    chosen = torch.tensor(list({tuple(ends[i]): i for i in nearest_last}.values())).long()
    columns = (rows, others, near.warps[rows, ranks])
    parts = zip(*(column[chosen].split(_CHUNK) for column in columns), strict=True)
    found = (pair for part in parts for pair in measure(thumbnails, *part))
    return [pair for pair in found if pair.similarity >= RELATED]


def _between_copies(thumbnails: Tensor, found: list[Likeness]) -> list[Likeness]:
    """Copies use up each other's places as neighbours, so one of each set is searched again."""
    sets = connected(_ends(pair) for pair in found if pair.is_reproduced)
    firsts = [copies[0] for copies in sets]
    if len(firsts) < 2:
        return []
    near = upright_neighbours(thumbnails[firsts], min(_ALIGNED, len(firsts) - 1))
    return [
        replace(pair, first=firsts[pair.first], second=firsts[pair.second])
        for pair in _measured(thumbnails[firsts], near, _NEAR)
    ]


def _of_a_design(crowd: Neighbours, found: list[Likeness]) -> list[bool]:
    """For each photo, whether other objects in the set share much of its detail."""
    count = len(crowd.others)
    families = torch.tensor(_leaders((p for p in found if p.grain >= SHARED_GRAIN), count))
    is_near = (crowd.nearness > _NEAR_WITNESS) & (families[crowd.others] != families[:, None])

    def members(pairs: Iterable[Likeness]) -> Tensor:
        indices = torch.tensor([end for pair in pairs for end in _ends(pair)], dtype=torch.long)
        return indices.bincount(minlength=count) > 0

    def is_witnessed(flags: Tensor) -> Tensor:
        near = families[crowd.others].where(flags[crowd.others] & is_near, -1).sort().values
        distinct = (near.diff(prepend=torch.full((count, 1), -1)) > 0).sum(1)
        return flags + distinct >= _WITNESSES

    same_outline = members(p for p in found if families[p.first] != families[p.second])
    ruled = members(p for p in found if p.line_share > _RULED)
    is_crowded = families.bincount()[families] > _MOST_COPIES
    return (is_witnessed(same_outline) | (ruled & is_witnessed(ruled)) | is_crowded).tolist()


def _look_alikes(found: list[Likeness], twins: list[Likeness], count: int) -> list[Likeness]:
    alike = [pair for pair in found if pair.grain >= _LOOK_ALIKE_GRAIN]
    families = _leaders(alike + twins, count)
    objects = Counter(families[leader] for leader in set(_leaders(twins, count)))
    return [pair for pair in alike if objects[families[pair.first]] <= _MOST_LOOK_ALIKES]


def _leaders(pairs: Iterable[Likeness], count: int) -> list[int]:
    """For each photo, the first of the group into which the pairs join it."""
    leaders = {member: group[0] for group in connected(map(_ends, pairs)) for member in group}
    return [leaders.get(index, index) for index in range(count)]


def _ends(pair: Likeness) -> tuple[int, int]:
    return pair.first, pair.second
