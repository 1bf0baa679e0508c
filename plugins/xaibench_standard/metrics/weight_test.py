"""Whether a map depends on the model at all."""

import copy
import math
from typing import Literal

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

import xaibench
from xaibench_standard.metrics.redrawing import learned, random_layers


class ModelRandomisation(xaibench.Metric):
    """Similarity of a map to the maps of the same network with its layers randomised from the top.

    1 means that the explainer ignores the model. The score is the mean absolute similarity over
    the steps; `details` holds each step's `similarity` and its `share` of random layers.
    """

    name = "model-randomisation"
    better = "lower"
    category = "randomisation"
    needs = ("contrast", "re-explaining")
    steps: PositiveInt = 4
    """The layers are randomised in this many equal parts, each on top of those before."""
    similarity: Literal["spearman", "ssim"] = "spearman"
    """How two heat maps are compared. SSIM finds any two sparse maps alike."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        layers = random_layers(case.model.module, case.image, case.generator)
        module = copy.deepcopy(case.model.module)
        counts = sorted({math.ceil(len(layers) * (k + 1) / self.steps) for k in range(self.steps)})
        similarities = []
        for count in counts:
            for name in list(layers)[:count]:
                for key, tensor in learned(module.get_submodule(name)).items():
                    tensor.copy_(layers[name][key])
            other = case.explain(model=module)
            # A map that has gone blank has noticed the change.
            similarities.append(0 if other.is_flat else self._compare(attribution.heat, other.heat))
        details = {"share": [count / len(layers) for count in counts], "similarity": similarities}
        return xaibench.Score(np.abs(similarities).mean(), details)

    def _compare(self, first: Tensor, second: Tensor) -> float:
        from scipy.stats import spearmanr
        from skimage.metrics import structural_similarity

        heats = first.double().numpy(), second.double().numpy()
        if self.similarity == "ssim":
            return float(structural_similarity(*heats, data_range=1))
        return float(spearmanr(*heats, axis=None).statistic)

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        # Random networks run on the plain path, at about half the speed, and are probed first.
        return 2 + self.steps * (2 + 1.5 * explaining)
