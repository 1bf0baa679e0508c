"""A stand-in for fault masks, made from the image alone."""

import numpy as np
import torch

import xaibench
from xaibench.image import resize

# The mask is made at one size for all models, and the slow median at a quarter of that.
_SIDE, _COARSE_SIDE = 224, 56
# The least distance in CIELAB that the eye notices. Otsu's threshold would also cut a blank photo.
_JUST_VISIBLE = 2.3


class ProxyMask(xaibench.Mask):
    """Where the colour stands out from its surroundings. A real mask always wins.

    The CIELAB distance between the lightly smoothed image and its local median, cut at Otsu's
    threshold. It marks anything unusual, fault or not.
    """

    name = "proxy"
    smoothing: float = 0.01
    """The Gaussian's sigma, as a share of the image's side."""
    surroundings: float = 0.25
    """The median's window, as a share of the image's side."""

    def mask(self, case: xaibench.Case) -> torch.Tensor | None:
        return self.marked(case.image) if case.mask is None else None

    def marked(self, image: torch.Tensor) -> torch.Tensor:
        from scipy import ndimage
        from skimage import color, filters

        lab = color.rgb2lab(resize(image, (_SIDE, _SIDE)).numpy(), channel_axis=0)
        smooth = ndimage.gaussian_filter(lab, self.smoothing * _SIDE, axes=(1, 2))
        coarse = resize(torch.from_numpy(lab), (_COARSE_SIDE, _COARSE_SIDE)).numpy()
        window = round(self.surroundings * _COARSE_SIDE) | 1
        usual = torch.from_numpy(ndimage.median_filter(coarse, window, axes=(1, 2)))
        distance = np.linalg.norm(smooth - resize(usual, (_SIDE, _SIDE)).numpy(), axis=0)
        return torch.from_numpy(distance > max(filters.threshold_otsu(distance), _JUST_VISIBLE))
