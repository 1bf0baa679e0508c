"""What a plan will cost: declared passes, times the measured time of one pass."""

import time

import pandas as pd
import torch

from xaibench.case import plain_torch
from xaibench.forward.classifier import Classifier
from xaibench.plan import Plan


def estimate(plan: Plan) -> pd.DataFrame:
    """Seconds per model and step, if nothing is stored yet."""
    split, sample = plan.outline()
    rows = []
    for model_id, entry in plan.models.items():
        classifier = plan.built[model_id].classifier
        size, train = classifier.preprocessing.size, entry.component.train
        per_map = {name: e.component.passes(size) for name, e in plan.explainers.items()}
        passes = {
            "training": train.passes(len(split.training + split.validation)) if train else 0,
            "predictions": len(split.evaluation),
            **{name: len(sample) * cost for name, cost in per_map.items()},
        }
        for name, metric in plan.metrics.items():
            costs = [metric.component.passes(size, per_map[e]) for e in metric.explainers or ()]
            passes[name] = len(sample) * sum(costs)
        with plan.resolver.activated():
            for name, analysis in plan.analyses.items():
                passes[name] = 0 if name in plan.left_out else analysis.component.passes(plan)
        one_pass = _seconds_per_pass(classifier)
        rows += [(model_id, step, n, n * one_pass) for step, n in passes.items() if n]
    return pd.DataFrame(rows, columns=["model", "step", "passes", "seconds"])


def _seconds_per_pass(classifier: Classifier) -> float:
    count = next(classifier.batches(10**6)).stop
    images = torch.rand(count, 3, *classifier.preprocessing.size, generator=torch.Generator())
    timings = []
    with plain_torch():
        for _ in range(3):
            start = time.perf_counter()
            classifier(images)
            timings.append(time.perf_counter() - start)
    classifier.release()
    return float(min(timings) / count)
