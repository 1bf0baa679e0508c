"""How often `slices` raises a false alarm, and finds a planted weak slice. All is simulated.

python tests/benchmarks/bench_slices.py [RUNS]

A run has 1,000 photos in two classes, five columns, four properties and two embeddings. The model
is right on 90%; a planted slice holds a tenth of the photos, on which it is right on 60%.
"""

import sys

import numpy as np
import pandas as pd

from xaibench_release.slices import clusters, confounders
from xaibench_release.slices.columns import slices_of
from xaibench_release.slices.outcomes import Outcomes
from xaibench_release.slices.weakness import slice_tests, weak_among

PHOTOS = 1000


def simulate(seed, planted=None, copies=1):
    """Whether anything is reported; with a planted slice, whether one is mostly inside that."""
    random, count = np.random.default_rng(seed), PHOTOS // copies
    is_defect, in_slice = random.random(count) < 0.4, random.permutation(count) < count // 10
    wrong = random.random(count) < np.where(is_defect, 0.16, 0.06) + 0.3 * in_slice * bool(planted)
    says_defect, margin = is_defect != wrong, random.gamma(np.where(wrong, 1.5, 3))
    columns = {
        name: np.char.add(name, random.integers(values, size=count).astype(str))
        for name, values in {"type": 2, "camera": 4, "shift": 3, "lot": 25}.items()
    }
    columns["temperature"] = random.normal(20, 3, count).round(1)
    properties = random.normal(size=(count, 4))
    # Six kinds of part in 64 dimensions, and the model's own decision as the largest direction.
    features = random.normal(size=(count, 64)) + random.normal(size=(6, 64))[np.arange(count) % 6]
    features += np.outer(np.where(says_defect, margin, -margin), random.normal(0, 0.5, 64))
    if planted == "column":
        columns["camera"] = np.where(in_slice, "new", columns["camera"])
    elif planted == "property":
        properties[:, 0] -= 5 * in_slice
    elif planted:
        direction = random.normal(size=64)
        features += np.outer(in_slice, planted * direction / np.linalg.norm(direction))

    source, names = np.arange(PHOTOS) // copies, np.arange(PHOTOS).astype(str)
    classes = np.array(["ok", "defect"])
    rows = pd.DataFrame({"label": classes[1 * is_defect], "predicted": classes[1 * says_defect]})
    rows = rows.assign(correct=~wrong, confidence=1 / (1 + np.exp(-margin)))
    outcomes = Outcomes(rows.iloc[source].reset_index(drop=True).assign(image=names, group=source))
    table = pd.DataFrame(columns).iloc[source].set_axis(names).astype(str)
    measured = pd.DataFrame(properties[source].round(3), names).astype(str)
    tried = list(slice_tests([*slices_of(table), *slices_of(measured, "property")], outcomes))
    embeddings = [features[source], random.normal(size=(count, 18))[source]]
    weak = weak_among(tried + clusters.proposed_clusters(outcomes, embeddings, seed), 0.05)
    if planted:
        return any(
            in_slice[source][one.outcomes.rows.index[one.inside]].mean() > 0.5 for one in weak
        )
    photos = outcomes.rows.set_index("image").assign(part="evaluation")
    return bool(weak or confounders.confounders(confounders.associations(table, photos)))


CASES = {
    "nothing planted": {},
    "nothing planted, five copies of each photo": {"copies": 5},
    "a value of a column": {"planted": "column"},
    "the darkest photos": {"planted": "property"},
    "a cluster 8 standard deviations away": {"planted": 8},
    "a cluster 4 standard deviations away": {"planted": 4},
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 50
    for name, options in CASES.items():
        reported = sum(simulate(seed, **options) for seed in range(runs))
        print(f"{name}: reported in {reported} of {runs} runs", flush=True)
