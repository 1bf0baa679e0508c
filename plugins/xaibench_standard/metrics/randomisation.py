"""Whether a map changes with the class and with the weights."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import nn

import xaibench
from xaibench_standard.metrics.cells import correlation
from xaibench_standard.metrics.weight_test import ModelRandomisation


class RandomLogit(xaibench.Metric):
    """Spearman's ρ between the signed map and that of another class: 1 ignores the class."""

    name = "random-logit"
    better = "lower"
    category = "randomisation"
    needs = ("contrast", "re-explaining")

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        others = [index for index in range(len(case.model.classes)) if index != case.target]
        other = others[int(torch.randint(len(others), (), generator=case.generator))]
        values = case.explain(target=other).values
        try:
            similarity = correlation(attribution.values, values, ranks=True)
        except xaibench.Undefined:
            similarity = 0  # A blank map for the other class has noticed the change.
        return xaibench.Score(similarity, {"other_class": other})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return explaining


def _explained_by(case: xaibench.Case, explain: Callable[..., Any]) -> xaibench.Case:
    """The case, with another way to make the maps of the randomised networks."""
    changed = copy.copy(case)
    vars(changed)["explain"] = explain
    return changed


class SmoothMprt(xaibench.Metric):
    """`model-randomisation` of maps that are first averaged over noisy copies of the image.

    Noise alone makes two maps differ, which lets a noisy explainer pass the plain test.
    """

    name = "smooth-mprt"
    better = "lower"
    category = "randomisation"
    needs = ("contrast", "re-explaining")
    steps: PositiveInt = 2
    """The layers are randomised from the top in this many parts."""
    samples: PositiveInt = 6
    """How many maps are averaged, the clean image's among them."""
    noise: NonNegativeFloat = 0.1
    """The noise's standard deviation, as a share of the image's range."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        spread = self.noise * (case.image.max() - case.image.min())
        draws = torch.randn(self.samples - 1, *case.image.shape, generator=case.generator)
        noisy = (case.image + spread * draws).clamp(0, 1)

        def smoothed(model: nn.Module | None = None) -> xaibench.Attribution:
            other = None if model is None else case.model.with_module(model)
            clean = attribution if model is None else case.explain(model=other)
            total = sum((case.explain(image, other).values for image in noisy), clean.values)
            return replace(clean, values=total / self.samples)

        if (original := smoothed()).is_flat:
            raise xaibench.Undefined("the smoothed heat map is constant")
        return ModelRandomisation(steps=self.steps).score(_explained_by(case, smoothed), original)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        smoothing = self.samples * explaining
        return smoothing + ModelRandomisation(steps=self.steps).passes(size, smoothing)


class EfficientMprt(xaibench.Metric):
    """The relative rise in the entropy of the map's histogram when all weights are random."""

    name = "efficient-mprt"
    better = "higher"
    category = "randomisation"
    needs = ("contrast", "re-explaining")
    bins: int = Field(100, ge=2)
    """Equal bins between the map's least and greatest value."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        from scipy.stats import entropy

        maps = [attribution]

        def kept(model: nn.Module) -> xaibench.Attribution:
            maps.append(case.explain(model=model))
            return maps[-1]

        ModelRandomisation(steps=1).score(_explained_by(case, kept), attribution)
        counts = (np.histogram(one.values.double().numpy(), self.bins)[0] for one in maps)
        before, after = (float(entropy(count)) for count in counts)
        return xaibench.Score(after / before - 1, {"before": before, "after": after})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return ModelRandomisation(steps=1).passes(size, explaining)
