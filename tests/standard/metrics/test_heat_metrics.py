import math

import pytest
import torch
from scipy import stats
from sklearn.metrics import jaccard_score

import xaibench
from support import small_net, smooth_images


def scored(heat, name, **options):
    return xaibench.score(small_net(), smooth_images(1, heat.shape[-2:]), [heat], name, **options)[
        0
    ]


@pytest.mark.parametrize("hot", [1, 9, 64])
def test_concentration_of_equally_hot_pixels(hot):
    heat = (torch.arange(100) < hot).view(10, 10) * 7.0
    assert scored(heat, "entropy") == pytest.approx(math.log(hot))
    assert scored(heat, "hoyer") == pytest.approx((10 - math.sqrt(hot)) / 9)


def test_entropy_reads_the_positive_part_of_the_channel_sum():
    values = torch.randn(3, 12, 16)
    assert scored(values, "entropy") == pytest.approx(
        stats.entropy(values.sum(0).clamp(min=0).flatten())
    )


def test_size_makes_models_of_different_sizes_compare():
    small, large = (xaibench.image.resize(torch.eye(4), (side, side)) for side in (32, 64))
    assert scored(large, "entropy") - scored(small, "entropy") == pytest.approx(
        math.log(4), abs=0.02
    )
    assert scored(large, "entropy", size=32) == pytest.approx(scored(small, "entropy"), abs=0.02)


def test_iou_matches_scikit_learn():
    heat, mask = torch.rand(20, 30), torch.rand(20, 30) < 0.2
    expected = jaccard_score(mask.flatten(), (heat > heat.quantile(0.9)).flatten())
    score = scored(heat, "iou", masks=[mask])
    assert score == pytest.approx(expected)
    assert score.details["best"] == pytest.approx(60 / int(mask.sum()))


@pytest.mark.parametrize("row", [0, 9])
def test_tied_pixels_share_the_top_places_wherever_they_lie(row):
    heat, mask = torch.zeros(10, 10), torch.zeros(10, 10)
    heat[5, :5], mask[row] = 1, 1
    shared = 10 * 5 / 95
    assert scored(heat, "iou", masks=[mask]) == pytest.approx(shared / (20 - shared))


@pytest.mark.parametrize(
    "name", ["deletion", "insertion", "faithfulness-gap", "entropy", "hoyer", "iou"]
)
def test_degenerate_maps_are_undefined_for_their_row_alone(name):
    flat = [torch.full((24, 24), value) for value in (0.0, 0.3, -1.0, math.nan)]
    maps = [*flat, torch.full((7, 5), 0.3), torch.rand(24, 24)]
    scores = xaibench.score(
        small_net(), smooth_images(6), maps, name, masks=torch.ones(6, 24, 24).triu()
    )
    assert [score.status for score in scores] == ["undefined"] * 5 + ["ok"]
    assert all(math.isnan(score) and score.note for score in scores[:5])


def test_iou_without_a_mask_and_with_an_empty_one():
    assert scored(torch.rand(8, 8), "iou").status == "not-applicable"
    assert scored(torch.rand(8, 8), "iou", masks=[torch.zeros(8, 8)]).status == "undefined"
