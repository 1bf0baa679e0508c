"""The coating study's metrics on the real magnetic tiles, with a random map as the control.

python tests/benchmarks/magnetic_training.py DATA/magnetic-tile FOLDER
python tests/benchmarks/bench_magnetic.py FOLDER
"""

import sys
from pathlib import Path

import yaml

import xaibench

EXPLAINERS = ["gradient", "deconvnet", "guided-backprop"]
STUDY = {
    "title": "The coating study's metrics on magnetic tiles",
    "explainers": [*({"use": name, "output": "probability"} for name in EXPLAINERS), "random"],
    "metrics": [
        {"use": "feature-sensitivity", "for": EXPLAINERS},
        {"use": "noise-susceptibility", "for": EXPLAINERS},
        {"use": "speed", "plain": True, "for": EXPLAINERS},
        {"use": "model-randomisation", "steps": 2, "for": EXPLAINERS},
        "iou",
    ],
    "analyses": ["inspection-verdict", "classification"],
    "sample": {"per_class": 10, "skip_classes": ["Free"]},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    spec = yaml.safe_load((folder / "spec.yaml").read_text()) | STUDY
    run = xaibench.run(spec, folder / "verdict", progress=True)
    for name in ("classification", "verdict-intervals", "verdict-seconds", "verdict-iou"):
        print(run.tables[name].round(4).to_string(index=False), end="\n\n")
    print(*run.failures, *(finding["summary"] for finding in run.findings), sep="\n")
