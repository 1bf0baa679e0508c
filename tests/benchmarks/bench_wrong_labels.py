"""The check of labels against cleanlab on the same features, with a tenth of the labels swapped.

python tests/benchmarks/bench_wrong_labels.py PHOTOS [PHOTOS ...]

It needs `pip install cleanlab`. Seed 0 chose the design, so seeds 1 to 5 are reported. cleanlab
gets five-fold logistic regression, and the best of its strengths and scores for each seed.
"""

import sys

import numpy as np
import pandas as pd
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import xaibench
from xaibench_audit.dataset.label_noise import pooled
from xaibench_audit.dataset.wrong_labels import ranked_labels
from xaibench_audit.encoders import ColourTexture, Dinov2


def ours(features, labels):
    names = range(len(labels))
    photos = pd.DataFrame({"image": names, "label": labels, "group": names})
    return ranked_labels(features, photos).sort_index()


def best_of_cleanlab(features, labels, is_wrong):
    precisions = []
    for strength in (10, 1, 0.1, 0.01, 0.001):
        learner = LogisticRegression(C=strength, max_iter=500)
        given = scale(features.double().numpy())
        chances = cross_val_predict(learner, given, labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            quality = get_label_quality_scores(labels, chances, method=method)
            precisions.append(average_precision_score(is_wrong, -quality))
    return max(precisions)


def compare(features, truth):
    rows, classes = [], truth.max() + 1
    for seed in range(1, 6):
        random, labels = np.random.default_rng(seed), truth.copy()
        swapped = random.choice(len(labels), len(labels) // 10, replace=False)
        labels[swapped] = (labels[swapped] + random.integers(1, classes, len(swapped))) % classes
        is_wrong, ranked = labels != truth, ours(features, labels)
        is_named = ranked["chance"] >= 0.2
        rows.append(
            {
                "ours": average_precision_score(is_wrong, ranked["log_odds"]),
                "cleanlab": best_of_cleanlab(features, labels, is_wrong),
                "swapped ones named": is_named[is_wrong].mean(),
                "named ones swapped": is_wrong[is_named].mean(),
            }
        )
    table = pd.DataFrame(rows)
    print(table.mean().round(3).to_dict(), "ahead in", (table["ours"] >= table["cleanlab"]).sum())
    print("named with the labels as they are:", (ours(features, truth)["chance"] >= 0.2).sum())


if __name__ == "__main__":
    for root in sys.argv[1:]:
        dataset = xaibench.resolve("dataset", {"use": "folder", "root": root})
        items = sorted(dataset.items(), key=lambda item: item.name)
        for encoder in (Dinov2(size=112, depth=12), ColourTexture()):
            print(root, encoder.name)
            rows = [pooled(encoder.patches(dataset.read(item).image)) for item in items]
            compare(torch.stack(rows), pd.factorize(np.array([item.label for item in items]))[0])
