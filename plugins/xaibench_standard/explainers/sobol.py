"""Sobol attribution."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.quasirandom import SobolEngine

import xaibench
from xaibench.contracts import ClassOutput
from xaibench.image import Fill

# Scores that spread by less than this share of their size differ only by float32 rounding.
_ROUNDING = 1e-6


class Sobol(xaibench.Explainer):
    """Each cell's share in the variance of the class's score, as cells fade towards a fill.

    The share is the total Sobol index, by Jansen's estimator (Fel and others, 2021). It has no
    sign: a cell that speaks against the class counts too. `details["grid"]` holds the indices.
    """

    name = "sobol"
    heat_rule = "absolute"
    samples: PositiveInt = 800
    """The most passes. They are spent in rounds of cells² + 1, of which there are at least two."""
    cells: int = Field(7, ge=1, le=32)
    """The side of the grid."""
    fill: Fill = "mean"
    """What a cell fades to: black, white, mean, blur, normalised-zero, a grey level,
    [R, G, B] or {blur: WIDTH}."""
    output: ClassOutput = "logit"
    """The score that is explained."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        image = case.image.to(case.model.device)
        cover = case.filled(self.fill).to(image)
        shape = self._shape(case.model.preprocessing.size)
        # The cell of each row and of each column of pixels, by the pixel's centre.
        down, across = (
            (2 * torch.arange(length) + 1) * count // (2 * length)
            for length, count in zip(image.shape[1:], shape, strict=True)
        )
        rounds = self.design(shape[0] * shape[1], case.seed)
        masks = rounds.view(-1, 1, *shape).to(image)

        def faded(rows: slice) -> Tensor:
            return torch.lerp(cover, image, masks[rows][..., across][:, :, down])

        scores = case.target_score(case.model.predict(len(masks), faded), self.output)
        grid = _total_indices(scores.view(len(rounds), -1)).view(shape)
        rows, columns = (
            [(cell + 0.5) * length / count - 0.5 for cell in range(count)]
            for length, count in zip(image.shape[1:], shape, strict=True)
        )
        return xaibench.Attribution(grid, {"grid": grid.float()}, centres=(rows, columns))

    def design(self, cells: int, seed: int) -> Tensor:
        """Rounds×(1 + cells)×cells: a mask, and then that mask with each cell drawn again."""
        points = SobolEngine(2 * cells, scramble=True, seed=seed).draw(self._rounds(cells))
        first, again = points[:, None].split(cells, -1)
        return torch.cat([first, torch.where(torch.eye(cells, dtype=torch.bool), again, first)], 1)

    def passes(self, size: tuple[int, int]) -> float:
        rows, columns = self._shape(size)
        return self._rounds(rows * columns) * (rows * columns + 1)

    def _shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return min(self.cells, size[0]), min(self.cells, size[1])

    def _rounds(self, cells: int) -> int:
        return max(2, self.samples // (cells + 1))


def _total_indices(scores: Tensor) -> Tensor:
    """From each round's score for its mask, followed by those with one cell drawn again."""
    first, changed = scores[:, :1], scores[:, 1:]
    if first.std() <= _ROUNDING * first.abs().max():
        return torch.zeros_like(changed[0])
    return (changed - first).square().mean(0) / (2 * first.var())
