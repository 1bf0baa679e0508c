"""SmoothGrad."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

import xaibench


class SmoothGrad(xaibench.Explainer):
    """The mean gradient over noisy copies of the image."""

    name = "smoothgrad"
    kind = "sensitivity"
    heat_rule = "absolute"
    samples: PositiveInt = 50
    """How many copies. The last is the image itself."""
    noise: NonNegativeFloat = 0.15
    """The noise's standard deviation, as a share of the image's range."""
    output: xaibench.ClassOutput = "logit"
    """The score that is explained."""

    def explain(self, case: xaibench.Case) -> Tensor:
        from zennit import attribution

        def gradient(images: Tensor, _: Any) -> tuple[None, Tensor]:
            return None, case.model.gradient(images, case.target, self.output)

        smoother = attribution.SmoothGrad(case.model, noise_level=self.noise, n_iter=self.samples)
        smoother.grad = gradient
        return smoother(case.image[None])[1][0]

    def passes(self, size: tuple[int, int]) -> float:
        return 3 * self.samples
