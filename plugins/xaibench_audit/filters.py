"""Image filters that the audits share. All work on the last two dimensions."""

import functools
import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaibench.image import to_picture

OPPONENTS = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [0.7, -0.7, 0], [-0.4, -0.4, 0.8]])
"""From RGB to brightness and two axes of colour."""


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that takes nothing from beyond the edges."""
    return _gaussian(images.shape[-2], sigma) @ images @ _gaussian(images.shape[-1], sigma).T


@functools.lru_cache(maxsize=64)
def _gaussian(length: int, sigma: float) -> Tensor:
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs() / sigma
    # Cut off, as products with denormal numbers are very slow.
    weights = torch.exp(-(distance.clamp(max=5) ** 2) / 2) * (distance < 5)
    return weights / weights.sum(1, keepdim=True)


def vignette(images: Tensor, amount: float) -> Tensor:
    """A factor per pixel: 1 at the centre, and e to the `amount` in the corners."""
    y, x = (torch.linspace(-1, 1, length) for length in images.shape[-2:])
    return torch.exp(amount * (y[:, None] ** 2 + x**2) / 2)


def compressed(image: Tensor, quality: int) -> Tensor:
    """A 3×H×W image after a round trip through JPEG."""
    to_picture(image).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return torch.from_numpy(np.array(Image.open(stream))).permute(2, 0, 1) / 255


def blockiness(image: Tensor) -> Tensor:
    """The log of how much larger the steps are between JPEG's blocks of 8 than elsewhere."""
    steps = image[1, :512, :1024].diff().abs().clamp(max=0.1).mean(0)
    if len(steps) < 8:
        return torch.zeros(())
    return ((steps[7::8].mean() + 1e-3) / (steps.mean() + 1e-3)).log()
