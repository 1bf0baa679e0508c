"""Edge directions, which a mark keeps whatever lies under it and however faint it is."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xaibench.image import resize
from xaibench_audit.filters import OPPONENTS, blur
from xaibench_audit.shortcuts.geometry import grown
from xaibench_audit.shortcuts.pool import spread

_FAINT = 0.03


def steps(images: Tensor) -> Tensor:
    """…×6×H×W: each channel's step to the pixel on the right, then to the one below."""
    across = functional.pad(images.diff(dim=-1), (0, 1))
    down = functional.pad(images.diff(dim=-2), (0, 0, 0, 1))
    return torch.cat([across, down], -3)


def edges(images: Tensor) -> Tensor:
    """Steps of brightness and colour, scaled so that every clear edge has a length near 1."""
    raw = steps((OPPONENTS @ images.flatten(-2)).view(images.shape))
    return raw * (raw.square().sum(-3, keepdim=True) + _FAINT**2).rsqrt()


def strength(field: Tensor) -> Tensor:
    return field.square().sum(-3).sqrt()


def common(fields: Tensor, weights: Tensor, groups: int, usual: Tensor | float = 0.0) -> Tensor:
    """The edges that aligned photos share beyond the `usual` ones, and zero elsewhere."""
    mean = torch.tensordot(weights, fields, 1)
    chance = blur(torch.tensordot(weights, fields.square().sum(1), 1), 2) / groups
    extra = mean - usual
    agreement = blur((extra * mean).sum(0).minimum(extra.square().sum(0)) - chance, 1)
    shared = agreement > (0.25 * agreement.max()).clamp(min=0.003).maximum(0.8 * chance)
    return extra * main_parts(shared, agreement)


def main_parts(mask: Tensor, weight: Tensor) -> Tensor:
    """The mask without specks that lie apart from its heaviest parts."""
    from scipy.ndimage import label

    parts = label(grown(mask, max(2, round(0.03 * max(mask.shape)))).numpy())[0]
    mass = np.bincount(parts.ravel(), (weight * mask).numpy().ravel())
    return mask & torch.from_numpy((mass >= 0.3 * mass.max())[parts])


def cutoff(own: Tensor, others: Tensor) -> float:
    """The score above which a photo shows a pattern: halfway to the best, and clear of chance."""
    best = own.topk(min(len(own), max(3, len(own) // 8))).values.mean()
    usual = float(others.median())
    return usual + max(2.5 * spread(others), float(best - usual) / 2)


class Finder:
    """Finds a template's best place in each of many photos, which may differ in shape."""

    def __init__(self, images: list[Tensor]) -> None:
        from scipy.fft import next_fast_len

        self._shapes = torch.tensor([image.shape[:0:-1] for image in images])
        rows = defaultdict(list)
        for row, image in enumerate(images):
            # A few sizes of canvas, so that a template is transformed only a few times.
            unit = min(image.shape[1:]) / 2
            height, width = (round(unit * np.ceil(side / unit)) for side in image.shape[1:])
            rows[next_fast_len(height, True), next_fast_len(width, True)].append(row)
        self._spectra = {
            canvas: (
                part,
                torch.stack([torch.fft.rfft2(edges(images[r]), canvas) for r in part], 1),
            )
            for canvas, part in rows.items()
        }

    def find(self, template: Tensor, scales: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """Per photo: the mean agreement of edges, the centre in fractions, and the scale."""
        found = [self._at_scale(template, scale) for scale in scales]
        scores, centres = map(torch.stack, zip(*found, strict=True))
        best, which = scores.max(0)
        return best, centres[which, torch.arange(len(which))], torch.tensor(scales)[which]

    def _at_scale(self, template: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        height, width = (max(2, round(side * scale)) for side in template.shape[1:])
        kernel = resize(template, (height, width))
        # Resampling cancels thin edges in part, which must not count in a scale's favour.
        kernel = kernel / (strength(template).sum() * height * width / template[0].numel() + 1e-6)
        scores, corners = torch.empty(len(self._shapes)), torch.empty(len(self._shapes), 2)
        for canvas, (rows, spectra) in self._spectra.items():
            product = torch.zeros_like(spectra[0])
            filters = torch.fft.rfft2(kernel, canvas).conj_physical()
            for channel, weights in zip(spectra, filters, strict=True):
                product.addcmul_(channel, weights)
            values = torch.fft.irfft2(product, canvas).flatten(1).numpy()
            places = torch.from_numpy(values.argmax(1))
            scores[rows] = torch.from_numpy(values.max(1))
            corner = torch.stack([places % canvas[1], places // canvas[1]], 1)
            corners[rows] = (corner + torch.tensor([width, height]) / 2) % torch.tensor(
                canvas[::-1]
            )
        return scores, corners / self._shapes
