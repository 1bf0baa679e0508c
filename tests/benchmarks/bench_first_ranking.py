"""Runs the ranking of the spec that `init` writes, and counts the passes that go into metrics.

python tests/benchmarks/bench_first_ranking.py OUT FOLDER [OVERRIDE...]
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import xaibench
from xaibench.engine import explaining
from xaibench.model.predictor import BatchedPredictor

passes, metrics = Counter(), []
call_metric, run_batches = explaining.call_metric, BatchedPredictor.each_batch


def noting_the_metric(metric, *arguments):
    metrics.append(metric.name)
    try:
        return call_metric(metric, *arguments)
    finally:
        metrics.pop()


def counting(model, count, work, gradients=False, exact=False):
    if metrics:
        passes[metrics[-1]] += count * (3 if gradients else 1)
    return run_batches(model, count, work, gradients, exact)


out, folder = Path(sys.argv[1]), Path(sys.argv[2])
out.mkdir(parents=True, exist_ok=True)
if not (out / "spec.yaml").exists():
    command = [sys.executable, "-m", "xaibench", "init", folder.absolute()]
    subprocess.run(command, cwd=out, check=True, capture_output=True)
with (
    patch.object(explaining, "call_metric", noting_the_metric),
    patch.object(BatchedPredictor, "each_batch", counting),
):
    run = xaibench.run(
        out / "spec.yaml", out / "run", overrides=["analyses=ranking", *sys.argv[3:]]
    )
print(dict(passes), run.findings[0]["summary"], *run.failures, sep="\n")
for name, table in run.tables.items():
    if name in ("ranking-verdict", "ranking-checks"):
        print(table.round(2).to_string(index=False))
