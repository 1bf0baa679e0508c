"""Times our metrics against Quantus's on the same photos, maps and ResNet50, and compares results.

python tests/benchmarks/bench_metric_speed.py FOLDER_OF_PHOTOS [COUNT]

Quantus gets all photos as one batch. Our time includes preparing the network in every call.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torchvision.transforms import Normalize

import quantus
import xaibench

SCALING = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# Ours with its parameters, Quantus's with the same, and how to get Quantus's curve from ours.
CONTESTS = [
    ("deletion", {"steps": 49}, "PixelFlipping", {"features_in_step": 3 * 1024}, lambda c: c[1:]),
    ("selectivity", {}, "Selectivity", {"patch_size": 28}, lambda c: c[1:]),
    (
        *("region-perturbation", {}, "RegionPerturbation"),
        *({"patch_size": 14, "regions_evaluation": 40}, lambda c: c[0] - c[1:]),
    ),
]


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).rglob("*.jpg"))[: int(sys.argv[2]) if sys.argv[2:] else 8]
    images = torch.stack([xaibench.resize(xaibench.read_photo(f).image, (224, 224)) for f in files])
    images = images.clamp(0, 1)
    network = timm.create_model("resnet50.tv_in1k", pretrained=True).eval()
    maps = xaibench.explain(network, images, "gradient", **SCALING)
    given = {
        "model": torch.nn.Sequential(Normalize(**SCALING), network).eval(),
        "x_batch": images.numpy(),
        "y_batch": np.array([made.target for made in maps]),
        "a_batch": torch.stack([made.heat[None] for made in maps]).numpy(),
    }
    # Whole pixels are steps of 3n values, which Quantus's own check refuses at 224×224.
    quantus.helpers.asserts.assert_features_in_step = lambda **_: None
    rows = []
    for metric, parameters, name, settings, as_theirs in CONTESTS:
        scores, ours = timed(xaibench.score, network, images, maps, metric, **SCALING, **parameters)
        other = getattr(quantus, name)(perturb_baseline=0.0, disable_warnings=True, **settings)
        curves, theirs = timed(other, **given, softmax=True, device="cpu")
        apart = np.abs([as_theirs(np.array(s.details["curve"])) for s in scores] - np.array(curves))
        rows.append((metric, theirs / len(files), ours / len(files), theirs / ours, apart.max()))
    columns = ["metric", "Quantus, s", "ours, s", "speed-up", "largest difference"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False))
