"""Explainers that replace whole superpixels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import xaibench
from xaibench_captum.extra import CaptumExplainer

Game = Callable[[Tensor], Tensor]


class SegmentExplainer(CaptumExplainer):
    segments: int = Field(50, ge=2)
    """About how many SLIC superpixels. Each pixel takes its superpixel's value."""
    fill: xaibench.Fill = "mean"
    """What replaces a superpixel: mean, black, white, blur, or a grey level from 0 to 1."""
    output: xaibench.ClassOutput = "logit"
    """The score that is explained."""

    @abstractmethod
    def shares(self, game: Game, players: Tensor, **options: Any) -> Tensor:
        """Captum's value for each of 1×K `players`, all 1. `game` scores rows of 0s and 1s."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        from skimage.segmentation import slic

        # SLIC-zero keeps near the count asked for; plain SLIC merges half of them in busy photos.
        found = slic(case.image.permute(1, 2, 0).double().numpy(), self.segments, slic_zero=True)
        labels, segments = torch.from_numpy(found).unique(return_inverse=True)
        tensors = (case.image, xaibench.filled(case.image, self.fill), segments)
        image, cover, places = (tensor.to(case.model.device) for tensor in tensors)

        # Captum plays on vectors of superpixels, so it never holds more than those in memory.
        def score(kept: Tensor) -> Tensor:
            shown = kept.to(places.device, torch.bool)
            logits = case.model.predict(
                len(kept), lambda rows: torch.where(shown[rows][:, None, places], image, cover)
            ).double()
            return (logits if self.output == "logit" else logits.softmax(1))[:, case.target]

        players = torch.ones(1, len(labels))
        empty = score(0 * players)
        if len(labels) == 1 or torch.equal(image, cover):
            shares = (score(players) - empty).expand(len(labels))
        else:
            batch = next(case.model.batches(10**6)).stop
            # Measured from the empty image, as Captum's float32 would lose small differences.
            game = lambda kept: score(kept) - empty  # noqa: E731
            shares = self.shares(game, players, baselines=0, perturbations_per_eval=batch)[0]
        details = {"segments": segments.int(), "coefficients": shares}
        return xaibench.Attribution(shares[segments], details)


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
