"""Robustness, randomisation and invariance. Quantus gets the noise and networks that we drew."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import xaibench
from support import linear_net, small_net


@pytest.fixture
def made(pair, spy):
    attribution = pair.explained(spy[0])
    spy[1].clear()
    return attribution


@pytest.mark.parametrize(
    ("metric", "name", "parameters"),
    [
        ("max-sensitivity", "MaxSensitivity", {}),
        ("avg-sensitivity", "AvgSensitivity", {}),
        ("local-lipschitz", "LocalLipschitzEstimate", {"normalise": True}),
        ("relative-input-stability", "RelativeInputStability", {}),
        ("relative-output-stability", "RelativeOutputStability", {}),
        (
            "relative-representation-stability",
            "RelativeRepresentationStability",
            {"layer_names": ["7"]},
        ),
    ],
)
def test_robustness_to_noise(pair, spy, made, metric, name, parameters):
    ours = pair.ours(metric, made, samples=4, radius=0.05)
    images = torch.stack([image for image, *_ in spy[1]])
    assert len(images) == 4
    assert 0.049 < (images - pair.image).abs().max() <= 0.0501
    assert 0 <= images.min() <= images.max() <= 1
    replay, peak = iter(images.numpy()), made.values.abs().max().item()
    theirs = pair.theirs(
        name,
        made.values / peak,
        call={"explain_func": lambda **given: pair.gradients(**given) / peak},
        nr_samples=4,
        perturb_func=lambda **_: next(replay)[None],
        **parameters,
    )
    assert ours == pytest.approx(theirs, rel=2e-3)


def test_relative_stability_leaves_out_changed_predictions(pair):
    weights = torch.randn(2, 3, *pair.size)
    pair.net, pair.target = linear_net(weights), 0
    pair.net[1].bias = nn.Parameter(-pair.net(pair.image)[0].detach())
    score = pair.ours("relative-output-stability", pair.explained(), samples=20)
    assert 3 < len(score.details["ratios"]) < 17


def test_continuity(pair, made):
    pair.image[0, :, 0, 0] = 0  # Quantus fills the gap with the image's minimum.
    made, call = pair.explained(), {"explain_func": pair.gradients}
    theirs = pair.theirs("Continuity", made.values, call=call, nr_steps=4, abs=True, normalise=True)
    assert pair.ours("continuity", made, steps=2, reach=1) == pytest.approx(theirs, rel=1e-4)


def test_random_logit_with_three_classes(pair, spy, made):
    import quantus

    ours = pair.ours("random-logit", made)
    ((_, _, other),) = spy[1]
    assert other in {0, 1, 2} - {pair.target}
    call = {"explain_func": lambda model, inputs, **_: pair.gradients(model, inputs, [other])}
    options = {"num_classes": 3, "similarity_func": quantus.correlation_spearman}
    assert ours == pytest.approx(
        pair.theirs("RandomLogit", made.values, call=call, **options), 1e-4
    )


def with_our_networks(monkeypatch, calls):
    from quantus.helpers.model.pytorch_model import PyTorchModel

    networks = list(dict.fromkeys(network for _, network, _ in calls))
    layers = [(str(index), network) for index, network in enumerate(networks)]
    monkeypatch.setattr(PyTorchModel, "get_random_layer_generator", lambda *_, **__: iter(layers))
    monkeypatch.setattr(PyTorchModel, "random_layer_generator_length", len(layers))


@pytest.mark.parametrize(("metric", "options"), [("mprt", {}), ("smooth-mprt", {"samples": 1})])
def test_mprt_leaves_the_unrandomised_network_out(pair, spy, made, monkeypatch, metric, options):
    ours = pair.ours(metric, made, steps=3, **options)
    with_our_networks(monkeypatch, spy[1])

    def heat(**given):
        return np.abs(pair.gradients(**given)).mean(1, keepdims=True)

    by_layer = pair.theirs("MPRT", made.heat[None], call={"explain_func": heat})
    assert by_layer.pop("original") == pytest.approx([1])
    assert len(by_layer) == 3
    assert ours == pytest.approx(np.abs(list(by_layer.values())).mean(), abs=1e-4)


def test_smooth_mprt_averages_over_the_same_noise_for_each_network(pair, spy, made):
    from scipy.stats import spearmanr

    ours = pair.ours("smooth-mprt", made, steps=1, samples=3)
    images = np.stack([pair.image[0], *(image for image, *_ in spy[1][:2])])
    assert (images[1:] - images[0]).std() == pytest.approx(0.1 * np.ptp(images[0]), rel=0.1)
    maps = (pair.gradients(net, images, [pair.target] * 3) for net in (pair.net, spy[1][-1][1]))
    heats = [np.abs(values.mean(0)).mean(0).ravel() for values in maps]
    assert ours == pytest.approx(abs(spearmanr(*heats).statistic), abs=1e-4)


def test_efficient_mprt(pair, spy, made, monkeypatch):
    ours = pair.ours("efficient-mprt", made, bins=20)
    with_our_networks(monkeypatch, spy[1])
    call = {"explain_func": pair.gradients, "softmax": True}
    options = {"complexity_func_kwargs": {"n_bins": 20}}
    assert ours == pytest.approx(pair.theirs("EfficientMPRT", made.values, call=call, **options))


@pytest.mark.parametrize("metric", ["mprt", "smooth-mprt", "efficient-mprt"])
def test_randomisation_reaches_a_vits_tokens(pair, spy, metric):
    from timm.models import VisionTransformer

    pair.net = VisionTransformer(pair.size, 8, num_classes=3, embed_dim=8, depth=1, num_heads=2)
    pair.ours(metric, pair.explained(spy[0]))
    randomised = spy[1][-1][1].state_dict()
    assert {"cls_token", "pos_embed"} <= set(randomised)
    assert not [n for n, kept in pair.net.state_dict().items() if torch.equal(kept, randomised[n])]


@pytest.mark.parametrize("control", ["edges", "random"])
@pytest.mark.parametrize(
    ("metric", "unchanged"),
    [("mprt", 1), ("smooth-mprt", 1), ("efficient-mprt", 0), ("random-logit", 1)],
)
def test_a_map_that_ignores_the_model_fails_randomisation(pair, control, metric, unchanged):
    assert pair.ours(metric, pair.explained(control)) == pytest.approx(unchanged)


@pytest.mark.parametrize("times_input", [False, True])
def test_input_invariance_agrees_with_quantus_where_that_compensates_exactly(pair, times_input):
    class Slope(xaibench.Explainer):
        name = "slope"

        def explain(self, case):
            return case.model.gradient(case.image[None], case.target)[0] * case.image**times_input

    def explain_func(inputs, **given):
        return pair.gradients(inputs=inputs, **given) * inputs**times_input

    pair.net = small_net()
    pair.net[0].padding = 0
    made = pair.explained(Slope)
    ours = pair.ours("input-invariance", made)
    options = {"call": {"explain_func": explain_func}, "input_shift": 0.2}
    invariant = pair.theirs("InputInvariance", made.values, copy.deepcopy(pair.net), **options)
    assert bool(invariant) == (ours < 1e-5) == (not times_input)


def test_input_invariance_by_hand_with_padding_and_a_grey_network(pair):
    pair.net = small_net(channels=1)
    options = {"channels": "grey", "mean": 0.5, "std": 0.25}
    assert pair.ours("input-invariance", pair.explained(**options), **options) < 1e-5

    class Pixels(xaibench.Explainer):
        name = "pixels"

        def explain(self, case):
            return case.image

    norms = pair.image.norm() + (pair.image + 0.2).norm()
    score = pair.ours("input-invariance", pair.explained(Pixels, **options), **options)
    assert score == pytest.approx(0.2 * pair.image.numel() ** 0.5 / norms.item())


def test_an_explainers_own_sampling_is_no_breach_of_input_invariance(pair):
    assert pair.ours("input-invariance", pair.explained("random")) == 0


def test_a_map_that_goes_blank_under_noise_is_scored(pair):
    class Brittle(xaibench.Explainer):
        name = "brittle"

        def explain(self, case):
            return case.image * torch.equal(case.image, pair.image[0])

    assert pair.ours("max-sensitivity", pair.explained(Brittle)) == 1


def test_without_the_explainer_nothing_is_explained_again(pair, made):
    (score,) = xaibench.score(
        pair.net, pair.image, replace(made, explainer=None), "avg-sensitivity"
    )
    assert score.status == "not-applicable"
