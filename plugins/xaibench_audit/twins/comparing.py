"""Aligning each photo with its nearest neighbours, but no pair that was aligned before."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from xaibench.contracts import Progress, slices
from xaibench_audit.twins.candidates import Views
from xaibench_audit.twins.likeness import MEASURES, measure
from xaibench_audit.twins.neighbours import Search, nearest

RELATED = 0.5
"""The least correlation of fine detail between photos of one scene, such as two exposures."""
ALIGNED = 6
"""The most neighbours that are aligned with one photo."""
_CHUNK = 64
_PAIR = ["first_id", "second_id", "view"]
"""All that a pair's measures depend on."""


@dataclass(frozen=True)
class Comparison:
    """A search for neighbours, and the pairs that were aligned after it."""

    search: Search
    pairs: pd.DataFrame
    """The indices `first` and `second`, with `_PAIR` and `MEASURES`."""

    @property
    def related(self) -> pd.DataFrame:
        return self.pairs[self.pairs["similarity"] >= RELATED]

    def stored(self) -> dict[str, Any]:
        pairs = {column: self.pairs[column].to_numpy() for column in (*_PAIR, *MEASURES)}
        return {"search": vars(self.search), "pairs": pairs}


def compare(
    views: Views, listed: int, least: float, earlier: dict[str, Any] | None, progress: Progress
) -> Comparison:
    """List so many neighbours of each photo, and align the first that are nearer than `least`.

    `earlier` is a stored comparison of other photos, with the same views and settings.
    """
    known = Search(**earlier["search"]) if earlier else None
    searching = partial(progress, "Looking for near-duplicates")
    search = nearest(views.thumbnails.ids, views.describe, listed, known, searching)
    wanted = _near_pairs(search, least, views.first_worth_aligning)
    tables = []
    if earlier:
        tables.append(wanted.merge(pd.DataFrame(earlier["pairs"]), on=_PAIR))
        wanted = wanted[~wanted["order"].isin(tables[0]["order"])]
    for rows in slices(len(wanted), _CHUNK):
        tables.append(_measured(views, wanted[rows]))
        progress("Aligning similar photos", rows.stop, len(wanted))
    pairs = pd.concat(tables) if tables else wanted.assign(**dict.fromkeys(MEASURES, 0.0))
    return Comparison(search, pairs.sort_values("order", kind="stable", ignore_index=True))


def _near_pairs(search: Search, least: float, first_view: int) -> pd.DataFrame:
    """Each near pair once, from the side from which it is nearer."""
    is_near = (search.nearness > least) & (search.views >= first_view)
    firsts, ranks = is_near[:, :ALIGNED].nonzero().T
    seconds = search.others[firsts, ranks].long()
    columns = {
        "first": firsts,
        "second": seconds,
        "first_id": search.ids[firsts],
        "second_id": search.ids[seconds],
        "view": search.views[firsts, ranks],
        "order": firsts.minimum(seconds) * len(search.ids) + firsts.maximum(seconds),
    }
    pairs = pd.DataFrame({name: column.numpy() for name, column in columns.items()})
    nearest_last = search.products[firsts, ranks].argsort(stable=True).numpy()
    return pairs.iloc[nearest_last].drop_duplicates("order", keep="last").sort_values("order")


def _measured(views: Views, pairs: pd.DataFrame) -> pd.DataFrame:
    def column(name: str) -> Tensor:
        return torch.tensor(pairs[name].to_numpy()).long()

    firsts, seconds = column("first"), column("second")
    warps = views.warps[views.shapes[firsts], column("view")]
    measures = measure(views.thumbnails[firsts], views.thumbnails[seconds], warps)
    return pairs.reset_index(drop=True).join(measures)
