"""The paper's three metrics: is a map correct, clean and fast?"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor
from torch.nn.functional import logsigmoid

import xaibench
from xaibench.contracts import Predictor

if TYPE_CHECKING:
    import pandas as pd

# One timing this long is steady enough; a shorter one is repeated.
_ENOUGH_SECONDS = 0.25
_warmed_up: WeakKeyDictionary[Predictor, set[str]] = WeakKeyDictionary()


class FeatureSensitivity(xaibench.Metric):
    """How far a small step against the map lowers the class's probability; the gradient scores 1.

    Float32 would lose the step, so it is taken on the log-odds to first order and then passed
    through the sigmoid exactly. `details["cosine"]` is the limit for an ever smaller step.
    """

    name = "feature-sensitivity"
    better = "higher"
    bounds = (None, 1)
    category = "faithfulness"
    needs = ("sensitivity",)
    step: float = Field(1e-5, ge=0, le=1e-4)
    """The step's length, as a share of the image's norm; 0 for the limit."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        direction = attribution.values.double().expand_as(case.image)
        if direction.min() == direction.max():
            raise xaibench.Undefined("the map is constant")
        log_odds, gradient = case.shared(self.name, lambda: _log_odds(case))
        if not gradient.any():
            raise xaibench.Undefined("the probability has no gradient here")
        cosine = (direction * gradient).sum() / (direction.norm() * gradient.norm())
        fall = self.step * case.image.double().norm() * gradient.norm()
        ratio = _drop_ratio(log_odds, cosine * fall, fall) if fall else cosine
        return xaibench.Score(ratio, {"cosine": float(cosine)})

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 1.5


def _log_odds(case: xaibench.Case) -> tuple[Tensor, Tensor]:
    """The class's log-odds and their gradient, which survive a saturated softmax."""
    image = case.image[None].requires_grad_()
    logits = case.model(image)[0].double()
    if not logits.requires_grad:
        raise xaibench.NotApplicable("the model gives no gradient")
    log_odds = case.target_score(logits[None], "log-odds")[0]
    return log_odds.detach(), torch.autograd.grad(log_odds, image)[0][0].double()


def _drop_ratio(z: Tensor, fall: Tensor, reference: Tensor) -> Tensor:
    """σ(z) − σ(z − d) for d = `fall` over that for `reference`, as σ(z) σ(d − z) (1 − e⁻ᵈ)."""
    sigmoids = (logsigmoid(fall - z) - logsigmoid(reference - z)).exp()
    return sigmoids * (-fall).expm1() / (-reference).expm1()


class NoiseSusceptibility(xaibench.Metric):
    """Mean SSIM between the heat map and its Gaussian-filtered copy; 1 is free of noise."""

    name = "noise-susceptibility"
    better = "higher"
    bounds = (-1, 1)
    category = "complexity"
    needs = ("contrast",)
    sigma: PositiveFloat = 1.0
    """The Gaussian's standard deviation, in pixels."""
    window: int = Field(7, ge=3)
    """The side of SSIM's square window, in pixels; odd."""

    @field_validator("window")
    @classmethod
    def _odd(cls, window: int) -> int:
        if window % 2 == 0:
            raise ValueError("the window's side must be odd")
        return window

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        from skimage.filters import gaussian
        from skimage.metrics import structural_similarity

        heat = attribution.heat.double().numpy()
        if min(heat.shape) < self.window:
            raise xaibench.NotApplicable("the map is smaller than SSIM's window")
        smooth = gaussian(heat, self.sigma)
        return structural_similarity(heat, smooth, win_size=self.window, data_range=1)


class Speed(xaibench.Metric):
    """Images per second, over that of the run's fastest explainer on the same model. It is one
    ratio of medians for all photos, so it has no interval.

    The explainer is run again and timed alone, after a warm-up. Each photo's own time is in
    `details["seconds"]`. Outside a run, the value is the rate.
    """

    name = "speed"
    better = "higher"
    bounds = (0, None)
    category = "cost"
    needs = ("re-explaining",)
    timing = True
    plain: bool = False
    """Time all on the plain network. Otherwise those without hooks gain from the tuned path."""
    repeats: PositiveInt = 5
    """The most timings per photo, of which the shortest counts. Slow explainers get one."""

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> xaibench.Score:
        model = case.model.plain if self.plain else case.model

        def timed() -> float:
            return case.explain(model=model).seconds or 0.0

        if repr(case.explainer) not in (warm := _warmed_up.setdefault(model, set())):
            warm.add(repr(case.explainer))
            timed()
        timings = [timed()]
        while len(timings) < self.repeats and sum(timings) < _ENOUGH_SECONDS:
            timings.append(timed())
        return xaibench.Score(1 / min(timings), {"seconds": min(timings), "plain": self.plain})

    def rescale(self, rows: pd.DataFrame) -> pd.Series:
        # The median, as another program or a pause can hold up any one photo.
        rates = rows.groupby(["model", "explainer"])["value"].transform("median")
        return rates / rates.groupby(rows["model"]).transform("max")

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        return 6 + 1.5 * explaining  # a cheap map is timed several times
