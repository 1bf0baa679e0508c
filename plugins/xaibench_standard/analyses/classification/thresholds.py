"""Choosing the threshold that catches a wanted share of one class.

As in a spec, a threshold is the least probability of the second class, whichever is to be caught.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

_FOLDS = 5
# From three decimals to as many as a float has near 1.
_DECIMALS = range(3, 16)


@dataclass(frozen=True)
class Aim:
    """The share of new defects to catch, and how sure that is to be.

    It is a one-sided tolerance bound (Wilks), which holds for any distribution of the scores.
    """

    recall: float
    confidence: float = 0

    def allowed_escapes(self, groups: pd.Series) -> int:
        """How many of these defects the threshold may let pass. Of too few, that is none."""
        count = _independent_count(groups)
        escapes = np.arange(count)
        sure = escapes[self._chance(escapes, count) >= self.confidence]
        at_face_value = math.floor(round((1 - self.recall) * len(groups), 9))
        if not self.confidence:
            return min(at_face_value, len(groups) - 1)
        return min(at_face_value, int(sure.max(initial=0)) * len(groups) // count)

    def best_chance(self, groups: pd.Series) -> float:
        """That a threshold which catches all of these defects has the recall on new ones."""
        return float(self._chance(np.zeros(1), _independent_count(groups))[0])

    @property
    def defects_needed(self) -> float:
        """The fewest with which a threshold can be that sure."""
        if self.recall == 1:
            return math.inf
        return math.ceil(math.log(1 - self.confidence) / math.log(self.recall))

    def _chance(self, escapes: np.ndarray, count: int) -> np.ndarray:
        from scipy.stats import binom

        return np.asarray(binom.sf(escapes, count, 1 - self.recall))


def _independent_count(groups: pd.Series) -> int:
    """How many independent photos these are worth, if those of one group score alike (Kish)."""
    sizes = groups.value_counts()
    return int(sizes.sum() ** 2 // (sizes**2).sum())


def flagged(probability: pd.Series, threshold: float, is_second: bool) -> pd.Series:
    """Which photos are taken for the class to catch, from the second class's probability."""
    return probability >= threshold if is_second else probability < threshold


def threshold_for(aim: Aim, photos: pd.DataFrame, is_second: bool) -> float | None:
    """The threshold that flags the fewest photos and meets the aim, if there is one.

    `photos` has `positive`, `group` and the second class's `probability`.
    """
    probability = photos["probability"]
    positives = np.sort(probability[photos["positive"]])
    if not len(positives):
        return None
    needed = len(positives) - aim.allowed_escapes(photos["group"][photos["positive"]])
    last = positives[-needed] if is_second else positives[needed - 1]
    wanted = probability >= last if is_second else probability <= last
    # The shortest number that decides alike, so that it can be copied into a spec.
    for decimals in _DECIMALS:
        steps = math.floor(last * 10**decimals) + (0 if is_second else 1)
        short = steps / 10**decimals
        if 0 < short < 1 and flagged(probability, short, is_second).equals(wanted):
            return short
    exact = float(last if is_second else np.nextafter(last, 2))
    if is_second:
        exact = min(exact, float(np.nextafter(1, 0)))
    return exact if 0 < exact < 1 else None


def flagged_out_of_fold(
    aim: Aim, photos: pd.DataFrame, is_second: bool, seed: int
) -> pd.Series | None:
    """Each photo's decision at a threshold that was chosen without its `group`."""
    has_positive = photos.groupby("group")["positive"].any()
    # Dealt in turn, so that every fold gets its share of the positives.
    order = has_positive.sample(frac=1, random_state=seed % 2**32).sort_values(kind="stable").index
    folds = photos["group"].map(pd.Series(np.arange(len(order)) % _FOLDS, order))
    decisions = []
    for fold, held_out in photos.groupby(folds):
        threshold = threshold_for(aim, photos[folds != fold], is_second)
        if threshold is None:
            return None
        decisions.append(flagged(held_out["probability"], threshold, is_second))
    return pd.concat(decisions).loc[photos.index]
