"""How concentrated a heat map is."""

import math

import torch

import xaibench
from xaibench.contracts import Size


class Concentration(xaibench.Metric):
    """Measures how few pixels hold a map's heat."""

    category = "complexity"
    needs = ("contrast",)
    size: Size | None = None
    """Score the heat at this size, so that models of different sizes compare."""


class Entropy(Concentration):
    """The Shannon entropy of the heat, in nats: 0 for one hot pixel, ln n for n equal ones."""

    name = "entropy"
    better = "lower"
    bounds = (0, None)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        heat = attribution.heat_at(self.size).double()
        return float(torch.special.entr(heat / heat.sum()).sum())


class Hoyer(Concentration):
    """Hoyer's sparsity of the heat: 1 for one hot pixel, 0 for heat spread evenly."""

    name = "hoyer"
    better = "higher"
    bounds = (0, 1)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        heat = attribution.heat_at(self.size).double()
        root = math.sqrt(heat.numel())
        return float((root - heat.sum() / heat.norm()) / (root - 1))
