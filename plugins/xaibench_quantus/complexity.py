"""How few pixels hold the heat."""

from pydantic import Field

import xaibench
from xaibench_quantus.bridge import evaluate, new_metric


class Sparseness(xaibench.Metric):
    """The Gini index of the heat: near 1 for one hot pixel, near 0 for heat spread evenly."""

    name = "sparseness"
    better = "higher"
    bounds = (0, 1)
    category = "complexity"
    needs = ("contrast",)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        # Quantus adds 1e-7 to each pixel, which is negligible only if the mean heat is large.
        return evaluate(new_metric("Sparseness"), case, attribution.heat / attribution.heat.mean())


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
        metric = new_metric("EffectiveComplexity", eps=self.threshold)
        return evaluate(metric, case, attribution.heat) / attribution.heat.numel()
