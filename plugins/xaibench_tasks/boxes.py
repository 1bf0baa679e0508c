"""Boxes with their classes, and how two sets of them match."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SAME_OBJECT = 0.5
"""The IoU from which two boxes of one class match, as in Pascal VOC."""


@dataclass(frozen=True)
class Boxes:
    """One photo's objects. Detections come with the most confident first."""

    edges: Tensor
    """K×4: left, top, right and bottom."""
    labels: Tensor
    scores: Tensor
    is_crowd: Tensor

    def __getitem__(self, rows: Tensor) -> "Boxes":
        return Boxes(self.edges[rows], self.labels[rows], self.scores[rows], self.is_crowd[rows])


def overlaps(first: Tensor, second: Tensor, is_crowd: Tensor | None = None) -> Tensor:
    """The IoU of …×4 edges, broadcast. With a crowd, it is the share of `first` inside."""
    ends, starts = first[..., 2:].minimum(second[..., 2:]), first[..., :2].maximum(second[..., :2])
    shared = (ends - starts).clamp(min=0).prod(-1)
    own, other = ((one[..., 2:] - one[..., :2]).clamp(min=0).prod(-1) for one in (first, second))
    whole = own + other - shared
    whole = whole if is_crowd is None else torch.where(is_crowd, own, whole)
    return shared / whole.clamp(min=torch.finfo(whole.dtype).tiny)


def match_counts(truth: Boxes, found: Boxes, classes: int) -> np.ndarray:
    """3×classes: the matches, the true objects, and the detections that aren't on a crowd."""
    counts = np.zeros((3, classes), int)
    np.add.at(counts[1], truth.labels[~truth.is_crowd].numpy(), 1)
    table = overlaps(found.edges[:, None], truth.edges, truth.is_crowd)
    table *= found.labels[:, None] == truth.labels
    is_free = ~truth.is_crowd
    for label, row in zip(found.labels.tolist(), table, strict=True):
        if (row * is_free >= SAME_OBJECT).any():
            is_free[(row * is_free).argmax()] = False
            counts[[0, 2], label] += 1
        elif not (row * truth.is_crowd >= SAME_OBJECT).any():
            counts[2, label] += 1
    return counts


def mismatch(counts: np.ndarray) -> float:
    """1 − F1: the share of both sets' boxes that have no match."""
    matches, first, second = counts.sum(1)
    return float(1 - 2 * matches / (first + second)) if first + second else 0.0
