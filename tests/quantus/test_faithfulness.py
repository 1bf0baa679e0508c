import itertools

import numpy as np
import pytest
import torch

import xaibench
from support import linear_net, smooth_images
from xaibench_standard.metrics import effects

PROBABILITY = {"softmax": True}


@pytest.fixture
def heat(pair):
    """Without ties, whose order Quantus leaves to the sort."""
    return (1 + torch.randperm(384)).view(1, *pair.size) / 384


def test_pixel_flipping_is_deletion(pair, heat):
    theirs = pair.by_cells("PixelFlipping", heat, pair.size, PROBABILITY, features_in_step=24)
    ours = pair.ours("pixel-flipping", heat, steps=16)
    assert ours.details["curve"][1:] == pytest.approx(theirs, abs=1e-5)


def test_selectivity(pair, heat):
    theirs = pair.by_cells("Selectivity", heat, (4, 4), PROBABILITY, patch_size=1)
    ours = pair.ours("selectivity", heat, grid=4)
    assert ours.details["curve"][1:] == pytest.approx(theirs, abs=1e-5)
    assert ours == pytest.approx(np.trapz(ours.details["curve"], dx=1 / 16))


def test_region_perturbation(pair, heat):
    options = {"patch_size": 1, "regions_evaluation": 5}
    drops = pair.by_cells("RegionPerturbation", heat, (4, 4), PROBABILITY, **options)
    ours = pair.ours("region-perturbation", heat, grid=4, regions=5)
    assert ours == pytest.approx(drops.mean(), abs=1e-5)


def test_irof_on_rgb(pair, heat):
    def all_channels(arr, mask, **_):
        return np.where(mask, pair.image.numpy().mean((2, 3), keepdims=True), arr)

    theirs = pair.theirs("IROF", heat, call=PROBABILITY, perturb_func=all_channels)
    curve = np.array((ours := pair.ours("irof", heat, segments=100)).details["curve"])
    # Quantus counts in segments, and leaves the first of them out of the area under the curve.
    first = (1 + curve[1] / curve[0]) / 2
    assert ours == pytest.approx((theirs - first) / (len(curve) - 1), abs=1e-5)


def test_road_on_rgb(pair, heat):
    import quantus

    shares = [10, 30, 60, 90]
    kept = []

    def whole_pixels(arr, indices, **_):
        order = np.argsort(-heat.numpy().ravel())[: len(indices) // 3]
        kept.append(quantus.noisy_linear_imputation(arr, order, noise=0))
        return kept[-1]

    theirs = pair.theirs(
        "ROAD", heat.expand(3, -1, -1), percentages=shares, perturb_func=whole_pixels
    )
    ours = pair.ours("road", heat, fractions=[share / 100 for share in shares], noise=0)
    assert ours.details["kept"] == list(theirs.values())
    probabilities = pair.net(torch.tensor(np.stack(kept))).softmax(1)[:, pair.target]
    assert ours.details["curve"] == pytest.approx(probabilities.tolist(), abs=1e-5)
    assert ours == pytest.approx(probabilities.mean().item(), abs=1e-5)


def test_faithfulness_estimate(pair):
    made = pair.explained()
    theirs = pair.by_cells("FaithfulnessEstimate", made.values, (4, 4))
    assert pair.ours("faithfulness-estimate", made, grid=4) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("metric", "options", "sizes"),
    [
        ("faithfulness-correlation", {"fraction": 0.1}, [6]),
        ("sensitivity-n", {"fractions": [0.05, 0.1]}, [3, 6]),
    ],
)
def test_correlations_on_the_same_random_sets(pair, monkeypatch, metric, options, sizes):
    drawn, measure = [], effects.logit_drops
    monkeypatch.setattr(effects, "logit_drops", lambda *a: drawn.extend(a[3]) or measure(*a))
    made = pair.explained()
    ours = pair.ours(metric, made, grid=8, runs=10, **options)
    assert [int(hidden.sum()) for hidden in drawn] == np.repeat(sizes, 10).tolist()
    monkeypatch.setattr(np.random, "choice", lambda *_, **__: np.flatnonzero(drawn.pop(0)))
    theirs = [
        pair.by_cells("FaithfulnessCorrelation", made.values, (8, 8), nr_runs=10, subset_size=size)
        for size in sizes
    ]
    assert ours == pytest.approx(np.mean(theirs), abs=1e-4)


def test_monotonicity_correlation(pair):
    made, greys = pair.explained(), itertools.cycle([0.25, 0.75])
    cells = torch.arange(16).view(4, 4).repeat_interleave(4, 0).repeat_interleave(6, 1)

    class Painted(torch.nn.Module):
        def forward(self, greys):
            plane = greys.flatten(1)[:, cells][:, None]
            return pair.net(torch.where(plane < 1, plane, pair.image))

    def paint(arr, indices, **_):
        return np.where(np.arange(16) == indices, next(greys), arr)

    sums = torch.bincount(cells.flatten(), made.values.abs().sum(0).flatten()).view(1, 4, 4)
    options = {"nr_samples": 2, "perturb_func": paint}
    theirs = pair.theirs(
        "MonotonicityCorrelation", sums, Painted(), torch.ones(1, 1, 4, 4), **options
    )
    assert pair.ours("monotonicity-correlation", made, grid=4) == pytest.approx(theirs)


def test_infidelity_of_single_cells(pair):
    def this_cell_alone(arr, indices, **_):
        return np.where(np.arange(16) == indices, 0, np.ones_like(arr))

    made = pair.explained()
    options = {"perturb_patch_sizes": [1], "n_perturb_samples": 1, "perturb_func": this_cell_alone}
    relevance = made.values * pair.image[0]
    theirs = pair.by_cells("Infidelity", relevance, (4, 4), **options)
    for same in (made, relevance):
        assert pair.ours("infidelity", same, grid=4, normalise=False) == pytest.approx(theirs, 1e-3)


def test_monotonicity_keeps_quantus_verdict_once_that_restores_pixels(pair):
    def restore(arr, indices, **_):
        np.put_along_axis(restored := arr.copy(), indices, 1, axis=1)
        return restored

    weights = torch.zeros(2, 3, *pair.size)
    pair.target, verdicts = 0, []
    for lowest in (0, -0.5):
        weights[0] = (torch.rand(pair.size) + lowest) / 100
        pair.net = linear_net(weights)
        values = (weights[0] * pair.image[0]).sum(0, keepdim=True) + 1
        options = {"features_in_step": 24, "perturb_func": restore}
        verdicts.append(bool(pair.by_cells("Monotonicity", values, pair.size, **options)))
        assert pair.ours("monotonicity", values, steps=16).details["never_falls"] == verdicts[-1]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("metric", "perfect"),
    [
        *(("faithfulness-correlation", 1), ("faithfulness-estimate", 1), ("sensitivity-n", 1)),
        *(("monotonicity", 1), ("infidelity", 0), ("completeness", 0), ("non-sensitivity", 0)),
    ],
)
def test_a_linear_models_true_contributions_are_perfect(metric, perfect):
    image, weights = smooth_images(1, (17, 23)), torch.zeros(2, 3, 17, 23)
    weights[0] = torch.rand(17, 23) / 50 * (torch.arange(23) / 23) ** 4
    (score,) = xaibench.score(linear_net(weights), image, weights[:1] * image, metric, target=0)
    assert score == pytest.approx(perfect, abs=1e-4)


def test_non_sensitivity_is_quantus_count_as_a_share(pair):
    made, keep = pair.explained(), 1 - torch.eye(16).view(16, 1, 4, 4)
    hidden = pair.image * torch.nn.functional.interpolate(keep, pair.size)
    largest = (pair.net(pair.image) - pair.net(hidden))[:, pair.target].abs().max().item()
    options = {"scale": 1 / largest, "eps": 0.4, "normalise": True, "abs": True}
    count = pair.by_cells("NonSensitivity", made.values.abs(), (4, 4), **options)
    assert 0 < count < 16
    assert pair.ours("non-sensitivity", made, grid=4, tolerance=0.4) == count / 16


def test_completeness_follows_the_explainers_baseline_and_allows_for_rounding(pair):
    made = pair.explained("integrated-gradients", baseline="white", output="probability", steps=300)
    assert pair.ours("completeness", made) < 0.01
    other = pair.ours("completeness", made, baseline="black", output="logit")
    change = (pair.net(pair.image) - pair.net(pair.image * 0))[0, pair.target].item()
    assert other.details["score_change"] == pytest.approx(change, abs=1e-5)


def test_completeness_measures_the_change_that_quantus_does(pair):
    made, changes = pair.explained(), []
    pair.theirs("Completeness", made.values, perturb_baseline=0.0, output_func=changes.append)
    change, total = changes[0][0], made.values.sum().item()
    expected = abs(total - change) / (abs(total) + abs(change))
    assert pair.ours("completeness", made) == pytest.approx(expected, abs=1e-5)
