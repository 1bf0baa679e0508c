"""The test of whether mistakes are more common among some photos than among the others."""

import numpy as np

# A normal score can't be told from a smaller p.
_LEAST_P = 1e-300


def excess_p(hits: np.ndarray, inside: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> float:
    """The chance of so many hits inside, if hits fell at random within each stratum.

    It is Fisher's exact test, summed over the strata, and weakened as far as the photos of one
    group fail together. The first two arrays are boolean, and the others hold codes from 0.
    """
    from scipy import stats

    sizes = np.bincount(strata)
    hit_counts, inside_counts = (np.bincount(strata, one).astype(int) for one in (hits, inside))
    residuals = hits - hit_counts[strata] / sizes[strata]
    centred = inside - inside_counts[strata] / sizes[strata]
    if residuals @ centred <= 0:
        return 1.0
    chances = np.ones(1)
    for size, hit, drawn in zip(sizes, hit_counts, inside_counts, strict=True):
        if hit and drawn:
            own = stats.hypergeom.logpmf(np.arange(min(hit, drawn) + 1), size, hit, drawn)
            chances = np.convolve(chances, np.exp(own))
    p = float(np.clip(chances[np.count_nonzero(hits & inside) :].sum(), _LEAST_P, 1))
    inflation = _design_effect(residuals, centred, 2 * groups + inside)
    return p if inflation == 1 else float(stats.norm.sf(stats.norm.isf(p) / np.sqrt(inflation)))


def _design_effect(residuals: np.ndarray, centred: np.ndarray, clusters: np.ndarray) -> float:
    """By how much the variance grows, from 1 for independent photos to the number of copies."""
    terms = residuals * centred
    sums, squares = np.bincount(clusters, terms), np.bincount(clusters, terms**2)
    if not (if_identical := (np.bincount(clusters) - 1) @ squares):
        return 1.0
    correlation = np.clip((sums**2 - squares).sum() / if_identical, 0, 1)
    copies = (np.bincount(clusters, centred) ** 2).sum() / (centred**2).sum()
    return float(1 + correlation * (copies - 1))
