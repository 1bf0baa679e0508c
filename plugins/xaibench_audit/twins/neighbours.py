"""Each photo's nearest others, at a cost that grows about linearly with their number.

Some photos serve as centres. Each photo belongs to the cell of its nearest centre, and searches the
cells that are nearest to it. Up to about 4,000 photos that is every cell, so the search is exact.

An earlier search saves work but never changes the result. For that, a photo's own id decides
whether it is a centre and how it ranks in a tie, and products are whole numbers, which no order of
summing can round differently.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

_CELL_SIZE, _SEARCHED_CELLS = 128, 32
_UNIT = 2**11
"""The length of a rounded descriptor. Its square is exact in float32."""
_NONE, _GONE = -1, -2
"""In place of an index: an unused place in a list, and a photo that has been removed."""
_NO_PRODUCT = -2 * _UNIT**2
_PHOTOS_AT_ONCE = 2048
_ROWS_IN_CACHE = 64

Describe = Callable[[Tensor, int | None], Tensor]
"""For some photos' indices, unit descriptors of their first so many views, or of all: N×V×D."""


@dataclass(frozen=True)
class Search:
    """Each field has a row per photo."""

    ids: Tensor
    points: Tensor
    """The rounded descriptor of its first view."""
    cells: Tensor
    """The index of its cell's centre."""
    searched: Tensor
    """The same for the cells that it has searched, in order."""
    others: Tensor
    """The indices of the photos whose first view is nearest to any of its views, nearest first."""
    products: Tensor
    views: Tensor
    """Which of its views that is."""

    @property
    def nearness(self) -> Tensor:
        """The cosine for each of `others`, or -2 where there are too few."""
        return self.products / _UNIT**2


def nearest(
    ids: Tensor,
    describe: Describe,
    count: int,
    earlier: Search | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Search:
    """`count` neighbours for each photo. `ids` are distinct hashes."""
    earlier = earlier or _empty(_rounded(describe(torch.tensor([0]), 1)).shape[2], count)
    search = _carried_over(earlier, ids)
    is_new = search.cells == _NONE
    for rows in _indices(is_new).split(_PHOTOS_AT_ONCE) if is_new.any() else ():
        search.points[rows] = _as_points(_rounded(describe(rows, 1)))
    points, centres = search.points.float(), _centres(ids)
    # Both added entries of a point are left out, as they only fit a view's.
    parts = points[:, :-2].split(_PHOTOS_AT_ONCE)
    closest = [(part @ points[centres, :-2].T).argmax(1) for part in parts]
    cells = centres[torch.cat(closest)].int()
    has_moved = cells != search.cells
    search.cells[:] = cells

    # A list that has lost a member doesn't tell who comes next.
    lost = (search.others == _GONE) | (has_moved[search.others.clamp(0)] & (search.others >= 0))
    is_stale = is_new | lost.any(1)
    is_due = is_stale | torch.isin(search.searched, cells[has_moved]).any(1)
    if not ids[centres].equal(earlier.ids[_centres(earlier.ids)]):
        is_due[:] = True
    due = _indices(is_due)
    for start in range(0, len(due), _PHOTOS_AT_ONCE):
        rows = due[start : start + _PHOTOS_AT_ONCE]
        views = _rounded(describe(rows, None))
        searched = _cells_to_search(views, points, centres)
        afresh = is_stale[rows] | (searched != search.searched[rows]).any(1)
        search.searched[rows] = searched
        search.others[rows[afresh]], search.products[rows[afresh]] = _NONE, _NO_PRODUCT
        _extend(search, rows[afresh], views[afresh], torch.arange(len(ids)))
        _extend(search, rows[~afresh], views[~afresh], _indices(has_moved))
        listed = points[search.others[rows].clamp(0)]
        search.views[rows] = (listed @ views.mT).argmax(2).byte().where(search.others[rows] >= 0, 0)
        progress(start + len(rows), len(due))
    return search


def _empty(dimensions: int, count: int) -> Search:
    return Search(
        ids=torch.empty(0, dtype=torch.long),
        points=torch.empty(0, dimensions, dtype=torch.short),
        cells=torch.empty(0, dtype=torch.int),
        searched=torch.empty(0, _SEARCHED_CELLS, dtype=torch.int),
        others=torch.empty(0, count, dtype=torch.int),
        products=torch.empty(0, count, dtype=torch.int),
        views=torch.empty(0, count, dtype=torch.uint8),
    )


def _carried_over(earlier: Search, ids: Tensor) -> Search:
    """With today's rows and indices. A new photo's row is blank."""
    old, new = pd.Index(earlier.ids.numpy()), pd.Index(ids.numpy())
    old_rows, new_rows = torch.tensor(old.get_indexer(new)), torch.tensor(new.get_indexer(old))
    # In both tables, the index -1 reads the entry that is appended.
    renumbered = functional.pad(new_rows.where(new_rows >= 0, _GONE).int(), (0, 1), value=_NONE)

    def reordered(values: Tensor, blank: int) -> Tensor:
        return torch.cat([values, values.new_full((1, *values.shape[1:]), blank)])[old_rows]

    return Search(
        ids=ids,
        points=reordered(earlier.points, 0),
        cells=reordered(renumbered[earlier.cells], _NONE),
        searched=reordered(renumbered[earlier.searched], _NONE).sort().values,
        others=reordered(renumbered[earlier.others], _NONE),
        products=reordered(earlier.products, _NO_PRODUCT),
        views=reordered(earlier.views, 0),
    )


def _centres(ids: Tensor) -> Tensor:
    """Their indices, in the order of their ids. The lowest id is always one."""
    order = ids.argsort()
    return order[(ids[order] % _CELL_SIZE == 0) | (torch.arange(len(ids)) == 0)]


def _cells_to_search(views: Tensor, points: Tensor, centres: Tensor) -> Tensor:
    order = _best_view(views, points[centres]).argsort(descending=True, stable=True)
    chosen = centres[order[:, :_SEARCHED_CELLS]].int()
    return functional.pad(chosen, (0, _SEARCHED_CELLS - chosen.shape[1]), value=_NONE).sort().values


def _extend(search: Search, rows: Tensor, views: Tensor, candidates: Tensor) -> None:
    """Merge into these photos' lists the candidates that lie in a cell which they search."""
    if not len(rows):
        return
    # A fraction below 1 that is taken off each product, so that the lower id wins a tie.
    handicaps = search.ids.argsort().argsort().double() / 2**24
    searched, others, cells = search.searched[rows], search.others[rows], search.cells[candidates]
    scores = search.products[rows] - handicaps[others].where(others >= 0, 0)
    for cell in cells.unique():
        own, members = _indices((searched == cell).any(1)), candidates[cells == cell]
        found = _best_view(views, search.points[members].float(), own) - handicaps[members]
        found.masked_fill_(rows[own, None] == members, -torch.inf)
        scores[own], places = torch.cat([scores[own], found], 1).topk(scores.shape[1])
        others[own] = torch.cat([others[own], members.int().expand_as(found)], 1).gather(1, places)
    search.others[rows], search.products[rows] = others, scores.ceil().int()


def _best_view(views: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """A few rows at a time, so that the products stay in the processor's cache."""
    parts = (torch.arange(len(views)) if rows is None else rows).split(_ROWS_IN_CACHE)
    return torch.cat([functional.linear(views[part], targets).amax(1) for part in parts])


def _rounded(descriptors: Tensor) -> Tensor:
    """Rounding changes a length by more than parts of one design differ. So two entries are added,
    which make up for that in a product with a point."""
    whole = (descriptors * _UNIT).round_().float()
    squared_length = (descriptors.norm(dim=2, keepdim=True) * _UNIT).square().round().float()
    lacking = (squared_length - whole.square().sum(2, keepdim=True)) // 2
    return torch.cat([whole, lacking, torch.ones_like(lacking)], 2)


def _as_points(views: Tensor) -> Tensor:
    return torch.cat([views[:, 0, :-2], views[:, 0, -2:].flip(1)], 1).short()


def _indices(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]
