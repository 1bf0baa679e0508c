"""What stands in for removed pixels."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator
from torch import Tensor

_BLUR_SHARE = 10 / 224  # of the shorter side, for the fill "blur"
# In pixels. Wider than any image, and still quick.
_WIDEST = 1000


class Blur(BaseModel):
    """The image under a Gaussian blur of a given width."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    blur: float = Field(gt=0, le=_WIDEST)
    """The standard deviation, in pixels at the model's size."""
    window: PositiveInt | None = Field(None, le=_WIDEST)
    """The kernel's side, an odd number of pixels. The Gaussian's tails are folded back into it."""
    padding: Literal["reflect", "normalised-zero"] = "reflect"
    """What lies beyond the image's border."""

    @field_validator("window")
    @classmethod
    def _has_a_centre(cls, window: int | None) -> int | None:
        if window is not None and window % 2 == 0:
            raise ValueError("A blur's window is an odd number of pixels")
        return window


_Level = Annotated[float, Field(ge=0, le=1)]
Fill = (
    Literal["black", "white", "mean", "blur", "normalised-zero"]
    | _Level
    | tuple[_Level, _Level, _Level]
    | Blur
)


def filled(image: Tensor, fill: Fill, zero: Tensor | None = None) -> Tensor:
    """A whole image of the fill: a grey level, an RGB colour, the image's mean RGB, or its blur.

    `zero` is the 3×1×1 colour that the model normalises to 0. `case.filled(fill)` supplies it.
    """
    if fill == "blur":
        fill = Blur(blur=_BLUR_SHARE * min(image.shape[1:]))
    if isinstance(fill, Blur):
        if fill.padding == "reflect":
            return _blurred(image, fill, "reflect")
        outside = filled(image, fill.padding, zero)
        return _blurred(image - outside, fill, "constant") + outside
    if fill == "mean":
        return image.double().mean((1, 2), keepdim=True).float().expand_as(image)
    if fill == "normalised-zero":
        if zero is None:
            raise ValueError("the normalised zero depends on the model: call case.filled(fill)")
        return zero.to(image).expand_as(image).clone()
    colour = float(fill == "white") if isinstance(fill, str) else fill
    return image.new_tensor(colour).view(-1, 1, 1).expand_as(image).clone()


def _blurred(image: Tensor, blur: Blur, mode: str) -> Tensor:
    from scipy import ndimage

    pixels = image.numpy()
    if blur.window is None:
        widths = (0, blur.blur, blur.blur)
        return torch.from_numpy(ndimage.gaussian_filter(pixels, widths, mode=mode))
    kernel = ndimage.gaussian_filter1d(np.eye(blur.window)[blur.window // 2], blur.blur)
    for axis in (1, 2):
        pixels = ndimage.convolve1d(pixels, kernel, axis, mode=mode)
    return torch.from_numpy(pixels)
