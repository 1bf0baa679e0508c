import copy
import time

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import xaibench
from support import linear_net, model_entry, photo_folder, small_net, smooth_images
from xaibench_coating.metrics import Speed


def sensitivity_map(values):
    return xaibench.Attribution(values, kind="sensitivity", heat_rule="absolute")


def finite_difference(net, image, target, direction, step=1e-5):
    """The paper's definition, word for word, in float64."""
    net, x = copy.deepcopy(net).double(), image.double()[None].requires_grad_()
    before = net(x).softmax(1)[0, target]
    (gradient,) = torch.autograd.grad(before, x)

    def drop(a):
        return before - net(x - step * x.norm() * a / a.norm()).softmax(1)[0, target]

    return (drop(direction.double().expand_as(image)) / drop(gradient)).item()


def with_confidence(net, image, confidence, steepness=1):
    """The network, changed so that it gives class 0 this probability."""
    net = copy.deepcopy(net)
    with torch.no_grad():
        net[-1].weight *= steepness
        logits = net(image[None])[0]
        net[-1].bias[0] += np.log(confidence / (1 - confidence)) - logits[0]
        net[-1].bias[0] += logits[1:].logsumexp(0)
    return net


@pytest.mark.parametrize("confidence", [0.4, 0.9, 0.999999])
@pytest.mark.parametrize("steepness", [1, 300], ids=["gentle", "steep"])
def test_sensitivity_matches_a_float64_finite_difference(confidence, steepness):
    image = smooth_images(1)[0]
    net = with_confidence(small_net(), image, confidence, steepness)
    assert net(image[None]).double().softmax(1)[0, 0].item() == pytest.approx(confidence, 1e-3)
    maps = [
        xaibench.explain(net, image, name, output=output, target=0)[0].values
        for name in ("gradient", "deconvnet", "guided-backprop")
        for output in ("probability", "logit")
    ]
    maps += [-maps[0], maps[0].sign(), maps[0].mean(0, keepdim=True), torch.randn(3, 24, 24)]
    for values in maps:
        given = sensitivity_map(values)
        (score,) = xaibench.score(net, image, given, "feature-sensitivity", target=0)
        assert score == pytest.approx(finite_difference(net, image, 0, values), abs=0.005)


def test_the_gradient_scores_one_where_even_float64_saturates():
    image, net = smooth_images(1), small_net()
    net[-1].bias.data[1] += 200
    maps = xaibench.explain(net, image, "gradient", output="probability")
    assert maps[0].values.abs().max() < 1e-20
    assert xaibench.score(net, image, maps, "feature-sensitivity")[0] == pytest.approx(1, abs=1e-5)


def test_without_a_step_sensitivity_is_the_cosine():
    weights = torch.zeros(2, 3, 2, 2)
    weights[0, 0, 0] = torch.tensor([3.0, 4.0])
    direction = torch.zeros(3, 2, 2)
    direction[0, 0, 0] = 7
    for image, step in ((torch.rand(3, 2, 2), 0), (torch.zeros(3, 2, 2), 1e-5)):
        given = (linear_net(weights), image, sensitivity_map(direction), "feature-sensitivity")
        assert xaibench.score(*given, step=step, target=0)[0] == pytest.approx(0.6)


def test_each_photo_and_class_has_its_own_reference():
    net, images = small_net(), smooth_images(2)[[0, 0, 1]]
    maps = xaibench.explain(net, images, "gradient", output="probability", target=[0, 1, 1])
    assert xaibench.score(net, images, maps, "feature-sensitivity") == pytest.approx([1] * 3, 1e-5)


def test_sensitivity_says_where_it_has_no_value():
    net, image = small_net(), smooth_images(1)
    relevance = xaibench.explain(net, image, "integrated-gradients", steps=2)
    dead = linear_net(torch.zeros(2, 3, 24, 24))
    for module, maps, status in (
        (net, relevance, "not-applicable"),
        (net, sensitivity_map(torch.zeros(3, 24, 24)), "undefined"),
        (dead, sensitivity_map(torch.rand(3, 24, 24)), "undefined"),
    ):
        assert xaibench.score(module, image, maps, "feature-sensitivity")[0].status == status


def noise_score(heat, **options):
    image = smooth_images(1, heat.shape)
    return xaibench.score(small_net(), image, [heat], "noise-susceptibility", **options)[0]


@pytest.mark.parametrize(("sigma", "window"), [(1, 7), (2, 5)])
def test_noise_matches_ssim_written_out(sigma, window):
    from scipy.ndimage import gaussian_filter

    heat = torch.rand(16, 20).double() ** 3
    x = (heat / heat.max()).numpy()
    y = gaussian_filter(x, sigma, mode="nearest")
    values = []
    for row, column in np.ndindex(16 - window + 1, 20 - window + 1):
        a, b = (plane[row : row + window, column : column + window].ravel() for plane in (x, y))
        (var_a, both), (_, var_b) = np.cov(a, b)
        light = (2 * a.mean() * b.mean() + 1e-4) / (a.mean() ** 2 + b.mean() ** 2 + 1e-4)
        values.append(light * (2 * both + 9e-4) / (var_a + var_b + 9e-4))
    score = noise_score(1e-20 * heat, sigma=sigma, window=window)
    assert score == pytest.approx(np.mean(values), abs=1e-5)


def test_a_ramp_is_free_of_noise_and_a_constant_has_no_score():
    assert noise_score(torch.linspace(1, 2, 40).expand(40, 40)) == pytest.approx(1, abs=1e-3)
    assert noise_score(torch.ones(40, 40)).status == "undefined"
    assert noise_score(torch.rand(5, 40)).status == "not-applicable"


class Clock:
    """Time that passes only when an explainer says so."""

    now, warm = 0.0, set()


class Slow(xaibench.Explainer):
    name = "slow"
    seconds: float

    def explain(self, case):
        Clock.now += self.seconds if (self.seconds, case.model) in Clock.warm else 100
        Clock.warm.add((self.seconds, case.model))
        return case.image


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: Clock.now)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.usefixtures("all_bundles")
def test_speed_leaves_out_the_warm_up_also_with_stored_maps(tmp_path, clock, plain):
    class Slower(Slow):
        name = "slower"

    spec = {
        "dataset": {"use": "folder", "root": photo_folder(tmp_path / "photos", per_class=1)},
        "models": [model_entry()],
        "explainers": [Slow(seconds=0.5), Slower(seconds=2)],
    }
    xaibench.run(spec, "run")
    for _ in ("with stored maps", "resumed"):
        run = xaibench.run(spec | {"metrics": [{"use": "speed", "plain": plain}]}, "run")
        for row in run.scores.itertuples():
            seconds = run.details("net", row.explainer, "speed", row.image)["seconds"]
            assert (row.value, seconds) == {"slow": (1, 0.5), "slower": (0.25, 2)}[row.explainer]
        assert len(run.scores) == 6


def test_speed_is_relative_within_a_model_and_shrugs_off_one_stall():
    rows = pd.DataFrame(
        {
            "model": ["a"] * 6 + ["b"] * 2,
            "explainer": ["x"] * 3 + ["y"] * 3 + ["x", "y"],
            "value": [10, 0.01, 10, 4, 5, 6, 1, 4],
        }
    )
    assert list(Speed().rescale(rows)) == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 1]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.usefixtures("all_bundles")
def test_plain_timing_keeps_every_explainer_off_the_tuned_path(tmp_path, plain):
    paths = []

    class Spy(xaibench.Explainer):
        name = "spy"

        def explain(self, case):
            gradient = case.model.gradient(case.image[None], 0)
            case.model.gradient(case.image.expand(40, -1, -1, -1), 0)  # enough work to be tuned for
            paths.append(case.model.fast_path.names.get("gradients", "plain"))
            return gradient

    spec = {
        "dataset": {"use": "folder", "root": photo_folder(tmp_path / "photos", per_class=1)},
        "models": [model_entry()],
        "explainers": [Spy()],
        "metrics": [{"use": "speed", "plain": plain}],
        "sample": {"total": 1},
    }
    xaibench.run(spec, "run")
    made, *timed = paths
    assert made != "plain"
    assert set(timed) == {"plain" if plain else made}


def test_a_one_logit_sigmoid_network_has_a_sensitivity():
    net, image = nn.Sequential(small_net(classes=1), nn.Sigmoid()), smooth_images(1)
    maps = xaibench.explain(net, image, "gradient")
    assert xaibench.score(net, image, maps, "feature-sensitivity")[0] == pytest.approx(1, abs=1e-5)
