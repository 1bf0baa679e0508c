"""Explainers that compare the image with reference images."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import ClassOutput, LogitModule, class_gradient, targets_of
from xaibench.image import Fill
from xaibench_captum.extra import CaptumExplainer
from xaibench_captum.rescaling import Rescaled

# The share of the map's mass by which float32 rounding may move its sum.
_ROUNDING = 1e-3
# Captum holds several copies of all the points that it is asked for.
_PIXELS_AT_ONCE = 50 * 224 * 224


def deep_lift(
    cases: Sequence[xaibench.Case], references: Callable[[xaibench.Case], Tensor]
) -> list[xaibench.Attribution]:
    """Each case's mean map over its references, taken one at a time so that memory stays flat."""
    model, images = cases[0].model, torch.stack([case.image for case in cases])
    logits: dict[int, Tensor] = {}

    def maps(form: LogitModule, rows: slice) -> Tensor:
        total, passes, choose = torch.zeros_like(images[rows]), [], targets_of(cases[rows])

        def targets(found: Tensor) -> Sequence[int]:
            passes.append(found.detach())
            return choose(found)

        for starts in zip(*map(references, cases[rows]), strict=True):
            network = Rescaled(form, start := torch.stack(starts))
            passes.append(network.reference_logits.double())
            multipliers = class_gradient(network.logits, model.task, images[rows], targets, "logit")
            total += multipliers * (images[rows] - start)
        pairs = torch.stack(passes, 1).unflatten(1, (-1, 2))
        logits.update(enumerate(pairs, rows.start))
        return total / pairs.shape[1]

    values = model.each_batch(len(cases), maps, gradients=True, exact=True)
    return [_checked(values[n], logits[n][..., case.target]) for n, case in enumerate(cases)]


def _checked(values: Tensor, logits: Tensor) -> xaibench.Attribution:
    """`logits` has a row per reference: the target's for it, and for the image."""
    change = float(logits.diff().mean())
    error = abs(float(values.double().sum()) - change)
    # The plain gradient passes through whatever has no rule, and this is what shows it.
    if error > _ROUNDING * (abs(change) + 0.01 * (values.abs().sum() + logits.abs().max())):
        raise xaibench.NotApplicable(
            "the network has a step without a rule: the map doesn't sum to the logit's change"
        )
    return xaibench.Attribution(values, {"completeness_error": error, "score_change": change})


class DeepLift(xaibench.Explainer):
    """The logit's change from a baseline, shared among the pixels by the rescale rule.

    Every activation is rescaled, and the two factors of a gate share its change equally.
    """

    name = "deeplift"
    heat_rule = "absolute"
    predicts = True
    baseline: Fill = "black"
    """black, white, mean, blur, normalised-zero, a grey level, [R, G, B] or {blur: WIDTH}."""

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        return deep_lift(cases, lambda case: case.filled(self.baseline)[None])

    def passes(self, size: tuple[int, int]) -> float:
        return 5


class Shap(xaibench.Explainer):
    """A SHAP method, which compares the image with reference images."""

    heat_rule = "absolute"
    references: NonNegativeInt = 0
    """How many of the dataset's photos to compare with; 0 for black, mid-grey and white."""

    def reference_images(self, case: xaibench.Case) -> Tensor:
        if not self.references:
            return torch.stack([case.filled(level) for level in (0.0, 0.5, 1.0)])
        photos = case.background(self.references)
        if (photos == case.image).all():
            raise xaibench.Undefined("the only reference photo is the image itself")
        return photos


class DeepShap(Shap):
    """Shapley values, approximated by DeepLIFT against a set of reference images."""

    name = "deep-shap"

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        # Photo by photo, as each has a copy of all references.
        return deep_lift([case], self.reference_images)[0]

    def passes(self, size: tuple[int, int]) -> float:
        return 5 * (self.references or 3)


class GradientShap(Shap, CaptumExplainer):
    """Expected gradients, at random points between the image and random reference images."""

    name = "gradient-shap"
    samples: PositiveInt = 50
    """How many points."""
    noise: NonNegativeFloat = 0
    """The standard deviation of noise that is added to the image."""
    output: ClassOutput = "logit"
    """The score that is explained."""

    def explain(self, case: xaibench.Case) -> Tensor:
        from captum import attr

        def gradient(_: Any, points: tuple[Tensor], *rest: Any) -> tuple[Tensor]:
            return (case.model.gradient(points[0], case.target, self.output),)

        method = attr.GradientShap(case.model)
        method.gradient_func = gradient  # Captum's own takes all points in one batch
        image, references = case.image[None], self.reference_images(case)
        portions = torch.arange(self.samples).split(_PIXELS_AT_ONCE // image[0, 0].numel() or 1)
        total = torch.zeros_like(image)
        for count in map(len, portions):
            total += count * method.attribute(image, references, count, float(self.noise))
        return total[0] / self.samples

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.samples
