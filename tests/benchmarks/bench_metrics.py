"""Runs every installed metric on a spec's photos, and sets its time beside its declared cost.

python tests/benchmarks/bench_metrics.py SPEC [PHOTOS]

SPEC gives a dataset with masks and one model, as magnetic_training.py writes it.
"""

import sys
import tempfile
import time
from collections import defaultdict
from unittest.mock import patch

import pandas as pd

import xaibench
from xaibench import examination
from xaibench.estimate import estimate
from xaibench.plan import make_plan
from xaibench.registry import Registry, kind_of

if __name__ == "__main__":
    spec, photos = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3
    names = [n for n in Registry().components[kind_of("metric")] if not n.startswith("lime-")]
    overrides = [
        "explainers=[gradient]",
        f"metrics=[{', '.join(names)}]",
        f"sample={{total: {photos}, skip_classes: [Free]}}",
    ]
    seconds, call_metric = defaultdict(list), examination.call_metric

    def timed(metric, *rest):
        start = time.process_time()
        try:
            return call_metric(metric, *rest)
        finally:
            seconds[metric.name].append(time.process_time() - start)

    with patch.object(examination, "call_metric", timed), tempfile.TemporaryDirectory() as out:
        scores = xaibench.run(spec, out, overrides=overrides).scores
    with patch("time.perf_counter", time.process_time):
        expected = estimate(make_plan(spec, overrides)).set_index("step")["seconds"] / photos
    table = pd.crosstab(scores["metric"], scores["status"])
    table["seconds"] = pd.DataFrame(seconds.values(), seconds).median(axis=1)
    print(table.assign(estimate=expected).round(2).to_string())
    print(scores.query("status != 'ok'")[["metric", "status", "note"]].to_string())
