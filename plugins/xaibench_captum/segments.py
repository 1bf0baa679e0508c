"""Explainers that replace whole superpixels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import ClassOutput
from xaibench.image import Fill
from xaibench_captum.extra import CaptumExplainer

Game = Callable[[Tensor], Tensor]
"""From rows of kept superpixels to the target's score."""
# Captum asks for this many coalitions at a time. They are only looked up, so many cost nothing.
_ALL_AT_ONCE = 4096


class SegmentExplainer(CaptumExplainer):
    """Gives each superpixel a value by hiding sets of them."""

    segments: int = Field(50, ge=2)
    """About how many SLIC superpixels. Each pixel takes its superpixel's value."""
    fill: Fill = "mean"
    """What replaces a superpixel: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""
    output: ClassOutput = "logit"
    """The score that is explained."""

    @abstractmethod
    def shares(self, game: Game, players: Tensor, **options: Any) -> Tensor:
        """Captum's value for each of 1×K `players`, all 1. `game` scores rows of 0s and 1s."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        segments = case.shared(("slic-zero", self.segments), lambda: self._superpixels(case.image))
        cover, count = case.filled(self.fill), int(segments.max()) + 1

        def scores(kept: Tensor) -> Tensor:
            logits = case.model.mixtures(case.image, cover, segments, kept)
            return case.target_score(logits, self.output)

        if count == 1 or torch.equal(case.image, cover):
            shares = scores(torch.tensor([[False], [True]]).expand(2, count)).diff().expand(count)
        else:
            shares = self._played(scores, count)
        details = {"segments": segments.int(), "coefficients": shares}
        return xaibench.Attribution(shares[segments], details)

    def _superpixels(self, image: Tensor) -> Tensor:
        from skimage.segmentation import slic

        # SLIC-zero keeps near the count asked for; plain SLIC merges half of them in busy photos.
        found = slic(image.permute(1, 2, 0).double().numpy(), self.segments, slic_zero=True)
        return torch.from_numpy(found).unique(return_inverse=True)[1]

    def _played(self, scores: Game, count: int) -> Tensor:
        """Captum plays twice with the same draws, the first time only to show its coalitions.

        The model then gets each of them once, and all in one call, which is much faster.
        """
        players, asked = torch.ones(1, count), [torch.zeros(1, count)]
        options = {"baselines": 0, "perturbations_per_eval": _ALL_AT_ONCE}

        def noting(kept: Tensor) -> Tensor:
            asked.append(kept.clone())
            return kept.sum(1).double()

        with torch.random.fork_rng(devices=[]):
            self.shares(noting, players, **options)
        coalitions, places = torch.cat(asked).bool().unique(dim=0, return_inverse=True)
        known = scores(coalitions)[places]
        # Measured from the empty image, as Captum's float32 would lose small differences.
        answers = iter((known[1:] - known[0]).split([len(kept) for kept in asked[1:]]))
        return self.shares(lambda _: next(answers), players, **options)[0]


class KernelShap(SegmentExplainer):
    """Superpixels' Shapley values, estimated by a weighted linear fit."""

    name = "kernel-shap"
    samples: PositiveInt = 1000
    """Perturbed images. There must be more than superpixels, and should be many more."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.samples < 2 * self.segments:
            message = f"A fit to {self.segments} superpixels needs at least {2 * self.segments}."
            raise xaibench.InputError(message, ("samples",))

    def shares(self, game: Game, players: Tensor, **options: Any) -> Tensor:
        from captum import attr

        return attr.KernelShap(game).attribute(players, n_samples=self.samples, **options)

    def passes(self, size: tuple[int, int]) -> float:
        return self.samples


class ShapleySampling(SegmentExplainer):
    """Superpixels' Shapley values, as their mean gain when they are added in random orders."""

    name = "shapley-sampling"
    orders: PositiveInt = 20
    """How many orders, at one pass per superpixel each."""

    def shares(self, game: Game, players: Tensor, **options: Any) -> Tensor:
        from captum import attr

        return attr.ShapleyValueSampling(game).attribute(players, n_samples=self.orders, **options)

    def passes(self, size: tuple[int, int]) -> float:
        return self.orders * self.segments


class FeatureAblation(SegmentExplainer):
    """How far the class's score drops when one superpixel is replaced."""

    name = "feature-ablation"

    def shares(self, game: Game, players: Tensor, **options: Any) -> Tensor:
        from captum import attr

        return attr.FeatureAblation(game).attribute(players, **options)

    def passes(self, size: tuple[int, int]) -> float:
        return self.segments
