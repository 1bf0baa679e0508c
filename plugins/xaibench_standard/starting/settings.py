"""Choosing the preprocessing and class order that `init` writes, and how far they are proved."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import xaibench
from xaibench_standard.models.class_order import Confusion
from xaibench_standard.starting.preprocessing import Search, run_trial

PHOTOS, _SEARCHED_PHOTOS = 96, 24
# Strict, as the best of some thirty settings is tested. A few photos can't reach it, so for those
# a perfect result is held to the second level.
_MOST_CHANCE, _MOST_CHANCE_IF_PERFECT = 0.002, 0.05


@dataclass(frozen=True)
class Guess:
    """Settings for a network, with what speaks for them."""

    preprocessing: xaibench.Preprocessing
    fits_batch_norm: bool = False
    order: list[int] | None = None
    """The class of each output, if the labels bear it out."""
    accuracy: float | None = None
    """The balanced accuracy, if it beats chance."""
    photos: int = 0
    other_sizes: Sequence[tuple[int, int]] = ()
    """Those that do about as well."""


def guess_settings(
    network: xaibench.Network,
    photos: list[xaibench.Photo],
    labels: list[int],
    known: Collection[str],
    order_is_open: bool,
    task: xaibench.Task | None = None,
) -> Guess:
    """Search on a few photos, and test the winner on all."""
    few = slice(_SEARCHED_PHOTOS)
    search = Search(network, photos[few], labels[few], known, order_is_open, task)
    best = search.best()
    if len(set(labels)) > 1:
        logits = run_trial(replace(network, preprocessing=best.preprocessing), photos).logits
        confusion = Confusion(labels, logits.argmax(1).tolist(), logits.shape[1])
        level = _MOST_CHANCE_IF_PERFECT if confusion.best_accuracy() == 1 else _MOST_CHANCE
        if confusion.chance() <= level:
            order = confusion.better_order() if order_is_open else list(range(logits.shape[1]))
            accuracy = confusion.balanced_accuracy(order)
            sizes = search.sizes_as_good_as(best)
            return Guess(
                best.preprocessing, best.fits_batch_norm, order, accuracy, len(photos), sizes
            )
    blind = search.without_labels().best()
    return Guess(blind.preprocessing, blind.fits_batch_norm)
