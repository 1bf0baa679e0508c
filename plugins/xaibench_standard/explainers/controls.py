"""Maps that ignore the model. An explainer that doesn't beat them has shown nothing."""

import numpy as np
import torch

import xaibench

# As a share of the shorter side. It makes a map about as smooth as a class activation map.
_BLUR_WIDTH = 1 / 16


class Control(xaibench.Explainer):
    """A map that ignores the model, and so shows what a score is worth."""

    control = True

    def passes(self, size: tuple[int, int]) -> float:
        return 0


class Random(Control):
    """Uniform noise: a control that ignores the model and the image."""

    name = "random"

    def explain(self, case: xaibench.Case) -> torch.Tensor:
        return torch.rand(case.image.shape[1:], generator=case.generator)


class Edges(Control):
    """The Sobel edges of the image in grey: a control that ignores the model."""

    name = "edges"

    def explain(self, case: xaibench.Case) -> np.ndarray:
        from skimage.filters import sobel

        return sobel(case.image.double().mean(0).numpy())


class Centre(Control):
    """A blob in the middle, where most subjects are: a smooth control that ignores the image."""

    name = "centre"

    def explain(self, case: xaibench.Case) -> torch.Tensor:
        rows, columns = (torch.linspace(-1, 1, length) for length in case.image.shape[1:])
        return torch.exp(-2 * (rows[:, None] ** 2 + columns**2))


class BlurredEdges(Edges):
    """Where the image has much detail: a smooth control that ignores the model."""

    name = "blurred-edges"

    def explain(self, case: xaibench.Case) -> np.ndarray:
        from scipy.ndimage import gaussian_filter

        return gaussian_filter(super().explain(case), _BLUR_WIDTH * min(case.image.shape[1:]))
