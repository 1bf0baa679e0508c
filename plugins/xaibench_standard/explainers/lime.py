"""LIME on quickshift superpixels."""

from typing import Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

import xaibench
from xaibench.image import Fill

# The photovoltaic paper's quickshift gives about 150 superpixels at 224 px, but 3 at 32 px.
_USUAL = {"ratio": 0.01, "kernel_size": 2, "max_dist": 10}
_SMALL_PIXELS = 96 * 96
# On a small image, superpixels follow the colours, and links get shorter until there are enough.
_SMALL = [{"ratio": 0.2, "kernel_size": 1, "max_dist": link} for link in (6, 4, 3, 2)]
_ENOUGH_SUPERPIXELS = 12


class Lime(xaibench.Explainer):
    """A weighted linear fit of the class's probability to which superpixels are kept.

    `details` holds `segments`, `coefficients` and `intercept`, and the fit's weighted `r2` and
    `mse`. Each pixel takes its superpixel's coefficient. Unless one of quickshift's three settings
    is given, an image of under 96×96 pixels gets finer ones.
    """

    name = "lime"
    samples: int = Field(1200, ge=2)
    """Perturbed images; each keeps every superpixel with probability 0.5."""
    kernel_size: float | None = Field(None, ge=1)
    """Quickshift's kernel width; usually 2."""
    max_dist: PositiveFloat | None = None
    """Quickshift's longest link; usually 10. More gives fewer superpixels."""
    ratio: float | None = Field(None, ge=0, le=1)
    """Quickshift's weight of colour against position; usually 0.01."""
    kernel_width: PositiveFloat = 0.25
    """How fast a sample's weight falls with its cosine distance from the whole image."""
    alpha: PositiveFloat = 1
    """The ridge penalty."""
    fill: Fill = "mean"
    """What replaces a dropped superpixel: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        segments = self._segments(case.image)
        kept = torch.rand(self.samples, int(segments.max()) + 1, generator=case.generator) < 0.5
        cover = case.filled(self.fill)
        logits = case.model.mixtures(case.image, cover, segments, kept)
        response = case.target_score(logits)
        fit = self._fit(kept.double(), response)
        return xaibench.Attribution(
            fit["coefficients"][segments], {"segments": segments.int(), **fit}
        )

    def passes(self, size: tuple[int, int]) -> float:
        return self.samples

    def _segments(self, image: Tensor) -> Tensor:
        from skimage.segmentation import quickshift

        pixels = image.permute(1, 2, 0).double().numpy()
        given = {name: value for name in _USUAL if (value := getattr(self, name)) is not None}
        is_small = image[0].numel() < _SMALL_PIXELS
        for settings in _SMALL if is_small and not given else [_USUAL | given]:
            segments: Tensor = torch.from_numpy(quickshift(pixels, **settings))
            segments = segments.unique(return_inverse=True)[1]
            if segments.max() + 1 >= _ENOUGH_SUPERPIXELS:
                break
        return segments

    def _fit(self, kept: Tensor, response: Tensor) -> dict[str, Any]:
        distance = 1 - kept.mean(1).sqrt()  # the cosine distance of 0s and 1s from all ones
        weights = torch.exp(-(distance**2) / self.kernel_width**2).sqrt()
        shares = weights / weights.sum()
        # Shifted first, so that a constant response gives exact zeros rather than rounding noise.
        shifted = response - response[0]
        x, y = kept - shares @ kept, shifted - shares @ shifted
        penalty = self.alpha * torch.eye(x.shape[1], dtype=x.dtype)
        coefficients = torch.linalg.solve(
            x.T @ (weights[:, None] * x) + penalty, x.T @ (weights * y)
        )
        residual, spread = weights @ (y - x @ coefficients) ** 2, weights @ y**2
        return {
            "coefficients": coefficients,
            "intercept": float(shares @ (response - kept @ coefficients)),
            # Below the formula's own epsilon, it would call any fit perfect.
            "r2": float(1 - residual / (spread + 1e-12)) if spread > 1e-12 else None,
            "mse": float(residual / weights.sum()),
        }
