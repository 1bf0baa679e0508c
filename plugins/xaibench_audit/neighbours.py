"""Each photo's nearest others, at a cost that grows about linearly with their number.

Photos are sorted into cells of look-alikes, and each searches the cells nearest to it. Up to
`_CELL_SIZE` × `_SEARCHED_CELLS` photos that is every cell, so the search is exact.
"""

import torch
from torch import Tensor
from torch.nn import functional

_CELL_SIZE = 128
_SEARCHED_CELLS = 32
_ROWS = 64


def nearest(views: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For N×V×D unit descriptors, the photos whose first view is nearest to any of a photo's.

    Each result is N×`count`, nearest first: how near, which photo, and in which view.
    """
    whole = views[:, 0]
    centres, cells = _cells(whole)
    searched = _best_view(views, centres).topk(min(_SEARCHED_CELLS, len(centres))).indices
    values = torch.full((len(views), count), -2.0)
    others = torch.zeros(len(views), count, dtype=torch.long)
    for cell in cells.unique():
        rows, members = (searched == cell).nonzero()[:, 0], (cells == cell).nonzero()[:, 0]
        scores = _best_view(views, whole[members], rows).masked_fill_(rows[:, None] == members, -2)
        values[rows], places = torch.cat([values[rows], scores], 1).topk(count)
        others[rows] = torch.cat([others[rows], members.expand_as(scores)], 1).gather(1, places)
    parts = zip(views.split(_ROWS), others.split(_ROWS), strict=True)
    return values, others, torch.cat([(whole[near] @ own.mT).argmax(2) for own, near in parts])


def _best_view(views: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """A few rows at a time, so that the products stay in the processor's cache."""
    parts = views.split(_ROWS) if rows is None else (views[part] for part in rows.split(_ROWS))
    return torch.cat([functional.linear(part, targets).amax(1) for part in parts])


def _cells(points: Tensor) -> tuple[Tensor, Tensor]:
    """Spherical k-means: the centres, and each point's cell."""
    centres = points[::_CELL_SIZE]
    for _ in range(4):
        cells = torch.cat([(part @ centres.T).argmax(1) for part in points.split(4096)])
        centres = functional.normalize(torch.zeros_like(centres).index_add_(0, cells, points))
    return centres, cells
