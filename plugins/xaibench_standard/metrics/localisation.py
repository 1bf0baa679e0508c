"""Whether the heat lies on the mask."""

from pydantic import Field

import xaibench
from xaibench.contracts import Size
from xaibench.image import resize_mask


class Iou(xaibench.Metric):
    """Intersection over union of the hottest pixels and the mask.

    Pixels tied at the threshold share the remaining places. `details["best"]` is the most that
    any map could score on this mask.
    """

    name = "iou"
    better = "higher"
    bounds = (0, 1)
    category = "localisation"
    needs = ("mask", "contrast")
    fraction: float = Field(0.1, gt=0, lt=1)
    """The share of pixels that count as hottest."""
    size: Size | None = None
    """Score the heat at this size, so that models of different sizes compare."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        assert case.mask is not None
        top = xaibench.top_share(attribution.heat_at(self.size), self.fraction)
        mask = resize_mask(case.mask, (top.shape[0], top.shape[1]))
        shared, areas = top[mask].sum(), (float(top.sum()), float(mask.sum()))
        return xaibench.Score(shared / (sum(areas) - shared), {"best": min(areas) / max(areas)})
