"""How far a map is from properties that theory asks of it. 0 means that the property holds."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field, TypeAdapter, ValidationError

import xaibench
from xaibench.contracts import ClassOutput, Predictor
from xaibench.image import Fill
from xaibench_standard.metrics.cells import logit_drops, totals
from xaibench_standard.metrics.effects import Hiding


class Completeness(xaibench.Metric):
    """How far the map's sum is from the score's change since the baseline: 0 is exact, 1 the worst.

    It is their difference over the sum of their sizes.
    """

    name = "completeness"
    better = "lower"
    bounds = (0, 1)
    category = "axiomatic"
    needs = ("contrast",)
    baseline: Fill | None = None
    """By default the explainer's own `baseline`, or else black."""
    output: ClassOutput | None = None
    """By default the explainer's own `output`, or else the logit."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        baseline = self._setting(case, "baseline", Fill, "black")
        images = torch.stack([case.image, case.filled(baseline)])
        output = self._setting(case, "output", ClassOutput, "logit")
        scores = case.target_score(case.model(images), output)
        change = float(scores[0] - scores[1])
        total = float(attribution.values.double().sum())
        error = abs(total - change) / (abs(total) + abs(change) or 1)
        return xaibench.Score(error, {"sum": total, "score_change": change})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 2

    def _setting(self, case: xaibench.Case, field: str, kind: Any, default: str) -> Any:
        if (own := getattr(self, field)) is not None:
            return own
        try:
            return TypeAdapter(kind).validate_python(getattr(case.explainer, field, default))
        except ValidationError:
            raise xaibench.NotApplicable(
                f"the explainer's {field} is of another kind; give this metric its own"
            ) from None


class NonSensitivity(Hiding):
    """The share of cells of which just one is negligible: its attribution, or hiding it."""

    name = "non-sensitivity"
    better = "lower"
    bounds = (0, 1)
    category = "axiomatic"
    tolerance: float = Field(0.05, gt=0, lt=1)
    """Negligible means below this share of the largest among the cells."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        cells = self.cells(case)
        sizes = totals(attribution.values.abs(), cells), logit_drops(case, cells, self.fill).abs()
        in_map, in_model = (size < self.tolerance * size.max() for size in sizes)
        return float((in_map != in_model).double().mean())


class InputInvariance(xaibench.Metric):
    """How far the map moves when the image is brightened and the model subtracts that again.

    The model's outputs stay the same. It is ‖a − a′‖ / (‖a‖ + ‖a′‖), from 0 to 1.
    """

    name = "input-invariance"
    better = "lower"
    bounds = (0, 1)
    category = "axiomatic"
    needs = ("contrast", "re-explaining")
    shift: float = Field(0.2, gt=0, le=1)
    """What is added to every value. The image isn't clipped, so it can exceed 1."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        model = case.shared(("shifted model", self.shift), lambda: self._subtracting(case.model))
        shifted = case.explain(case.image + self.shift, model, same_draws=True)
        first, second = attribution.values.double(), shifted.values.double()
        return xaibench.Score((first - second).norm() / (first.norm() + second.norm()))

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 8 + 1.5 * explaining

    def _subtracting(self, model: Predictor) -> Predictor:
        before = model.preprocessing
        after = before.model_copy(update={"mean": tuple(m + self.shift for m in before.mean)})
        network = replace(model.network, preprocessing=after)
        return model.with_network(network)
