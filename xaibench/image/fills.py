"""What stands in for removed pixels."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

Fill = Literal["black", "white", "mean", "blur"] | Annotated[float, Field(ge=0, le=1)]
_BLUR_SHARE = 10 / 224


def filled(image: Tensor, fill: Fill) -> Tensor:
    """A whole image of the fill: a grey level, the image's mean RGB, or its Gaussian blur."""
    if fill == "blur":
        from scipy.ndimage import gaussian_filter

        sigma = _BLUR_SHARE * min(image.shape[1:])
        return torch.from_numpy(gaussian_filter(image.numpy(), (0, sigma, sigma)))
    if fill == "mean":
        return image.double().mean((1, 2), keepdim=True).float().expand_as(image)
    return torch.full_like(image, float(fill == "white") if isinstance(fill, str) else fill)
