"""CPU seconds of each analysis of the audit, pv and coating bundles, on few and many photos.

python tests/benchmarks/bench_analyses.py FOLDER [audit|pv|coating ...]

The photos are synthetic plates and the network is a small CNN, so the analyses' own work shows.
Each time is that of a run with the analysis, less that of the same run again.
"""

import sys
import time
from pathlib import Path

import xaibench

NETWORK = {
    "use": "python",
    "factory": "xaibench_standard.demo:small_cnn",
    "args": {"classes": 4},
    "size": 64,
    "mean": 0.5,
    "std": 0.25,
}


def plates(photos):
    return {"use": "synthetic", "per_class": photos // 4, "size": 128}


def audit(photos):
    dataset = {"use": "planted", "source": plates(photos), "cue": "logo", "class": "dent"}
    return {"dataset": dataset, "analyses": ["dataset-audit", "shortcuts", "planted-effect"]}


def pv(photos):
    explainers = [{"use": "lime", "samples": 20}, {"use": "integrated-gradients", "steps": 2}]
    curves = [{"use": name, "steps": 4} for name in ("deletion", "insertion")]
    summaries = [f"{name}-summary" for name in ("lime", "occlusion", "faithfulness")]
    return {
        "dataset": plates(photos),
        "explainers": [*explainers, "occlusion"],
        "metrics": ["lime-r2", "iou", "entropy", "hoyer", *curves, "faithfulness-gap"],
        "analyses": ["pv-overview", "lime-pictures", *summaries],
    }


def coating(photos):
    return {
        "dataset": plates(photos),
        "explainers": ["gradient", "guided-backprop"],
        "metrics": ["feature-sensitivity", "noise-susceptibility", {"use": "speed", "repeats": 1}],
        "analyses": ["inspection-verdict"],
    }


def seconds(spec, folder):
    start = time.process_time()
    run = xaibench.run(spec, folder)
    assert not run.failures, run.failures
    return time.process_time() - start


if __name__ == "__main__":
    cases = {"audit": (audit, 200, 10_000), "pv": (pv, 12, 400), "coating": (coating, 12, 400)}
    for bundle in sys.argv[2:] or cases:
        make, *counts = cases[bundle]
        for photos in counts:
            spec = make(photos) | {"models": [NETWORK], "split": {"keep_groups": False}}
            folder, analyses = Path(sys.argv[1]) / f"{bundle}-{photos}", spec.pop("analyses")
            print(f"{photos} photos: {seconds(spec, folder):.1f} s without analyses", flush=True)
            for name in analyses:
                first, again = (seconds(spec | {"analyses": [name]}, folder) for _ in range(2))
                print(f"  {name}: {first - again:.1f} s; the run again {again:.1f} s", flush=True)
