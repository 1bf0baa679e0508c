"""Maps that only repeat where the model says that something is."""

import torch
from torch import Tensor

import xaibench
from xaibench_tasks.detection import Detection
from xaibench_tasks.segmentation import Segmentation


class OwnShape(xaibench.Explainer):
    """A control: an explainer that doesn't beat it has told no more than the prediction does."""

    control = True

    def passes(self, size: tuple[int, int]) -> float:
        return 0


class OwnRegion(OwnShape):
    """The region that a segmenter predicts: a control that says nothing of why."""

    name = "own-region"

    def explain(self, case: xaibench.Case) -> Tensor:
        if not isinstance(case.model.task, Segmentation):
            raise xaibench.NotApplicable("it is for `task: segmentation`")
        region: Tensor = case.target_detail
        return region.float()


class OwnBox(OwnShape):
    """The box that a detector predicts: a control that says nothing of why."""

    name = "own-box"

    def explain(self, case: xaibench.Case) -> Tensor:
        if not isinstance(case.model.task, Detection):
            raise xaibench.NotApplicable("it is for `task: detection`")
        left, top, right, bottom = case.target_detail
        height, width = case.image.shape[1:]
        return torch.outer(_covered(top, bottom, height), _covered(left, right, width))


def _covered(start: float, end: float, pixels: int) -> Tensor:
    """How much of each pixel lies between two fractions of the image."""
    edges = torch.arange(pixels + 1.0).clamp(start * pixels, end * pixels)
    return edges.diff().round(decimals=3)
