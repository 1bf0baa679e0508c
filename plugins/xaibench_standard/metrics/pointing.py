"""How much of the heat, or of the hottest pixels, lies on the mask."""

from abc import abstractmethod

from pydantic import Field, NonNegativeFloat
from torch import Tensor

import xaibench


class OnMask(xaibench.Metric):
    """The share of some weight per pixel that lies on the mask, from 0 to 1."""

    better = "higher"
    bounds = (0, 1)
    category = "localisation"
    needs = ("mask", "contrast")

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        assert case.mask is not None
        mask = self.region(case.mask)
        weights = self.weights(attribution.heat, mask).double()
        chance = float(mask.double().mean())
        return xaibench.Score(weights[mask].sum() / weights.sum(), {"chance": chance})

    @abstractmethod
    def weights(self, heat: Tensor, mask: Tensor) -> Tensor: ...

    def region(self, mask: Tensor) -> Tensor:
        return mask


class PointingGame(OnMask):
    """1 if the hottest pixel lies on the mask, else 0. Pixels tied for hottest share the point."""

    name = "pointing-game"
    tolerance: NonNegativeFloat = 0
    """How far from the mask still counts, in pixels at the model's size."""

    def weights(self, heat: Tensor, mask: Tensor) -> Tensor:
        return xaibench.top_share(heat, 1 / heat.numel())

    def region(self, mask: Tensor) -> Tensor:
        if not self.tolerance:
            return mask
        from scipy.ndimage import distance_transform_edt

        return mask.new_tensor(distance_transform_edt(~mask.numpy()) <= self.tolerance)


class RelevanceMass(OnMask):
    """The share of all heat that lies on the mask. Chance is the mask's share of the image."""

    name = "relevance-mass"

    def weights(self, heat: Tensor, mask: Tensor) -> Tensor:
        return heat


class RelevanceRank(OnMask):
    """Of as many hottest pixels as the mask has, the share that lies on it."""

    name = "relevance-rank"

    def weights(self, heat: Tensor, mask: Tensor) -> Tensor:
        return xaibench.top_share(heat, int(mask.sum()) / mask.numel())


class TopKIntersection(OnMask):
    """Of a fixed share of hottest pixels, the share that lies on the mask."""

    name = "top-k-intersection"
    fraction: float = Field(0.02, gt=0, lt=1)
    """The share of pixels that count as hottest; 0.02 is about 1,000 at 224×224."""

    def weights(self, heat: Tensor, mask: Tensor) -> Tensor:
        return xaibench.top_share(heat, self.fraction)
