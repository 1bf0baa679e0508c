"""Class activation maps."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

import xaibench
from xaibench.image import resize
from xaibench_standard.explainers.features import Features
from xaibench_standard.explainers.one_pass import OnePass, features_alone


class Cam(xaibench.Explainer):
    """A class activation map: one layer's channels, weighted and summed."""

    layer: str | None = None
    """The submodule whose output is weighted; by default the last feature map that matters."""

    @abstractmethod
    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        """One per channel or one per value, to multiply the C×h×w activations with."""

    def weighted(self, found: Features, case: xaibench.Case) -> xaibench.Attribution:
        weights = self.weights(found.activations, found.gradient, case)
        cam = (weights * found.activations).sum(0).relu().cpu()
        return xaibench.Attribution(cam, {"layer": found.layer}, note=f"layer {found.layer}")


class GradientCam(Cam, OnePass):
    """A class activation map whose weights come from the gradient at its layer."""

    @property
    def layers(self) -> list[str | None]:
        return [self.layer]

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        return [
            self.weighted(
                made.features.get(self.layer) or features_alone(self, case, self.layer), case
            )
            for case, made in zip(cases, self.shared_pass(cases), strict=True)
        ]

    def passes(self, size: tuple[int, int]) -> float:
        return 1.2 if self.layer is None else 3


class GradCam(GradientCam):
    """The last feature map's channels, weighted by their mean gradient."""

    name = "grad-cam"

    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        return gradient.mean((1, 2), keepdim=True)


class GradCamPlusPlus(GradientCam):
    """Grad-CAM with positive gradients weighted so that small objects count as large ones do."""

    name = "grad-cam++"

    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        positive = gradient.relu()
        # g² / (2g² + g³ ΣA), shortened. The formula takes ΣA ≥ 0, and has a pole below that.
        alpha = 1 / (2 + positive * activations.sum((1, 2), keepdim=True).relu())
        return (alpha * positive).sum((1, 2), keepdim=True)


class HiResCam(GradientCam):
    """The last feature map times its gradient, value by value."""

    name = "hires-cam"

    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        return gradient


class LayerCam(GradientCam):
    """A feature map times its positive gradient, which also works in early, finer layers."""

    name = "layer-cam"

    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        return gradient.relu()


class ScoreCam(Cam):
    """The last feature map's channels, weighted by the class's probability with each as a mask."""

    name = "score-cam"
    maps: PositiveInt = 512
    """The most channels that are tried, at one pass each: those with the widest range."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        return self.weighted(features_alone(self, case, self.layer), case)

    def weights(self, activations: Tensor, gradient: Tensor, case: xaibench.Case) -> Tensor:
        low = activations.amin((1, 2), keepdim=True)
        ranges = activations.amax((1, 2), keepdim=True) - low
        widest = ranges.flatten().argsort(descending=True, stable=True)
        tried = widest[: min(self.maps, int(ranges.count_nonzero()))]
        masks, image = ((activations - low) / ranges)[tried, None], case.image.to(activations)

        def masked(rows: slice) -> Tensor:
            return image * resize(masks[rows], case.model.preprocessing.size)

        scores = case.target_score(case.model.predict(len(tried), masked))
        return torch.zeros_like(low).index_copy(0, tried, scores.to(low).view(-1, 1, 1))

    def passes(self, size: tuple[int, int]) -> float:
        return self.maps
