"""Winograd's F(4×4, 3×3): a 3×3 convolution with a quarter of the multiplications.

Each 6×6 tile of the input is mapped to 36 points, the channels are mixed per point, and the
result is mapped back to 4×4 outputs. Both maps are sparse sums of pixel rows, which is what
`embedding_bag` computes, so padding, tiling and cropping need no pass of their own.
"""

import functools
import math

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

Padding = tuple[tuple[int, int], tuple[int, int]]
"""Above and below, left and right."""
POINTS = 36

# With these, float32 errors are about twice a direct convolution's; with ±1 and ±2, four times.
_NODES = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluation(terms: int) -> np.ndarray:
    """A polynomial's values at the nodes and at infinity, from its coefficients."""
    return np.vstack([np.vander(_NODES, terms, increasing=True), np.eye(terms)[-1]])


_KERNEL, _OUTPUT = _evaluation(3), _evaluation(4).T
_INPUT = np.linalg.inv(_evaluation(6)).T
# With the denominators moved to the kernel, both maps hold only numbers that float32 keeps exactly.
_DENOMINATORS = np.array([row[np.abs(row) > 1e-12][-1] for row in _INPUT])[:, None]
_KERNEL, _INPUT = _KERNEL * _DENOMINATORS, (_INPUT / _DENOMINATORS).round(10)


def transformed_weight(weight: Tensor) -> Tensor:
    """K×C×3×3 as the weight of a 1×1 convolution with one group per point."""
    points = torch.from_numpy(np.kron(_KERNEL, _KERNEL)) @ weight.double().reshape(-1, 9).T
    return points.float().reshape(-1, weight.shape[1], 1, 1)


def transformed_bias(bias: Tensor) -> Tensor:
    ones = np.linalg.pinv(_OUTPUT).sum(1)  # the points that map back to all ones
    return torch.outer(torch.from_numpy(np.kron(ones, ones)), bias.double()).float().flatten()


def tile_count(height: int, width: int) -> int:
    """For an output of this size."""
    return math.ceil(height / 4) * math.ceil(width / 4)


def to_points(images: Tensor, padding: Padding) -> Tensor:
    """N×C×H×W to 1×(36·C)×tiles×1, both channels-last."""
    count, channels, height, width = images.shape
    rows = images.permute(0, 2, 3, 1).reshape(-1, channels)
    points = _summed(rows, _input_sums(count, height, width, padding))
    return points.view(1, -1, 1, POINTS * channels).permute(0, 3, 1, 2)


def from_points(points: Tensor, count: int, height: int, width: int) -> Tensor:
    rows = points.permute(0, 2, 3, 1).reshape(-1, points.shape[1] // POINTS)
    pixels = _summed(rows, _output_sums(count, height, width))
    return pixels.view(count, height, width, -1).permute(0, 3, 1, 2)


def _summed(rows: Tensor, sums: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    indices, offsets, weights = sums
    return torch.nn.functional.embedding_bag(
        indices, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@functools.lru_cache(maxsize=128)
def _input_sums(
    count: int, height: int, width: int, padding: Padding
) -> tuple[Tensor, Tensor, Tensor]:
    axes = []
    for length, (before, after) in zip((height, width), padding, strict=True):
        tiles = math.ceil((before + length + after - 2) / 4)
        axis = np.zeros((tiles, 6, 4 * tiles + 2))
        for tile in range(tiles):
            axis[tile, :, 4 * tile : 4 * tile + 6] = _INPUT
        axes.append(axis.reshape(6 * tiles, -1)[:, before : before + length])
    return _repeated(_both(axes)[_tile_order(len(axes[0]), len(axes[1]))], count)


@functools.lru_cache(maxsize=128)
def _output_sums(count: int, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    axes = [np.kron(np.eye(math.ceil(length / 4)), _OUTPUT)[:length] for length in (height, width)]
    return _repeated(_both(axes)[:, _tile_order(axes[0].shape[1], axes[1].shape[1])], count)


def _both(axes: list[np.ndarray]) -> scipy.sparse.csr_array:
    return scipy.sparse.kron(*map(scipy.sparse.csr_array, axes), format="csr")


def _tile_order(rows: int, columns: int) -> np.ndarray:
    """The points of a rows × columns grid, listed tile by tile."""
    return np.arange(rows * columns).reshape(rows // 6, 6, -1, 6).transpose(0, 2, 1, 3).ravel()


def _repeated(one: scipy.sparse.csr_array, count: int) -> tuple[Tensor, Tensor, Tensor]:
    starts = np.arange(count)[:, None]
    indices = one.indices + one.shape[1] * starts
    offsets = np.append(one.indptr[:-1] + one.nnz * starts, count * one.nnz)
    weights = torch.from_numpy(np.tile(one.data, count)).float()
    return torch.from_numpy(indices.ravel()).int(), torch.from_numpy(offsets).int(), weights
