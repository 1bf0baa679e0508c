"""Time and memory against the number and size of photos. Usage: bench_scale.py SCRATCH_FOLDER

The model and the components cost almost nothing, so the time is the host's own.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

NETWORK = """
from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 2))
"""


def project(folder, count, size, side):
    generator = np.random.default_rng(0)
    for number in range(count):
        path = folder / "photos" / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 255, (8, 8, 3), np.uint8)).resize(size).save(path)
    (folder / "net.py").write_text(NETWORK)
    model = {"use": "python", "factory": "net.py:build", "size": side, "mean": 0, "std": 1}
    spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [model]}
    spec |= {"explainers": ["random"], "metrics": ["entropy", "hoyer"]}
    if count < 10:
        spec["analyses"], spec["dataset"]["masks"] = ["dataset-audit"], "photos"
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    return folder


def measured(folder):
    start, command = (
        time.perf_counter(),
        [sys.executable, "-m", "xaibench", "run", "spec.yaml", "--out", "out"],
    )
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "peak_gb": round(usage.ru_maxrss / 1e6, 2),
        "computed": json.loads((folder / "out/manifest.json").read_text())["computed"],
        "report_mb": round((folder / "out/report.html").stat().st_size / 1e6, 1),
    }


if __name__ == "__main__":
    for count, size, side in [
        (10, (96, 96), 64),
        (1000, (96, 96), 64),
        (10_000, (96, 96), 64),
        (1000, (256, 256), 224),
        (4, (6000, 4000), 224),
    ]:
        folder = project(Path(sys.argv[1], f"{count}-{side}"), count, size, side)
        print(count, size, side, "first", measured(folder), "again", measured(folder), flush=True)
