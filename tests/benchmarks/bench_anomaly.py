"""Whether removal metrics prefer the true map of a planted fault, on three kinds of anomaly model.

python tests/benchmarks/bench_anomaly.py FOLDER...

Each model learns from 40 photos. A small patch is then painted on 12 others. The true map is that
patch, and its rivals are the patch in another place, the photo's edges, its centre and noise.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn.functional import avg_pool2d

import xaibench
from xaibench.image import resize

SIDE, TRAINING, TESTED = 64, 40, 12
METRICS = {
    "removal-gap": {"use": "removal-gap"},
    "with the mean colour": {"use": "removal-gap", "fill": "mean"},
    "deletion": {"use": "deletion", "steps": 12},
}


class Template(nn.Module):
    """The largest local distance from the mean photo."""

    def __init__(self, good):
        super().__init__()
        self.mean, self.spread = good.mean(0), good.std(0) + 0.05

    def forward(self, images):
        distances = ((images - self.mean) / self.spread).square().mean(1)
        return avg_pool2d(distances, 3, 1).amax((1, 2)).sqrt()


class Features(nn.Module):
    """The largest distance of a ResNet's patch from those of the good photos.

    It is taken from the nearest of them all, as in PatchCore, or from the mean at that place.
    """

    def __init__(self, good, by_place):
        super().__init__()
        options = {"pretrained": True, "features_only": True, "out_indices": (2,)}
        self.network = timm.create_model("resnet18.tv_in1k", **options).eval()
        self.by_place, self.good = by_place, self.patches(good).detach()

    def patches(self, images):
        return self.network((images - 0.45) / 0.225)[0].flatten(2).mT

    def forward(self, images):
        patches = self.patches(images)
        if self.by_place:
            distances = (patches - self.good.mean(0)) / (self.good.std(0) + 0.05)
            return distances.square().mean(2).sqrt().amax(1)
        return torch.cdist(patches, self.good.flatten(0, 1)[None, ::2]).amin(2).amax(1)


def with_fault(photo, random):
    """The photo, its true map, and that map's rivals."""
    (top, left), (height, width) = random.integers(8, 46, 2), random.integers(3, 11, 2)
    mask = torch.zeros(SIDE, SIDE)
    mask[top : top + height, left : left + width] = 1
    faulty = photo.lerp(torch.full_like(photo, float(photo.mean() < 0.45)), 0.8 * mask)
    true, grey = torch.from_numpy(gaussian_filter(mask.numpy(), 2)), faulty.mean(0)
    bump = torch.hann_window(SIDE)
    edges = torch.hypot(*torch.gradient(grey))
    moved = true.roll((24, 24), (0, 1))
    return faulty, [true, moved, edges, bump.outer(bump), torch.rand_like(grey)]


def wins(model, cases, references, metric):
    """The share of the comparisons with a rival that the true map wins."""
    sign, outcomes = 1 if xaibench.resolve("metric", metric).better == "higher" else -1, []
    for photo, maps in cases:
        options = {"task": "anomaly", "background": references}
        true, *rivals = xaibench.score(model, [photo] * len(maps), maps, metric, **options)
        outcomes += [sign * (true - rival) > 0 for rival in rivals if true.status == "ok"]
    return np.mean(outcomes)


if __name__ == "__main__":
    rows = {}
    for folder in map(Path, sys.argv[1:]):
        random = np.random.default_rng(1)
        torch.manual_seed(1)
        files = random.permutation(sorted(folder.iterdir()))[: TRAINING + TESTED]
        photos = torch.stack([resize(xaibench.read_photo(f).image, (SIDE, SIDE)) for f in files])
        good, cases = photos[:TRAINING], [with_fault(photo, random) for photo in photos[TRAINING:]]
        models = {"template": Template(good)}
        models |= {"by place": Features(good, True), "nearest patch": Features(good, False)}
        for kind, model in models.items():
            rows[folder.name, kind] = {n: wins(model, cases, good, m) for n, m in METRICS.items()}
    table = pd.DataFrame(rows).T
    print(table.round(2), table.mean().round(2), sep="\n")
