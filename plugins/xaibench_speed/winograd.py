"""Winograd's convolution, which for a 3×3 kernel takes a quarter of the multiplications.

Each tile of the input is mapped to points (6×6 pixels to 36), the channels are mixed per point,
and the result is mapped back to outputs (4×4). Both maps are sparse sums of pixel rows, which is
what `embedding_bag` computes, so padding, tiling and cropping need no pass of their own.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

Padding = tuple[tuple[int, int], tuple[int, int]]
"""Above and below, left and right."""
_Sums = tuple[Tensor, Tensor, Tensor]


class _Axis:
    """The three maps along one axis, from polynomials' values at the nodes and at infinity."""

    def __init__(self, kernel: int, *nodes: float) -> None:
        def values(terms: int) -> np.ndarray:
            finite = np.vander(np.array(nodes, float), terms, increasing=True)
            return np.vstack([finite, np.eye(terms)[-1]])

        self.points = len(nodes) + 1
        self.tile = self.points + 1 - kernel
        inverse = np.linalg.inv(values(self.points)).T
        # With the denominators moved to the kernel, float32 keeps the other maps' numbers exactly.
        denominators = np.array([row[np.abs(row) > 1e-12][-1] for row in inverse])[:, None]
        self.kernel, self.input = values(kernel) * denominators, (inverse / denominators).round(10)
        self.output = values(self.tile).T

    def tiles(self, outputs: int) -> int:
        return math.ceil(outputs / self.tile)

    def to_points(self, length: int, before: int, after: int) -> np.ndarray:
        overlap = self.points - self.tile
        tiles = self.tiles(before + length + after - overlap)
        matrix = np.zeros((tiles, self.points, self.tile * tiles + overlap))
        for tile in range(tiles):
            matrix[tile, :, self.tile * tile :][:, : self.points] = self.input
        return matrix.reshape(self.points * tiles, -1)[:, before : before + length]

    def from_points(self, length: int) -> np.ndarray:
        return np.kron(np.eye(self.tiles(length)), self.output)[:length]


@dataclass(frozen=True)
class Scheme:
    """A Winograd transform for each of the two axes."""

    rows: _Axis
    columns: _Axis

    @property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    def tiles(self, height: int, width: int) -> int:
        """For an output of this size."""
        return self.rows.tiles(height) * self.columns.tiles(width)

    def weight(self, weight: Tensor) -> Tensor:
        """K×C×H×W as the weight of a 1×1 convolution with one group per point."""
        matrix = torch.from_numpy(np.kron(self.rows.kernel, self.columns.kernel))
        points = matrix @ weight.double().flatten(2).flatten(0, 1).T
        return points.float().reshape(-1, weight.shape[1], 1, 1)

    def bias(self, bias: Tensor) -> Tensor:
        ones = np.linalg.pinv(np.kron(self.rows.output, self.columns.output)).sum(1)
        return torch.outer(torch.from_numpy(ones), bias.double()).float().flatten()

    def to_points(self, images: Tensor, padding: Padding) -> Tensor:
        """N×C×H×W to 1×(points·C)×tiles×1, both channels-last."""
        count, channels, height, width = images.shape
        points = _summed(images, channels, _input_sums(self, count, height, width, padding))
        return points.view(1, -1, 1, self.points * channels).permute(0, 3, 1, 2)

    def from_points(self, points: Tensor, count: int, height: int, width: int) -> Tensor:
        sums = _output_sums(self, count, height, width)
        pixels = _summed(points, points.shape[1] // self.points, sums)
        return pixels.view(count, height, width, -1).permute(0, 3, 1, 2)

    def tile_order(self, rows: int, columns: int) -> np.ndarray:
        """The points of a rows × columns grid, listed tile by tile."""
        shape = (rows // self.rows.points, self.rows.points, -1, self.columns.points)
        return np.arange(rows * columns).reshape(shape).transpose(0, 2, 1, 3).ravel()


# With these, float32 errors are about twice a direct convolution's; with ±1 and ±2, four times.
_THREE = _Axis(3, 0, 0.625, -0.625, 1.5, -1.5)
_ONE, _SEVEN = _Axis(1), _Axis(7, 0.25, -0.25, 0.75, -0.75, 1.25, -1.25, 2, -2)
SCHEMES: dict[tuple[int, ...], Scheme] = {
    (3, 3): Scheme(_THREE, _THREE),
    (1, 3): Scheme(_ONE, _THREE),
    (3, 1): Scheme(_THREE, _ONE),
    (1, 7): Scheme(_ONE, _SEVEN),
    (7, 1): Scheme(_SEVEN, _ONE),
}


def _summed(images: Tensor, channels: int, sums: _Sums) -> Tensor:
    rows = images.detach().permute(0, 2, 3, 1).reshape(-1, channels)
    indices, offsets, weights = sums
    return torch.nn.functional.embedding_bag(
        indices, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@functools.lru_cache(maxsize=256)
def _input_sums(scheme: Scheme, count: int, height: int, width: int, padding: Padding) -> _Sums:
    rows = scheme.rows.to_points(height, *padding[0])
    columns = scheme.columns.to_points(width, *padding[1])
    return _repeated(_both(rows, columns)[scheme.tile_order(len(rows), len(columns))], count)


@functools.lru_cache(maxsize=256)
def _output_sums(scheme: Scheme, count: int, height: int, width: int) -> _Sums:
    rows, columns = scheme.rows.from_points(height), scheme.columns.from_points(width)
    order = scheme.tile_order(rows.shape[1], columns.shape[1])
    return _repeated(_both(rows, columns)[:, order], count)


def _both(*axes: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.kron(*map(scipy.sparse.csr_array, axes), format="csr")


def _repeated(one: scipy.sparse.csr_array, count: int) -> _Sums:
    starts = np.arange(count)[:, None]
    indices = one.indices + one.shape[1] * starts
    offsets = np.append(one.indptr[:-1] + one.nnz * starts, count * one.nnz)
    weights = torch.from_numpy(np.tile(one.data, count)).float()
    return torch.from_numpy(indices.ravel()).int(), torch.from_numpy(offsets).int(), weights
