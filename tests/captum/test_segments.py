import itertools
import math

import pytest
import torch

import xaibench
from explaining import assert_same
from support import linear_net, small_net, smooth_images

attr = pytest.importorskip("captum.attr")
IMAGE = smooth_images(1)
METHODS = {
    "kernel-shap": (attr.KernelShap, {"samples": 60}),
    "shapley-sampling": (attr.ShapleyValueSampling, {"orders": 3}),
    "feature-ablation": (attr.FeatureAblation, {}),
}


def explained(net, name, **options):
    return xaibench.explain(net, IMAGE, name, target=1, **options)[0]


@pytest.mark.parametrize("name", METHODS)
def test_agrees_with_captum_called_on_the_pixels(name):
    net, (method, options) = small_net(), METHODS[name]
    found = explained(net, name, segments=16, fill=0.25, **options)
    mask = found.details["segments"].long().repeat(1, 3, 1, 1)

    class Direct(xaibench.Explainer):
        def explain(self, case):
            counts = dict(zip(["n_samples"], options.values(), strict=False))
            return method(net).attribute(IMAGE, 0.25, 1, feature_mask=mask, **counts)[0, 0]

    Direct.name = name  # for the same draws
    assert_same(found.values, explained(net, Direct).values, 0.01)


@pytest.mark.parametrize("name", METHODS)
def test_on_a_linear_network_a_superpixel_gets_its_own_sum(name):
    weights = torch.randn(2, 3, 24, 24)
    found = explained(linear_net(weights), name, segments=16, fill="black", **METHODS[name][1])
    segments, terms = found.details["segments"].flatten(), (weights[1] * IMAGE[0]).sum(0).flatten()
    assert_same(found.details["coefficients"], torch.bincount(segments, terms), 0.01)


@pytest.mark.parametrize(
    ("name", "options"), [("kernel-shap", {"samples": 2000}), ("shapley-sampling", {"orders": 300})]
)
def test_estimates_approach_the_exact_shapley_values(name, options):
    net = small_net()
    found = explained(net, name, segments=4, fill="black", output="probability", **options)
    segments = found.details["segments"]
    count = int(segments.max()) + 1
    exact = torch.zeros(count)
    for order in itertools.permutations(range(count)):
        shown = [torch.isin(segments, torch.tensor(order[:n])) for n in range(count + 1)]
        exact[list(order)] += (
            net(IMAGE * torch.stack(shown)[:, None]).softmax(1)[:, 1].diff().detach()
        )
    assert 2 < count < 7
    assert_same(found.details["coefficients"], exact / math.factorial(count), 0.05)


def test_too_few_samples_for_the_fit_are_refused():
    with pytest.raises(xaibench.InputError, match="at least 100"):
        explained(small_net(), "kernel-shap", samples=20)
