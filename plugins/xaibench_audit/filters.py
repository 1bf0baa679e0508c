"""Image filters that the audits share. All work on the last two dimensions."""

import functools

import torch
from torch import Tensor


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur that takes nothing from beyond the edges."""
    return _gaussian(images.shape[-2], sigma) @ images @ _gaussian(images.shape[-1], sigma).T


@functools.lru_cache(maxsize=64)
def _gaussian(length: int, sigma: float) -> Tensor:
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs() / sigma
    # Cut off, as products with denormal numbers are very slow.
    weights = torch.exp(-(distance.clamp(max=5) ** 2) / 2) * (distance < 5)
    return weights / weights.sum(1, keepdim=True)
