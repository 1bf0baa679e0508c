"""CPU seconds of the two studies' analyses, on few and many photos. bench_scale.py has the others.

python tests/benchmarks/bench_analyses.py FOLDER [pv|coating ...] [--cli]

The photos are synthetic plates and the network is a small CNN, so the analyses' own work shows.
Each time is that of a run with the analysis, less that of the same run again.
"""

import os
import subprocess
import sys
from pathlib import Path

import yaml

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
    start = sum(os.times()[:4])
    if "--cli" in sys.argv:
        (file := folder.with_suffix(".yaml")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(yaml.safe_dump(spec))
        command = [sys.executable, "-m", "xaibench", "run", file, "--out", folder]
        subprocess.run(command, check=True, capture_output=True)
    else:
        failures = xaibench.run(spec, folder).failures
        assert not failures, failures
    return sum(os.times()[:4]) - start


if __name__ == "__main__":
    studies = {"pv": pv, "coating": coating}
    for bundle in [name for name in sys.argv[2:] if name != "--cli"] or studies:
        for photos in (12, 400):
            spec = studies[bundle](photos) | {"models": [NETWORK], "split": {"keep_groups": False}}
            folder, analyses = Path(sys.argv[1]) / f"{bundle}-{photos}", spec.pop("analyses")
            print(f"{photos} photos: {seconds(spec, folder):.1f} s without analyses", flush=True)
            for name in analyses:
                first, again = (seconds(spec | {"analyses": [name]}, folder) for _ in range(2))
                print(f"  {name}: {first - again:.1f} s; the run again {again:.1f} s", flush=True)
