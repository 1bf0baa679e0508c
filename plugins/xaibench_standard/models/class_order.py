"""Telling from labelled photos whether a network's outputs are in another order than assumed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

_SHUFFLES = 999
# A gain counts from this many standard errors: luck gives it once in a hundred times.
_STANDARD_ERRORS = 2.33
# Labels that go together can be exchanged for a small gain.
_LEAST_CORRELATION_GAIN = 0.3
# An output that follows no label at least this well belongs to a weak model, which is no error.
_LEAST_CORRELATION = 0.5


class Confusion:
    """Labels against predictions, as class indices. The photos of one group count once."""

    def __init__(
        self,
        labels: Sequence[int],
        predicted: Sequence[int],
        classes: int,
        groups: Sequence[object] | None = None,
    ) -> None:
        rows = pd.DataFrame(
            {"label": labels, "group": range(len(labels)) if groups is None else groups}
        )
        # A draw is a group's photos of one class. They share a weight of 1.
        self._draws = rows.groupby(["group", "label"]).ngroup().to_numpy()
        self._weights = 1 / np.bincount(self._draws)[self._draws]
        self._labels = rows["label"].groupby(self._draws).first().to_numpy()
        self._predicted, self._classes = np.asarray(predicted), classes
        self._sizes = np.bincount(self._labels, minlength=classes)
        self._shares = self._shares_of(self._labels)

    def balanced_accuracy(self, order: Sequence[int]) -> float:
        """`order` gives the class of each output."""
        return _balanced(self._shares, np.asarray(order), self._sizes)

    def better_order(self, least_gain: float = 0, least_recall: float = 0) -> list[int]:
        """The class of each output.

        Classes are exchanged only where that clearly raises their mean recall, by `least_gain` and
        to over `least_recall`.
        """
        best, order = _best_order(self._shares), np.arange(self._classes)
        for outputs in _cycles(best):
            labelled = outputs[self._sizes[best[outputs]] > 0]
            if not len(labelled):
                continue
            classes = best[labelled]
            new, old = self._shares[classes, labelled], self._shares[classes, classes]
            # A sign test on the draws that the exchange fixes or breaks, weighted by class.
            error = np.sqrt(((new + old) / self._sizes[classes]).sum())
            is_clear = (new - old).sum() > _STANDARD_ERRORS * error
            if is_clear and (new - old).mean() >= least_gain and new.mean() > least_recall:
                order[outputs] = best[outputs]
        return list(map(int, order))

    def best_accuracy(self) -> float:
        """The balanced accuracy in whichever order suits these photos best."""
        return _balanced(self._shares, _best_order(self._shares), self._sizes)

    def chance(self) -> float:
        """How often shuffled labels reach `best_accuracy`, each in its own best order."""
        generator, found, reached = np.random.default_rng(0), self.best_accuracy(), 1
        for _ in range(_SHUFFLES):
            shares = self._shares_of(generator.permutation(self._labels))
            reached += _balanced(shares, _best_order(shares), self._sizes) >= found - 1e-9
        return reached / (_SHUFFLES + 1)

    def _shares_of(self, labels: np.ndarray) -> np.ndarray:
        """Classes × outputs: the share of each class that each output wins."""
        cells = labels[self._draws] * self._classes + self._predicted
        counts = np.bincount(cells, self._weights, self._classes**2).reshape(self._classes, -1)
        return np.asarray(counts / np.maximum(self._sizes, 1)[:, None])


def better_label_order(labels: ArrayLike, predicted: ArrayLike) -> list[int] | None:
    """For photos × labels of yes and no: the label of each output, if it is clearly another."""
    truth, said = np.asarray(labels, float), np.asarray(predicted, float)
    if not len(truth):
        return None
    truth, said = ((one - one.mean(0)) / (one.std(0) + 1e-12) for one in (truth, said))
    correlations = truth.T @ said / len(truth)
    best, order = _best_order(correlations), np.arange(len(correlations))
    for outputs in _cycles(best):
        new = correlations[best[outputs], outputs].mean()
        old = correlations[outputs, outputs].mean()
        # A correlation's standard error is at most one over the root of the number of photos.
        least_gain = max(_LEAST_CORRELATION_GAIN, _STANDARD_ERRORS / len(truth) ** 0.5)
        if new - old > least_gain and new > _LEAST_CORRELATION:
            order[outputs] = best[outputs]
    return None if (order == np.arange(len(order))).all() else order.tolist()


def _best_order(shares: np.ndarray) -> np.ndarray:
    # The small bonus keeps the given order among ties.
    return linear_sum_assignment(shares.T + 1e-9 * np.eye(len(shares)), maximize=True)[1]


def _balanced(shares: np.ndarray, order: np.ndarray, sizes: np.ndarray) -> float:
    return float(shares[order, np.arange(len(order))].sum() / np.count_nonzero(sizes))


def _cycles(order: np.ndarray) -> Iterator[np.ndarray]:
    """The sets of outputs that exchange their classes among themselves."""
    left = {output for output, label in enumerate(order) if output != label}
    while left:
        cycle = [left.pop()]
        while order[cycle[-1]] in left:
            cycle.append(order[cycle[-1]])
            left.remove(cycle[-1])
        yield np.array(cycle)
