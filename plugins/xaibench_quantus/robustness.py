"""How far a map moves when the image changes a little."""

from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import xaibench
from xaibench_quantus.bridge import batch, evaluate, library, new_metric


class Robustness(xaibench.Metric):
    """Measures how much a map moves when its image hardly does."""

    better = "lower"
    bounds = (0, None)
    category = "robustness"
    needs = ("contrast", "re-explaining")


class UnderNoise(Robustness):
    """Explains noisy copies of the image."""

    quantus_class: ClassVar[str]
    samples: PositiveInt = 10
    """How many noisy copies of the image are explained."""
    radius: float = Field(0.02, gt=0, le=1)
    """Each value moves by up to this much, uniformly, and stays in [0, 1]."""

    def neighbours(self, case: xaibench.Case) -> Tensor:
        """The same for all these metrics, so that they can share the maps."""
        generator = case.generator_for(MaxSensitivity.name)
        draws = torch.rand(self.samples, *case.image.shape, generator=generator)
        return (case.image + self.radius * (2 * draws - 1)).clamp(0, 1)

    def maps(self, case: xaibench.Case, neighbours: Tensor) -> list[Tensor]:
        """Only the latest explainer's are kept, as its metrics follow one another."""
        latest: dict[object, list[Tensor]] = case.shared(("maps", self.samples, self.radius), dict)
        if (key := (type(case.explainer), repr(case.explainer))) not in latest:
            latest.clear()
            latest[key] = [case.explain(image).values for image in neighbours]
        return latest[key]

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return self.samples * explaining


class Sensitivity(UnderNoise):
    """Quantus's sensitivity metrics, on the shared noisy copies."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        neighbours = self.neighbours(case)
        images, maps = map(batch, neighbours), map(self.scaled, self.maps(case, neighbours))
        metric = new_metric(
            self.quantus_class, nr_samples=self.samples, perturb_func=lambda **_: next(images)
        )
        metric.explain_batch = lambda *_, **__: batch(next(maps))
        return evaluate(metric, case, self.scaled(attribution.values))

    def scaled(self, values: Tensor) -> Tensor:
        return values


class MaxSensitivity(Sensitivity):
    """The largest ‖a − a′‖ / ‖a‖ between the map and those of noisy copies of the image."""

    name = "max-sensitivity"
    quantus_class = "MaxSensitivity"


class AvgSensitivity(Sensitivity):
    """The mean ‖a − a′‖ / ‖a‖ between the map and those of noisy copies of the image."""

    name = "avg-sensitivity"
    quantus_class = "AvgSensitivity"


class LocalLipschitz(Sensitivity):
    """The largest ‖a − a′‖ / ‖x − x′‖ over noisy copies, each map scaled to a peak of 1."""

    name = "local-lipschitz"
    quantus_class = "LocalLipschitzEstimate"

    def scaled(self, values: Tensor) -> Tensor:
        return _to_unit_peak(values)


class Continuity(Robustness):
    """The largest ‖a − a′‖₁ / ‖x − x′‖₂ as the image slides sideways, on absolute scaled maps."""

    name = "continuity"
    steps: PositiveInt = 3
    """Equal steps to each side, of at least one pixel. Black fills the gap."""
    reach: float = Field(0.03, gt=0, le=1)
    """The largest shift, as a share of the width."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        quantus = library()
        image, farthest = batch(case.image), self.reach * case.image.shape[2]
        shifts = {max(1, round(farthest * (step + 1) / self.steps)) for step in range(self.steps)}
        ratios = []
        for shift in (sign * shift for shift in shifts for sign in (-1, 1)):
            moved = quantus.batched_translation(image, 0.0, shift)
            both = attribution.values, case.explain(moved).values
            maps = (batch(_to_unit_peak(values).abs()).ravel() for values in both)
            ratios.append(quantus.lipschitz_constant(*maps, image.ravel(), moved.ravel()))
        return float(max(ratios))

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 2 * self.steps * explaining


def _to_unit_peak(values: Tensor) -> Tensor:
    """With three channels, so that the norms of grey and colour maps compare."""
    return (values / (values.abs().max() or 1)).expand(3, -1, -1)
