"""Reading a Hugging Face image processor from what it does, as each spells its settings anew."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import xaibench
from xaibench.contracts import Channels
from xaibench.image import Interpolation
from xaibench_standard.models.published import timm_geometry

# LeViT's processor applies this share without saying so.
_USUAL_CROP_SHARE = 224 / 256
# Well under one 8-bit level, and well over the rounding of a normalisation.
_SAME_PIXEL = 0.25 / 255


def read_colours(processor: Any) -> xaibench.Preprocessing:
    """The size, channel order, mean and std, from what becomes of plain colours."""
    colours = [Image.new("RGB", (256, 256), colour) for colour in ("black", "white", "red")]
    pixels = _processed(processor, colours)
    size = pixels.shape[2:]
    black, white, red = pixels[:, :, size[0] // 2, size[1] // 2].double()
    channels: Channels = "bgr" if torch.isclose(red[-1], white[-1]) else "rgb"
    scale = 1 / (white - black)
    mean, std = (values.round(decimals=6).tolist() for values in (-black * scale, scale))
    return xaibench.Preprocessing(size=(size[0], size[1]), channels=channels, mean=mean, std=std)


def read_geometry(processor: Any, colours: xaibench.Preprocessing) -> dict[str, Any] | None:
    """The settings that give the processor's very pixels on a picture of noise, if any do."""
    if hasattr(processor, "data_config"):
        return timm_geometry(processor.data_config, colours.size)
    noise = np.random.default_rng(0).integers(0, 256, (301, 419, 3), np.uint8)
    photo = xaibench.Photo(torch.from_numpy(noise).permute(2, 0, 1) / 255)
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (colours.mean, colours.std))
    wanted = _processed(processor, [Image.fromarray(noise)])[0] * std + mean
    wanted = wanted.flip(0) if colours.channels == "bgr" else wanted
    for geometry in _candidates(processor):
        found = colours.model_copy(update=geometry).fit(photo).image
        if found.shape == wanted.shape and (found - wanted).abs().max() < _SAME_PIXEL:
            return geometry
    return None


def _candidates(processor: Any) -> Iterator[dict[str, Any]]:
    size = getattr(processor, "size", None) or {}
    sides = [side for name in ("shortest_edge", "height", "width") if (side := size.get(name))]
    share = getattr(processor, "crop_pct", None) or _USUAL_CROP_SHARE
    short_sides = dict.fromkeys([None, *sides, *(int(side / share) for side in sides)])
    resample = getattr(processor, "resample", Image.Resampling.BILINEAR)
    method = (Image.Resampling(resample) if isinstance(resample, int) else resample).name.lower()
    # A processor resizes with Pillow or with torchvision, by its version and backend.
    names = (method, f"uint8-{method}", f"uint8-{method}-exact")
    interpolations = [name for name in names if name in get_args(Interpolation)]
    for interpolation, short_side, resize in product(
        interpolations, short_sides, ("stretch", "crop")
    ):
        yield {
            "resize": resize,
            "short_side": short_side,
            "interpolation": interpolation,
            "crop_rounding": "down",
        }


def _processed(processor: Any, pictures: list[Image.Image]) -> Tensor:
    pixels: Tensor = processor(pictures, return_tensors="pt")["pixel_values"]
    return pixels
