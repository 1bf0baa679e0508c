"""Finding twins, which show the same object, and look-alikes, which only share much of its detail.

A coarse descriptor proposes a few neighbours for each photo, and each pair is aligned and measured.
Both are stored, so that a search after a change of the photos redoes only what that change affects.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from xaibench.contracts import Photos
from xaibench.keys import seed_from
from xaibench_audit.twins.comparing import RELATED
from xaibench_audit.twins.matching import match
from xaibench_audit.twins.thumbnails import Thumbnails, thumbnail

__all__ = ["RELATED", "TWIN", "Pair", "connected", "find_pairs", "groups_of", "thumbnail"]

TWIN = 0.75
"""The least correlation of fine detail between twins, or between look-alikes."""
# A run may search both its evaluation photos and all, so the latest search needn't be the closest.
_EARLIER_SEARCHES = 3


@dataclass(frozen=True)
class Pair:
    """Two photos that share their fine detail."""

    first: str
    second: str
    similarity: float
    same_object: bool
    """Whether they are twins, and not only look-alikes."""


def find_pairs(photos: Photos, least: float = TWIN) -> list[Pair]:
    """Enough pairs to connect every group of twins or look-alikes."""
    originals: dict[str, str] = {}
    copies = [(originals.setdefault(facts.pixels, n), n) for n, facts in photos.facts.items()]
    names = list(originals.values())
    found = photos.only(names).cached_together(_search)["matches"]
    pairs = [Pair(original, name, 1.0, True) for original, name in copies if original != name]
    pairs += [Pair(names[a], names[b], similarity, same) for a, b, similarity, same in found]
    return [pair for pair in pairs if pair.similarity >= least]


def _search(photos: Photos) -> dict[str, Any]:
    names, facts = list(photos), photos.facts.values()
    ids = torch.tensor([seed_from(one.pixels) for one in facts])
    aspects = torch.tensor([one.width / one.height for one in facts])
    thumbnails = Thumbnails(ids, aspects, lambda row: photos.cached(names[row], thumbnail))

    def differences(earlier: dict[str, Any]) -> int:
        return len(set(ids.tolist()) ^ set(earlier["ids"].tolist()))

    latest = itertools.islice(photos.earlier(_search), _EARLIER_SEARCHES)
    closest: dict[str, Any] = min(latest, key=differences, default={"comparisons": {}})
    matches, comparisons = match(thumbnails, closest["comparisons"], photos.progress)
    return {"ids": ids, "matches": matches, "comparisons": comparisons}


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
