"""The default measure of faithfulness."""

import math
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import xaibench
from xaibench.image import Fill

# Only flat fills: a blur, or another photo, keeps so much evidence that the maps score alike.
_NEUTRAL_FILLS: tuple[Fill, ...] = ("mean", 0.5, 0.25, 0.75)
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
    one of the four in which it finds least."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        fill = self.fill
        if fill == "neutral":
            fill = case.shared("neutral fill", lambda: _neutral_fill(case))
        cover, stages = case.filled(fill), self.stages()
        hottest = torch.stack([_hottest(attribution.heat, *stage) for stage in stages])[:, None]
        # The shares mirror each other, so what is left of one step is another step's coldest share.
        shown = torch.cat([hottest.flip(0), 1 - hottest])
        logits = case.model.predict(len(shown), lambda rows: cover.lerp(case.image, shown[rows]))
        without_coldest, without_hottest = case.target_score(logits, "log-odds").chunk(2)
        gaps = without_coldest - without_hottest
        shares, grids = zip(*stages, strict=True)
        details = {"shares": list(shares), "grids": list(grids), "gaps": gaps.tolist()}
        return xaibench.Score(gaps.mean(), details | {"fill": str(fill)})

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
    return nn.functional.interpolate(members[None, None], (height, width), mode="nearest-exact")[
        0, 0
    ]


def _neutral_fill(case: xaibench.Case) -> Fill:
    margins = []
    for fill in _NEUTRAL_FILLS:
        margins.append(float(case.target_score(case.model(case.filled(fill)[None]), "margin")))
        if margins[-1] <= 0:
            break
    return _NEUTRAL_FILLS[margins.index(min(margins))]
