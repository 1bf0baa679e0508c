"""Choosing the threshold that catches a wanted share of one class.

As in a spec, a threshold is the least probability of the second class, whichever is to be caught.
"""

import math

import numpy as np
import pandas as pd

_FOLDS = 5
# From three decimals to as many as a float has near 1.
_DECIMALS = range(3, 16)


def flagged(probability: pd.Series, threshold: float, is_second: bool) -> pd.Series:
    """Which photos are taken for the class to catch, from the second class's probability."""
    return probability >= threshold if is_second else probability < threshold


def threshold_for(recall: float, photos: pd.DataFrame, is_second: bool) -> float | None:
    """The threshold that flags the fewest photos and reaches the recall, if there is one.

    `photos` has `positive`, and the second class's `probability`.
    """
    probability = photos["probability"]
    positives = np.sort(probability[photos["positive"]])
    if not len(positives):
        return None
    needed = math.ceil(round(recall * len(positives), 9))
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
    recall: float, photos: pd.DataFrame, is_second: bool, seed: int
) -> pd.Series | None:
    """Each photo's decision at a threshold that was chosen without its `group`."""
    has_positive = photos.groupby("group")["positive"].any()
    # Dealt in turn, so that every fold gets its share of the positives.
    order = has_positive.sample(frac=1, random_state=seed % 2**32).sort_values(kind="stable").index
    folds = photos["group"].map(pd.Series(np.arange(len(order)) % _FOLDS, order))
    decisions = []
    for fold, held_out in photos.groupby(folds):
        threshold = threshold_for(recall, photos[folds != fold], is_second)
        if threshold is None:
            return None
        decisions.append(flagged(held_out["probability"], threshold, is_second))
    return pd.concat(decisions).loc[photos.index]
