"""Localisation without masks."""

import torch
from torch import Tensor

import xaibench
from xaibench.image import resize

# With two even classes, one run in 4,000 finds no photo of the other among this many.
_CANDIDATES = 12
_TILES = 4


class Mosaic(xaibench.Metric):
    """The share of the heat that finds the photo in a 2 × 2 mosaic with photos of other classes.

    Chance is 0.25. The other three are background photos in which the model doesn't find the
    target, so no mask or label is needed. `details["tile"]` is the photo's place, row by row.
    """

    name = "mosaic"
    better = "higher"
    bounds = (0, 1)
    category = "localisation"
    needs = ("contrast", "re-explaining")

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        if case.target_detail is not None:
            raise xaibench.NotApplicable("the target is tied to a place, which a mosaic would move")
        others, note = case.shared("other tiles", lambda: _other_photos(case))
        drawn = torch.randperm(len(others), generator=case.generator).repeat(_TILES)
        photos = others[drawn[:_TILES]]
        own = int(torch.randint(_TILES, (), generator=case.generator))
        photos[own] = case.image

        height, width = case.image.shape[1:]
        rows, columns = ((slice(n // 2), slice(n // 2, n)) for n in (height, width))
        tiles = [(row, column) for row in rows for column in columns]
        mosaic = torch.empty_like(case.image)
        for photo, (row, column) in zip(photos, tiles, strict=True):
            _, tile_height, tile_width = mosaic[:, row, column].shape
            mosaic[:, row, column] = resize(photo, (tile_height, tile_width)).clamp(0, 1)

        heat = case.explain(mosaic).heat.double()
        # A blank map points nowhere, which is as good as chance.
        share = heat[tiles[own]].sum() / heat.sum() if heat.any() else 1 / _TILES
        return xaibench.Score(share, {"tile": own, "chance": 1 / _TILES}, note)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return _CANDIDATES + explaining


def _other_photos(case: xaibench.Case) -> tuple[Tensor, str]:
    """Those without the target; or, with a note, those that show least of it."""
    photos = case.background(_CANDIDATES)
    photos = photos[(photos != case.image).flatten(1).any(1)]
    if not len(photos):
        raise xaibench.Undefined("there is no other photo to make a mosaic with")
    margins = case.target_score(case.model(photos), "margin")
    if (margins < 0).any():
        return photos[margins < 0], ""
    return photos[margins.argsort()[: _TILES - 1]], "the other tiles show some of the target too"
