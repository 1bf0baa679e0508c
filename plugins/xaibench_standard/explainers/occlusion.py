"""Occlusion."""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

import xaibench
from xaibench.image import Fill

_EPSILON = 1e-8


class Occlusion(xaibench.Explainer):
    """How far the class's log-probability drops when a window is hidden.

    `details["grid"]` holds the drops, negatives set to 0. The map is that grid upsampled
    bicubically, with each cell at its window's centre.
    """

    name = "occlusion"
    patch: PositiveInt = 32
    """The window's side, in pixels at the model's size."""
    stride: PositiveInt = 16
    """The step between windows. The last is flush with the edge."""
    fill: Fill = "mean"
    """What hides a window: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        cover = case.filled(self.fill)
        # On the CPU, as asking a device about each window would wait for it each time.
        differs = (case.image - cover).abs() > _EPSILON
        image, cover = case.image.to(case.model.device), cover.to(case.model.device)
        size = image.shape[1:]
        tops, lefts = (self._starts(length) for length in size)
        everywhere = [np.s_[:, y : y + self.patch, x : x + self.patch] for y in tops for x in lefts]
        # A window that already looks like the cover changes nothing. The others go from the edges
        # inwards, as windows equally far from the edges reach equally much of each layer.
        margins = [(min(y, tops[-1] - y), min(x, lefts[-1] - x)) for y in tops for x in lefts]
        order = sorted(range(len(everywhere)), key=margins.__getitem__)
        order = [index for index in order if differs[everywhere[index]].any()]
        windows = [np.s_[:, :0, :0], *(everywhere[index] for index in order)]

        def occluded(rows: slice) -> Tensor:
            batch = image.repeat(len(windows[rows]), 1, 1, 1)
            for copy, window in zip(batch, windows[rows], strict=True):
                copy[window] = cover[window]
            return batch

        logits = case.model.predict(len(windows), occluded)
        # Scaling the map would turn a last-digit difference between batches into heat.
        rounding = 2 * torch.finfo(logits.dtype).eps * logits[0].abs().max()
        moved = ((logits[1:] - logits[0]).abs() > rounding).any(1)
        scores = case.target_score(logits)
        if case.model.task.has_probabilities:
            scores = (scores + _EPSILON).log()
        grid = torch.zeros(len(tops), len(lefts), dtype=scores.dtype)
        grid.view(-1)[order] = ((scores[0] - scores[1:]) * moved).clamp(min=0)
        rows, columns = ([start + (self.patch - 1) / 2 for start in side] for side in (tops, lefts))
        return xaibench.Attribution(grid, {"grid": grid.float()}, centres=(rows, columns))

    def passes(self, size: tuple[int, int]) -> float:
        return 1 + len(self._starts(size[0])) * len(self._starts(size[1]))

    def _starts(self, length: int) -> list[int]:
        last = max(0, length - self.patch)
        return [*range(0, last, self.stride), last]
