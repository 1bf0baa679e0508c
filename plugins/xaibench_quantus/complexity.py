"""How few pixels hold the heat."""

from pydantic import Field

import xaibench
from xaibench_quantus.bridge import built, evaluate


class Sparseness(xaibench.Metric):
    """The Gini index of the heat: near 1 for one hot pixel, near 0 for heat spread evenly."""

    name = "sparseness"
    better = "higher"
    bounds = (0, 1)
    category = "complexity"
    needs = ("contrast",)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        # Quantus adds 1e-7 to each pixel, which is negligible only if the mean heat is large.
        return evaluate(built("Sparseness"), case, attribution.heat / attribution.heat.mean())


class EffectiveComplexity(xaibench.Metric):
    """The share of pixels whose heat exceeds a threshold."""

    name = "effective-complexity"
    better = "lower"
    bounds = (0, 1)
    category = "complexity"
    needs = ("contrast",)
    threshold: float = Field(0.1, ge=0, lt=1)
    """The heat, from 0 to 1, above which a pixel counts."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        count = evaluate(built("EffectiveComplexity", eps=self.threshold), case, attribution.heat)
        return count / attribution.heat.numel()
