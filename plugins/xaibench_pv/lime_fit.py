"""How well LIME's linear surrogate fits the model."""

from typing import ClassVar

import xaibench


class LimeFit(xaibench.Metric):
    """Reports one of the figures that LIME kept about the fit of its surrogate."""

    category = "faithfulness"
    detail: ClassVar[str]

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        if not {"coefficients", self.detail} <= attribution.details.keys():
            raise xaibench.NotApplicable("the map doesn't come from LIME's surrogate")
        if attribution.details[self.detail] is None:
            raise xaibench.Undefined("the probability is the same in all of LIME's samples")
        return float(attribution.details[self.detail])


class LimeR2(LimeFit):
    """The weighted R² of LIME's linear fit: how far its map describes the model at all."""

    name = "lime-r2"
    better = "higher"
    bounds = (None, 1)
    detail = "r2"


class LimeMse(LimeFit):
    """The weighted mean squared error of LIME's linear fit to the class's probability."""

    name = "lime-mse"
    better = "lower"
    bounds = (0, None)
    detail = "mse"
