"""Whether a map depends on how the model reaches its output."""

import copy
from typing import ClassVar

import torch
from torch import Tensor, nn

import xaibench
from xaibench.contracts import Predictor
from xaibench_standard.metrics.cells import correlation
from xaibench_standard.metrics.randomisation import Randomisation, cost_of_random_networks
from xaibench_standard.metrics.redrawing import randomised

# Cells this large average away noise that was added to pass the test.
_GRID = 8


class ModelBlindness(Randomisation):
    """Spearman's ρ with the map of a random network that has the same output: 1 ignores the model.

    The output on this photo is kept, so a fixed map that is only scaled by the model's confidence
    stays as it is. The signed maps are compared on 8 × 8 cells. A model that shows no weights is
    replaced by one that finds its evidence half a photo away.
    """

    name = "model-blindness"
    better = "lower"
    bounds = (-1, 1)
    # Lenient, as it is to catch only maps that hardly change at all.
    pass_mark: ClassVar[float] = 0.95

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        other = case.explain(model=_with_same_output(case))
        before, after = [
            nn.functional.adaptive_avg_pool2d(one.values.double().sum(0, keepdim=True), _GRID)
            for one in (attribution, other)
        ]
        try:
            return correlation(before, after, ranks=True)
        except xaibench.Undefined:  # One of them is even, so only equality can be told.
            return float(torch.allclose(attribution.heat, other.heat))

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return cost_of_random_networks(1, explaining)


def _with_same_output(case: xaibench.Case) -> Predictor:
    """Another model, with this one's output on this photo."""
    try:
        ((_, random),) = randomised(case, steps=1)
    except xaibench.NotApplicable:
        return case.model.with_module(_Displaced(case.model.module, case.image))
    offset = (case.model(case.image[None]) - random.plain(case.image[None])).detach()
    module = copy.deepcopy(random.module)
    module.register_forward_hook(lambda _, __, logits: logits + offset.to(logits))
    return case.model.with_module(module).plain  # A fast path would skip the hook.


class _Displaced(nn.Module):
    """Applies each change of one image half an image away."""

    image: Tensor

    def __init__(self, module: nn.Module, image: Tensor) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("image", image)

    def forward(self, images: Tensor) -> Tensor:
        height, width = self.image.shape[1:]
        change = (images - self.image).roll((height // 2, width // 2), (2, 3))
        logits: Tensor = self.module(self.image + change)
        return logits
