"""Whether a map changes with the class and with the weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import Predictor
from xaibench_standard.metrics.cells import correlation
from xaibench_standard.metrics.redrawing import randomised

Explain = Callable[[Predictor], xaibench.Attribution]
# Two maps with this rank correlation show the same thing to a reader.
_MUCH_THE_SAME = 0.8


class Randomisation(xaibench.Metric):
    """Checks that a map changes when the model or the target is made random."""

    category = "randomisation"
    needs = ("contrast", "re-explaining")


class RandomLogit(Randomisation):
    """Spearman's ρ between the signed map and that of another class: 1 ignores the class."""

    name = "random-logit"
    better = "lower"
    bounds = (-1, 1)
    pass_mark = _MUCH_THE_SAME

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        others = [index for index in range(len(case.model.classes)) if index != case.target]
        if not others:
            raise xaibench.NotApplicable("the model has only one output")
        other = others[int(torch.randint(len(others), (), generator=case.generator))]
        values = case.explain(target=other).values
        try:
            similarity = correlation(attribution.values, values, ranks=True)
        except xaibench.Undefined:
            similarity = 0  # A blank map for the other class has noticed the change.
        return xaibench.Score(similarity, {"other_class": other})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return explaining


class ModelRandomisation(Randomisation):
    """Similarity of a map to the maps of the same network with its layers randomised from the top.

    1 means that the explainer ignores the model. The score is the mean absolute similarity over
    the steps; `details` holds each step's `similarity` and its `share` of random layers.
    """

    name = "model-randomisation"
    better = "lower"
    bounds = (0, 1)
    pass_mark = _MUCH_THE_SAME
    steps: PositiveInt = 4
    """The layers are randomised in this many equal parts, each on top of those before."""
    similarity: Literal["spearman", "ssim"] = "spearman"
    """How two heat maps are compared. SSIM finds any two sparse maps alike."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        return self.cascade(case, attribution, lambda model: case.explain(model=model))

    def cascade(
        self, case: xaibench.Case, original: xaibench.Attribution, explain: Explain
    ) -> xaibench.Score:
        shares, similarities = [], []
        for share, model in randomised(case, self.steps):
            other = explain(model)
            shares.append(share)
            # A map that has gone blank has noticed the change.
            similarities.append(0 if other.is_flat else self._compare(original.heat, other.heat))
        details = {"share": shares, "similarity": similarities}
        return xaibench.Score(np.abs(similarities).mean(), details)

    def _compare(self, first: Tensor, second: Tensor) -> float:
        from skimage.metrics import structural_similarity

        heats = first.double().numpy(), second.double().numpy()
        if self.similarity == "ssim":
            return float(structural_similarity(*heats, data_range=1))
        return correlation(*heats, ranks=True)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return cost_of_random_networks(self.steps, explaining)


class SmoothMprt(ModelRandomisation):
    """`model-randomisation` of maps that are first averaged over noisy copies of the image.

    Noise alone makes two maps differ, which lets a noisy explainer pass the plain test.
    """

    name = "smooth-mprt"
    steps: PositiveInt = 2
    """The layers are randomised from the top in this many parts."""
    samples: PositiveInt = 6
    """How many maps are averaged, the clean image's among them."""
    noise: NonNegativeFloat = 0.1
    """The noise's standard deviation, as a share of the image's range."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        spread = self.noise * (case.image.max() - case.image.min())
        draws = torch.randn(self.samples - 1, *case.image.shape, generator=case.generator)
        noisy = (case.image + spread * draws).clamp(0, 1)

        def smoothed(model: Predictor) -> xaibench.Attribution:
            clean = attribution if model is case.model else case.explain(model=model)
            total = sum((case.explain(image, model).values for image in noisy), clean.values)
            return replace(clean, values=total / self.samples)

        if (original := smoothed(case.model)).is_flat:
            raise xaibench.Undefined("the smoothed heat map is constant")
        return self.cascade(case, original, smoothed)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        on_the_model = (self.samples - 1) * explaining
        return on_the_model + cost_of_random_networks(self.steps, self.samples * explaining)


class EfficientMprt(Randomisation):
    """The relative rise in the entropy of the map's histogram when all weights are random."""

    name = "efficient-mprt"
    better = "higher"
    bounds = (-1, None)
    bins: int = Field(100, ge=2)
    """Equal bins between the map's least and greatest value."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        from scipy.stats import entropy

        ((_, model),) = randomised(case, steps=1)
        maps = attribution, case.explain(model=model)
        counts = (np.histogram(one.values.double().numpy(), self.bins)[0] for one in maps)
        before, after = (float(entropy(count)) for count in counts)
        return xaibench.Score(after / before - 1, {"before": before, "after": after})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return cost_of_random_networks(1, explaining)


def cost_of_random_networks(networks: int, explaining: float) -> float:
    """Each random network is copied, and starts on the plain path, at about half the speed."""
    return 6 + networks * (4 + 1.5 * explaining)
