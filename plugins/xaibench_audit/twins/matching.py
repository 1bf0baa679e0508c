"""Deciding which of the aligned pairs are twins, and which are look-alikes.

Shared fine detail makes twins of two photos that resemble no others. Among parts of one design it
proves little, so there one photo must reproduce the other.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts import Progress
from xaibench_audit.twins.candidates import Views, rotated_views, upright_views
from xaibench_audit.twins.comparing import ALIGNED, Comparison, compare
from xaibench_audit.twins.likeness import SHARED_GRAIN
from xaibench_audit.twins.neighbours import Search
from xaibench_audit.twins.thumbnails import Thumbnails

_ALIGNED_ROTATED = 2
"""How many of a photo's neighbours under rotations are aligned with it."""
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

Match = tuple[int, int, float, bool]
"""Two indices, their similarity, and whether they show the same object."""


def match(
    thumbnails: Thumbnails,
    earlier: dict[str, Any] | None = None,
    progress: Progress = lambda step, done, total: None,
) -> tuple[list[Match], dict[str, Any]]:
    """The matches, and the comparisons behind them, which a later call can take as `earlier`."""
    count, comparisons = len(thumbnails), {}
    if count < 2:
        return [], {}

    def compared(name: str, views: Views, listed: int, least: float) -> Comparison:
        comparison = compare(views, listed, least, (earlier or {}).get(name), progress)
        comparisons[name] = comparison.stored()
        return comparison

    upright = compared("upright", upright_views(thumbnails), _CROWD, _NEAR)
    rotated = compared("rotated", rotated_views(thumbnails), _ALIGNED_ROTATED, _NEAR_ROTATED)
    found = pd.concat([upright.related, rotated.related], ignore_index=True)
    # Copies use up each other's places as neighbours, so one of each set is searched again.
    leaders, sizes = _leaders(found[found["is_reproduced"] > 0], count).unique(return_counts=True)
    if len(firsts := leaders[sizes > 1]) > 1:
        more = compared("copies", upright_views(thumbnails.only(firsts)), ALIGNED, _NEAR).related
        more = more.assign(**{end: firsts.numpy()[more[end]] for end in ("first", "second")})
        found = pd.concat([found, more], ignore_index=True)
    return _matches(found, upright.search), comparisons


def _matches(found: pd.DataFrame, crowd: Search) -> list[Match]:
    ends, is_of_a_design = _ends(found), _of_a_design(crowd, found)
    shares_surface = (found["grain"] >= SHARED_GRAIN) | (found["has_mark"] == 0)
    is_twin = shares_surface.mask(is_of_a_design[ends].any(1).numpy(), found["is_reproduced"] > 0)
    is_alike = _are_look_alikes(found, is_twin, len(crowd.ids))
    first, second = ends.sort().values.T.numpy()
    table = pd.DataFrame({"a": first, "b": second, "alike": found["similarity"], "same": is_twin})
    best = table[is_twin | is_alike].sort_values(["a", "b", "same", "alike"])
    return list(best.drop_duplicates(["a", "b"], keep="last").itertuples(index=False, name=None))


def _of_a_design(crowd: Search, found: pd.DataFrame) -> Tensor:
    """For each photo, whether other objects in the set share much of its detail."""
    count, ends = len(crowd.ids), _ends(found)
    families = _leaders(found[found["grain"] >= SHARED_GRAIN], count)
    is_near = (crowd.nearness > _NEAR_WITNESS) & (families[crowd.others] != families[:, None])

    def members(pairs: Tensor) -> Tensor:
        return pairs.flatten().bincount(minlength=count) > 0

    def is_witnessed(flags: Tensor) -> Tensor:
        near = families[crowd.others].where(flags[crowd.others] & is_near, -1).sort().values
        distinct = (near.diff(prepend=torch.full((count, 1), -1)) > 0).sum(1)
        return flags + distinct >= _WITNESSES

    same_outline = members(ends[families[ends[:, 0]] != families[ends[:, 1]]])
    ruled = members(_ends(found[found["line_share"] > _RULED]))
    is_crowded = families.bincount()[families] > _MOST_COPIES
    return is_witnessed(same_outline) | (ruled & is_witnessed(ruled)) | is_crowded


def _are_look_alikes(found: pd.DataFrame, is_twin: pd.Series, count: int) -> pd.Series:
    is_alike = found["grain"] >= _LOOK_ALIKE_GRAIN
    families = _leaders(found[is_alike | is_twin], count)
    objects = families[_leaders(found[is_twin], count).unique()].bincount(minlength=count)
    return is_alike & (objects[families[_ends(found)[:, 0]]] <= _MOST_LOOK_ALIKES).numpy()


def _leaders(pairs: pd.DataFrame, count: int) -> Tensor:
    """For each photo, the first of the group into which the pairs join it."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    links = coo_matrix((np.ones(len(pairs)), (pairs["first"], pairs["second"])), (count, count))
    _, groups = connected_components(links, directed=False)
    return torch.tensor(np.unique(groups, return_index=True)[1][groups])


def _ends(pairs: pd.DataFrame) -> Tensor:
    return torch.tensor(np.ascontiguousarray(pairs[["first", "second"]]))
