"""Maps that ignore the model. An explainer that doesn't beat them has shown nothing."""

import numpy as np
import torch

import xaibench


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
