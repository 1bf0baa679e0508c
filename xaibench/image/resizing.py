"""Resizing maps and masks; and photos, to the very pixels that a training pipeline gives."""

from types import ModuleType
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from xaibench.errors import InputError

Interpolation = Literal[
    "bilinear",
    "bicubic",
    "nearest",
    "lanczos",
    "box",
    "hamming",
    "opencv-linear",
    "opencv-cubic",
    "opencv-area",
    "opencv-nearest",
    "uint8-bilinear",
    "uint8-bicubic",
    "uint8-nearest",
    "uint8-nearest-exact",
    "uint8-lanczos",
    "float-bilinear",
]
LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in grey (ITU-R 601)."""
# So many values are converted at a time, which keeps the work in the processor's cache.
_CHUNK = 1 << 17


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize the last two dimensions: bilinear, antialiased."""
    if images.shape[-2:] == size:
        return images
    planes = images.reshape(1, -1, *images.shape[-2:])
    resized = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return resized.reshape(*images.shape[:-2], *size)


def resize_mask(mask: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize an H×W mask. A pixel is marked if any that it covers is, so thin defects survive."""
    if mask.shape == size:
        return mask.bool()
    smaller = (min(mask.shape[0], size[0]), min(mask.shape[1], size[1]))
    shrunk = torch.nn.functional.adaptive_max_pool2d(mask[None, None].float(), smaller)
    return torch.nn.functional.interpolate(shrunk, size, mode="nearest-exact")[0, 0] > 0


def resample(
    image: Tensor, size: tuple[int, int], interpolation: Interpolation, grey: bool = False
) -> Tensor:
    """A C×H×W image in [0, 1] at another size; with `grey`, as one plane.

    An 8-bit photo is rounded to 8 bits where its library would round. Any other keeps its levels.
    """
    if image.shape[1:] == size and not grey:
        return image.clamp(0, 1)
    levels = None if interpolation == "float-bilinear" else _eight_bit_levels(image)
    planes = image.float().numpy(force=True) if levels is None else levels
    if grey:
        planes = _grey(planes, interpolation)
    resized = _resized(planes, size, interpolation).to(image.device)
    return resized.clamp(0, 1) if levels is None else resized / 255


def opencv() -> ModuleType:
    """OpenCV, imported only on demand, as its usual wheel needs libGL."""
    try:
        import cv2
    except ImportError as error:
        message = f"This interpolation needs OpenCV ({error}): install opencv-python-headless."
        raise InputError(message, ("interpolation",)) from None
    return cv2


def _eight_bit_levels(image: Tensor) -> np.ndarray | None:
    """The image as uint8, if that loses nothing. In float32, n / 255 * 255 is exactly n."""
    values = image.float().numpy(force=True).reshape(-1)
    levels = np.empty(len(values), np.uint8)
    for start in range(0, len(values), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        levels[chunk] = scaled = values[chunk] * np.float32(255)
        if not np.array_equal(levels[chunk], scaled):
            return None
    return levels.reshape(image.shape)


def _grey(planes: np.ndarray, interpolation: Interpolation) -> np.ndarray:
    if planes.dtype != np.uint8:
        return np.tensordot(np.array([LUMA], np.float32), planes, 1)
    if interpolation.startswith("opencv-"):
        cv2 = opencv()
        return np.array([cv2.cvtColor(np.dstack(list(planes)), cv2.COLOR_RGB2GRAY)])
    return np.array([Image.merge("RGB", [*map(Image.fromarray, planes)]).convert("L")])


def _resized(planes: np.ndarray, size: tuple[int, int], interpolation: Interpolation) -> Tensor:
    library, _, method = interpolation.upper().partition("-")
    method = method.replace("-", "_") or library
    if library == "OPENCV":
        cv2 = opencv()
        flag = getattr(cv2, f"INTER_{method}")
        resized = [cv2.resize(plane, size[::-1], interpolation=flag) for plane in planes]
    elif library == "UINT8":
        from torchvision.transforms import v2

        result: Tensor = v2.Resize(size, v2.InterpolationMode[method])(torch.from_numpy(planes))
        return result
    elif method == "BILINEAR" and planes.dtype != np.uint8:
        return resize(torch.from_numpy(planes), size)
    elif planes.dtype == np.uint8 and len(planes) == 3:
        # The same pixels as plane by plane, and for a large photo much sooner.
        picture = Image.merge("RGB", [*map(Image.fromarray, planes)])
        resized = list(picture.resize(size[::-1], Image.Resampling[method]).split())
    else:
        pictures = map(Image.fromarray, planes)
        resized = [picture.resize(size[::-1], Image.Resampling[method]) for picture in pictures]
    return torch.from_numpy(np.stack(resized))
