"""Explainers and metrics against Captum and Quantus called by hand, on ResNet18 at 224 px.

python tests/benchmarks/bench_component_peers.py PHOTO... [--only NAME...]

Times are CPU seconds per photo after a warm-up, so run it on one thread. Both sides have the same
samples, and the peer its fastest batch size. `apart` is the difference of the results over their
norm, where both make the same draws and remove the same pixels. bench_peers.py has the other
explainers.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torchvision
from bench_components import FEWER, SCALING, seconds
from skimage.segmentation import slic
from torch import nn

import quantus
import xaibench
from captum import attr
from xaibench.contracts import class_gradient

torch.manual_seed(0)
RESNET = timm.create_model("resnet18.tv_in1k", pretrained=True).eval().requires_grad_(False)
for layer in RESNET.modules():
    layer.inplace = False
NORMALISE = torchvision.transforms.Normalize(**SCALING)
NET = nn.Sequential(NORMALISE, RESNET).eval()
GREYS = torch.tensor([0, 0.5, 1]).view(3, 1, 1, 1).expand(3, 3, 224, 224)


def fastest(work):
    def each(count):
        return min(seconds(work, torch.rand(count, 3, 224, 224)) for _ in range(2)) / count

    return min((1, 2, 4, 8, 16), key=each)


TASK = xaibench.resolve("task", "classification")
BATCH = fastest(NET)
GRADIENT_BATCH = fastest(lambda images: class_gradient(NET, TASK, images, 0, "logit"))


def on_superpixels(method, **options):
    def explain(image, target):
        found = slic(image[0].permute(1, 2, 0).double().numpy(), 50, slic_zero=True)
        mask = torch.from_numpy(found).unique(return_inverse=True)[1].repeat(1, 3, 1, 1)
        cover = image.mean((2, 3), keepdim=True).expand_as(image)
        settings = {"feature_mask": mask, "perturbations_per_eval": BATCH, **options}
        return method(NET).attribute(image, cover, target, **settings)[0, 0]

    return explain


def under_noise(kind):
    def explain(image, target):
        spread = 0.15 * float(image.max() - image.min())
        method = attr.NoiseTunnel(attr.Saliency(NET))
        return method.attribute(image, kind, 50, GRADIENT_BATCH, spread, target=target, abs=False)

    return explain


EXPLAINERS = {
    "smoothgrad": under_noise("smoothgrad"),
    "vargrad": under_noise("vargrad"),
    "gradient-shap": lambda x, y: attr.GradientShap(NET).attribute(x, GREYS, 50, target=y),
    "feature-ablation": on_superpixels(attr.FeatureAblation),
    "kernel-shap": on_superpixels(attr.KernelShap, n_samples=1000),
    "shapley-sampling": on_superpixels(attr.ShapleyValueSampling, n_samples=20),
}


# Captum has other draws for these.
OTHERWISE = ("smoothgrad", "vargrad")


def gradients(model, inputs, targets, **_):
    images = torch.tensor(inputs, dtype=torch.float32)
    return attr.Saliency(model).attribute(images, targets.tolist(), abs=False).mean(1, True).numpy()


def whole_pixels(arr, indices, **_):
    """Quantus's ROAD crashes on RGB."""
    return quantus.noisy_linear_imputation(arr, indices[indices < arr[0].size])


BLACK = {"perturb_baseline": 0.0}
# Quantus's class and parameters, and how to get its curve from ours.
METRICS = {
    "deletion": ("PixelFlipping", BLACK | {"features_in_step": 3 * 1024}, lambda c: c[1:]),
    "selectivity": ("Selectivity", BLACK | {"patch_size": 28}, lambda c: c[1:]),
    "region-perturbation": (
        "RegionPerturbation",
        BLACK | {"patch_size": 14, "regions_evaluation": 40},
        lambda c: c[0] - c[1:],
    ),
    "faithfulness-estimate": ("FaithfulnessEstimate", BLACK | {"features_in_step": 3 * 784}, None),
    "faithfulness-correlation": (
        "FaithfulnessCorrelation",
        BLACK | {"nr_runs": 60, "subset_size": 15053},
        None,
    ),
    "road": ("ROAD", {"percentages": [5, 10, 20, 30, 50], "perturb_func": whole_pixels}, None),
    "max-sensitivity": ("MaxSensitivity", {"nr_samples": 10, "lower_bound": 0.02}, None),
}


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def apart(found, expected):
    return float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected))


def explainer_row(name, images, maps):
    times, settings = [], SCALING | {"target": [made.target for made in maps]}

    class Peer(xaibench.Explainer):
        def explain(self, case):
            made, spent = timed(EXPLAINERS[name], case.image[None], case.target)
            times.append(spent)
            return made

    Peer.name = name  # for the same draws
    given = dict(xaibench.resolve("explainer", name))
    fewer = {key: n for key, n in FEWER.items() if given.get(key, 0) > n}
    xaibench.explain(RESNET, images[:1], name, **SCALING, **fewer)
    maps, ours = timed(xaibench.explain, RESNET, images, name, **settings)
    theirs = xaibench.explain(RESNET, images, Peer, **settings)
    difference = apart(*([one.values for one in side] for side in (maps, theirs)))
    return name, sum(times), ours, None if name in OTHERWISE else difference


def metric_row(name, images, maps):
    theirs, settings, as_theirs = METRICS[name]
    own = SCALING | ({"steps": 49} if name == "deletion" else {})
    xaibench.score(RESNET, images[:1], maps[:1], name, **own)
    scores, ours = timed(xaibench.score, RESNET, images, maps, name, **own)
    results, peer = timed(
        getattr(quantus, theirs)(disable_warnings=True, **settings),
        model=NET,
        x_batch=images.numpy().copy(),
        y_batch=np.array([made.target for made in maps]),
        a_batch=torch.stack(
            [made.heat.expand(3 if name == "road" else 1, -1, -1) for made in maps]
        ).numpy(),
        **{"explain_func": gradients, "softmax": True, "device": "cpu", "batch_size": BATCH},
    )
    curves = as_theirs and [as_theirs(np.array(score.details["curve"])) for score in scores]
    return name, peer, ours, curves and apart(curves, results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", default=[*EXPLAINERS, *METRICS])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    # Whole pixels are steps of 3n values, which Quantus's own check refuses at 224×224.
    quantus.helpers.asserts.assert_features_in_step = lambda **_: None
    fit = xaibench.Preprocessing(size=224, **SCALING).fit
    images = torch.stack([fit(xaibench.read_photo(path)).image for path in arguments.photos])
    maps = xaibench.explain(RESNET, images, "gradient", **SCALING)
    rows = [
        (explainer_row if name in EXPLAINERS else metric_row)(name, images, maps)
        for name in arguments.only
    ]
    table = pd.DataFrame(rows, columns=["name", "peer", "ours", "apart"])
    table[["peer", "ours"]] /= len(images)
    table["times"] = table["peer"] / table["ours"]
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
