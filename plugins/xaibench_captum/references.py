"""Explainers that compare the image with reference images."""

import warnings
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import ClassOutput
from xaibench.image import Fill
from xaibench_captum.extra import CaptumExplainer
from xaibench_captum.rescaling import Rescaled

# The share of the map's mass by which float32 rounding may move its sum.
_ROUNDING = 1e-3
# Captum holds several copies of all the points that it is asked for.
_PIXELS_AT_ONCE = 50 * 224 * 224


def deep_lift(case: xaibench.Case, references: Tensor) -> xaibench.Attribution:
    """The mean map over the references, taken one at a time so that memory stays flat."""
    from captum import attr

    if case.model.module.one_at_a_time:
        raise xaibench.NotApplicable("the network can't take an image and its reference together")
    images = case.image[None].clone().requires_grad_()
    network = Rescaled(case.model.module, case.image)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting forward, backward hooks")
        method = attr.DeepLift(network)
        maps = (method.attribute(images, one[None], case.target).detach() for one in references)
        values = sum(maps, torch.zeros_like(images))[0] / len(references)
    logits = torch.stack(network.logits[1:]).double()[..., case.target]
    change = -float(logits.diff().mean())
    error = abs(float(values.double().sum()) - change)
    # Captum passes the plain gradient through whatever it doesn't know, and this is what shows it.
    if error > _ROUNDING * (abs(change) + 0.01 * (values.abs().sum() + logits.abs().max())):
        raise xaibench.NotApplicable(
            "the network has a step without a rule: the map doesn't sum to the logit's change"
        )
    return xaibench.Attribution(values, {"completeness_error": error, "score_change": change})


class DeepLift(CaptumExplainer):
    """The logit's change from a baseline, shared among the pixels by the rescale rule.

    Every activation is rescaled, and the two factors of a gate share its change equally.
    """

    name = "deeplift"
    heat_rule = "absolute"
    baseline: Fill = "black"
    """black, white, mean, blur, normalised-zero, a grey level, [R, G, B] or {blur: WIDTH}."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        return deep_lift(case, case.filled(self.baseline)[None])

    def passes(self, size: tuple[int, int]) -> float:
        return 22


class Shap(CaptumExplainer):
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
        return deep_lift(case, self.reference_images(case))

    def passes(self, size: tuple[int, int]) -> float:
        return 4 + 18 * (self.references or 3)


class GradientShap(Shap):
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
