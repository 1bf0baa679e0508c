"""Explainers that read the gradient."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import ClassOutput
from xaibench.image import Fill
from xaibench_standard.explainers.one_pass import OnePass


class GradientMethod(xaibench.Explainer):
    """A method that is built from gradients at the input."""

    heat_rule = "absolute"
    output: ClassOutput = "logit"
    """The score that is explained."""


class InputGradient(GradientMethod, OnePass):
    """A method that takes one gradient, at the image itself."""

    @property
    def input_gradient_of(self) -> ClassOutput:
        return self.output

    def gradients(self, cases: Sequence[xaibench.Case]) -> list[Tensor]:
        return [made.gradient.clone() for made in self.shared_pass(cases)]


class Gradient(InputGradient):
    """The gradient of the class's score with respect to the image."""

    name = "gradient"
    kind = "sensitivity"

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[Tensor]:
        return self.gradients(cases)


class InputXGradient(InputGradient):
    """The gradient times the image, in which black is 0."""

    name = "input-x-gradient"

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[Tensor]:
        return [case.image * one for case, one in zip(cases, self.gradients(cases), strict=True)]


class IntegratedGradients(GradientMethod):
    """The mean gradient on the line from a baseline to the image, times their difference.

    `details["completeness_error"]` is how far the map's sum is from `details["score_change"]`.
    """

    name = "integrated-gradients"
    steps: PositiveInt = 50
    """Gradients are taken at k / steps, for k from 1 to steps."""
    baseline: Fill = "black"
    """black, white, mean, blur, normalised-zero, a grey level, [R, G, B] or {blur: WIDTH}."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        start = case.filled(self.baseline).to(case.model.device)
        end = case.image.to(start)
        places = (torch.arange(1, self.steps + 1) / self.steps).to(start).view(-1, 1, 1, 1)
        total = torch.zeros_like(end)
        for rows in case.model.batches(self.steps, gradients=True):
            images = start + places[rows] * (end - start)
            total += case.model.gradient(images, case.target, self.output).sum(0)
        values = ((end - start) * total / self.steps).cpu()

        scores = case.target_score(case.model(torch.stack([start, end])), self.output)
        change = float(scores[1] - scores[0])
        error = abs(float(values.double().sum()) - change)
        return xaibench.Attribution(values, {"completeness_error": error, "score_change": change})

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.steps
