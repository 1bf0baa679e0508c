"""Clusters of similar photos that a model may be weak on, found in embeddings.

One half of the photos proposes the clusters on which the model does worst, and only the other half
tests them. Then the halves change places.
"""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from xaibench_release.slices.columns import LEAST_PHOTOS, Slice
from xaibench_release.slices.outcomes import Outcomes
from xaibench_release.slices.weakness import SliceTest

COLUMN = "appearance"
# The principal components that are clustered. With more, distances are mostly noise.
_COMPONENTS = 32
_CLUSTER_COUNTS = (2, 4, 8, 16, 32)
# The ends of the main axes catch a gradual change, which forms no cluster.
_AXES, _END_SHARE = 8, 0.1
# Each proposal is one more test, and so makes the others stricter.
_PROPOSALS_PER_HALF = 3
# In double precision, a confidence can't be told from 1 beyond this.
_LEAST_DOUBT = 1e-15


def has_enough_mistakes(outcomes: Outcomes) -> bool:
    """Each half needs a few mistakes, and a few photos without one."""
    return min(outcomes.wrong.sum(), (~outcomes.wrong).sum()) >= 2 * LEAST_PHOTOS


def proposed_clusters(
    outcomes: Outcomes, embeddings: list[np.ndarray], seed: int
) -> list[SliceTest]:
    """Each with the half of the photos that didn't propose it. Embeddings have a row per photo."""
    seed %= 2**32
    spaces = (_without_the_decision(one, outcomes) for one in embeddings)
    candidates = np.array([members for space in spaces for members in _regions(space, seed)])
    if not len(candidates):
        return []
    sides = np.random.default_rng(seed).permutation(outcomes.groups.max() + 1) % 2
    numbers, tests = itertools.count(1), []
    for side in (0, 1):
        proposing = sides[outcomes.groups] == side
        for position in _worst(candidates[:, proposing], outcomes.only(proposing)):
            images = frozenset(outcomes.rows["image"][candidates[position]])
            group = Slice(COLUMN, f"group {next(numbers)}", images, "likeness", is_trial=True)
            tests.append(SliceTest(group, None, outcomes.only(~proposing)))
    return tests


def _without_the_decision(embedding: np.ndarray, outcomes: Outcomes) -> np.ndarray:
    """Less what the predicted class and its confidence explain.

    Else the photos near the decision boundary would be a weak group of every model.
    """
    confidence = outcomes.rows["confidence"].fillna(0.5).to_numpy(float)
    confidence = confidence.clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
    explaining = np.column_stack([np.ones(len(confidence)), np.log(confidence / (1 - confidence))])
    rest = np.nan_to_num(embedding.astype(np.float32), posinf=0, neginf=0)
    for predicted in np.unique(outcomes.predicted):
        own = outcomes.predicted == predicted
        rest[own] -= explaining[own] @ np.linalg.lstsq(explaining[own], rest[own], rcond=None)[0]
    return rest


def _regions(space: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Sets of alike photos, chosen without a look at the mistakes."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.exceptions import ConvergenceWarning

    if not space.any():
        return
    points = PCA(min(_COMPONENTS, *space.shape), random_state=seed).fit_transform(space)
    for count in _CLUSTER_COUNTS:
        if len(points) >= 2 * LEAST_PHOTOS * count:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # from copies of one photo
                clusters = KMeans(count, n_init=1, random_state=seed).fit_predict(points)
            yield from (clusters == cluster for cluster in range(count))
    for axis in points.T[:_AXES]:
        yield axis < np.quantile(axis, _END_SHARE)
        yield axis > np.quantile(axis, 1 - _END_SHARE)


def _worst(candidates: np.ndarray, outcomes: Outcomes) -> list[int]:
    """The positions of those with most mistakes beyond chance, without near-repeats."""
    if not len(outcomes.wrong):
        return []
    by_strata = (outcomes.labels, outcomes.predicted)
    scores = np.min([_excess(candidates, outcomes.wrong, strata) for strata in by_strata], axis=0)
    chosen: list[int] = []
    for position in np.argsort(-scores, kind="stable"):
        own = candidates[position]
        overlaps = (2 * (own & candidates[other]).sum() > own.sum() for other in chosen)
        if scores[position] > 0 and own.sum() >= LEAST_PHOTOS and not any(overlaps):
            chosen.append(int(position))
    return chosen[:_PROPOSALS_PER_HALF]


def _excess(candidates: np.ndarray, wrong: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each candidate's mistakes beyond those of its strata, in standard deviations."""
    sizes = np.bincount(strata)
    rates = np.bincount(strata, wrong) / sizes
    inside = np.array([np.bincount(strata, members) for members in candidates])
    variance = (inside * (1 - inside / sizes)) @ (rates * (1 - rates))
    # The 1 keeps a lone mistake among a few photos from standing out.
    return np.asarray((candidates @ wrong.astype(float) - inside @ rates) / np.sqrt(variance + 1))
