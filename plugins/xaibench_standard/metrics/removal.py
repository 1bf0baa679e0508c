"""The default measure of faithfulness."""

import math
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.image import Fill

# For a classifier, a blur or another photo would keep so much evidence that maps score alike.
_NEUTRAL_FILLS: tuple[Fill, ...] = ("mean", 0.5, 0.25, 0.75)
# Enough that a dataset with as many faulty parts as good ones nearly always shows a good one.
_REFERENCES = 8
# A step's smaller part is worth this many rows of cells. With coarser cells at the ends, speckled
# maps scored as well as clean ones on models whose evidence is known.
_ROWS_PER_STEP = 3


class RemovalGap(xaibench.Metric):
    """How much more the target's log-odds fall without the hottest cells than without the coldest.

    A map that ranks cells at random scores about 0. Each step removes another share of the photo,
    on another grid: fine where little is removed or left, and coarse where about half is.
    `details` holds the `fill` that was used, and each step's `shares`, `grids` and `gaps`.
    """

    name = "removal-gap"
    better = "higher"
    category = "faithfulness"
    needs = ("contrast",)
    steps: PositiveInt = 6
    """How many shares are removed. Each takes two passes."""
    fill: Literal["neutral"] | Fill = "neutral"
    """What a removed pixel becomes, as for `deletion`. `neutral` is the photo's mean colour; if the
    model finds the target in that alone, the first of three greys in which it doesn't, or else the
    one of the four in which it finds least. An anomaly model may take any flat colour for a fault,
    so it gets whichever it scores lowest of those four and eight of the dataset's photos."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        if self.fill == "neutral":
            choose = _most_normal_cover if case.model.task.name == "anomaly" else _neutral_cover
            fill, cover = case.shared("neutral fill", lambda: choose(case))
        else:
            fill, cover = str(self.fill), case.filled(self.fill)
        stages = self.stages()
        hottest = torch.stack([_hottest(attribution.heat, *stage) for stage in stages])[:, None]
        # The shares mirror each other, so what is left of one step is another step's coldest share.
        shown = torch.cat([hottest.flip(0), 1 - hottest])
        logits = case.model.predict(len(shown), lambda rows: cover.lerp(case.image, shown[rows]))
        without_coldest, without_hottest = case.target_score(logits, "log-odds").chunk(2)
        gaps = without_coldest - without_hottest
        shares, grids = zip(*stages, strict=True)
        details = {"shares": list(shares), "grids": list(grids), "gaps": gaps.tolist()}
        return xaibench.Score(gaps.mean(), details | {"fill": fill})

    def stages(self) -> list[tuple[float, int]]:
        """Each step's share of the photo, and the number of cells along each side.

        The shares crowd at both ends, where small faults are told from their surroundings.
        """
        shares = [(1 - math.cos(math.pi * (n + 0.5) / self.steps)) / 2 for n in range(self.steps)]
        return [(share, round(_ROWS_PER_STEP / min(share, 1 - share))) for share in shares]

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 2 * self.steps


def _hottest(heat: Tensor, share: float, grid: int) -> Tensor:
    """Each pixel's membership of the hottest cells. Tied cells share the places."""
    height, width = heat.shape
    cells = nn.functional.adaptive_avg_pool2d(heat[None], (min(grid, height), min(grid, width)))
    members = xaibench.top_share(cells[0], share).float()
    pixels = nn.functional.interpolate(members[None, None], (height, width), mode="nearest-exact")
    return pixels[0, 0]


def _neutral_cover(case: xaibench.Case) -> tuple[str, Tensor]:
    margins = []
    for fill in _NEUTRAL_FILLS:
        margins.append(float(case.target_score(case.model(case.filled(fill)[None]), "margin")))
        if margins[-1] <= 0:
            break
    fill = _NEUTRAL_FILLS[margins.index(min(margins))]
    return str(fill), case.filled(fill)


def _most_normal_cover(case: xaibench.Case) -> tuple[str, Tensor]:
    """To remove an anomaly is to put something normal in its place."""
    covers = [(str(fill), case.filled(fill)) for fill in _NEUTRAL_FILLS]
    covers += [("another photo", photo) for photo in case.background(_REFERENCES)]
    images = torch.stack([case.image, *(cover for _, cover in covers)])
    lowest = int(case.target_score(case.model(images), "logit").argmin())
    if not lowest or torch.equal(images[lowest], case.image):
        raise xaibench.Undefined("no fill is more normal to the model than the photo itself")
    return covers[lowest - 1]
