import math

import pytest
import torch


@pytest.mark.parametrize(
    ("metric", "options", "name", "parameters"),
    [
        ("relevance-mass", {}, "RelevanceMassAccuracy", {}),
        ("relevance-rank", {}, "RelevanceRankAccuracy", {}),
        ("top-k-intersection", {"fraction": 0.25}, "TopKIntersection", {"k": 96}),
        ("auc", {}, "AUC", {}),
        ("sparseness", {}, "Sparseness", {"abs": True}),
        ("entropy", {}, "Complexity", {"abs": True}),
    ],
)
def test_scores_of_the_heat_match_quantus(pair, metric, options, name, parameters):
    made, call = pair.explained(), {"s_batch": pair.mask[None].numpy()}
    theirs = pair.theirs(name, made.heat[None], call=call, **parameters)
    assert pair.ours(metric, made, **options) == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize(("peak", "hit"), [((4, 6), 1), ((4, 17), 0)])
def test_pointing_game_matches_quantus(pair, peak, hit):
    values = torch.rand(1, *pair.size)
    values[0][peak] = 2
    theirs = pair.theirs("PointingGame", values, call={"s_batch": pair.mask[None].numpy()})
    assert pair.ours("pointing-game", values) == theirs == hit
    assert pair.ours("pointing-game", values, tolerance=2.9) == hit
    assert pair.ours("pointing-game", values, tolerance=3) == 1


@pytest.mark.filterwarnings("ignore")
def test_attribution_localisation_matches_quantus_at_any_scale(pair):
    values, call = torch.randn(1, *pair.size), {"s_batch": pair.mask[None].numpy()}
    theirs = pair.theirs("AttributionLocalisation", values, call=call, abs=True)
    assert pair.ours("attribution-localisation", values * 1e-12) == pytest.approx(theirs)
    weighted = pair.ours("attribution-localisation", values, weighted=True)
    assert weighted == pytest.approx(theirs * 384 / 60)


def test_effective_complexity_is_quantus_count_as_a_share(pair):
    made = pair.explained()
    count = pair.theirs("EffectiveComplexity", made.heat[None], eps=0.1, abs=True)
    assert 0 < count < 384
    assert pair.ours("effective-complexity", made) == count / 384


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("pointing-game", 1 / 2),
        ("relevance-mass", 1 / 2),
        ("relevance-rank", (1 + 58 * 59 / 382) / 60),
        ("top-k-intersection", (1 + 6 * 59 / 382) / 8),
        ("auc", 1 / 2 + (1 / 60 - 1 / 324) / 2),
        ("sparseness", 1 - 2 / 384),
        ("entropy", math.log(2)),
    ],
)
def test_two_equal_pixels_one_on_the_mask_by_hand(pair, metric, expected):
    values = torch.zeros(1, *pair.size)
    values[0, 4, 6] = values[0, 0, 0] = 1
    assert pair.ours(metric, values) == pytest.approx(expected)
