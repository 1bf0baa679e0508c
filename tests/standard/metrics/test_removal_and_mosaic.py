import pytest
import torch
from torch import nn

import xaibench
from explaining import Then
from support import linear_net, small_net, smooth_images


def test_the_gap_of_a_linear_model_by_hand():
    """Two steps remove 15 and 85 of 100 pixels, as no cell is smaller than a pixel."""
    weights = torch.zeros(2, 3, 10, 10)
    weights[0, 0] = torch.arange(100.0).view(10, 10) / 100
    (score,) = xaibench.score(
        linear_net(weights),
        torch.ones(3, 10, 10),
        weights[:1, :1],
        "removal-gap",
        steps=2,
        fill="black",
        target=0,
    )
    # The 15 hottest outweigh the 15 coldest by 0.85 each, and 85 differ by those same pixels.
    assert score.details["gaps"] == pytest.approx([12.75, 12.75], rel=1e-5)
    assert score == pytest.approx(12.75, rel=1e-5)


def test_turning_a_map_upside_down_turns_the_sign():
    images, heat = smooth_images(1, (40, 40)).repeat(2, 1, 1, 1), torch.rand(40, 40)
    plain, turned = xaibench.score(small_net(), images, [heat, 1 - heat], "removal-gap")
    assert plain == pytest.approx(-turned, rel=1e-3)
    assert plain.details["grids"] == [176, 20, 8, 8, 20, 176]


@pytest.mark.parametrize(
    ("limit", "fill"), [(0.2, "mean"), (0.4, "0.5"), (0.6, "0.75"), (2, "0.75")]
)
def test_the_fill_is_no_evidence_for_the_target(limit, fill):
    """The model finds its first class in whatever is darker than the limit."""
    darkness = Then(
        lambda images: (limit - images.mean((1, 2, 3)))[:, None] * torch.tensor([1, -1])
    )
    image = 0.25 + 0.1 * smooth_images(1)
    (score,) = xaibench.score(darkness, image, 1 - image, "removal-gap", target=0)
    assert score.details["fill"] == fill


def reddish():
    """Counts red pixels for its first class, and green ones for its second."""
    lead = Then(lambda images: (images[:, :2] - images[:, [1, 0]] - 0.2).relu())
    return nn.Sequential(lead, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(("explainer", "share"), [("gradient", 1), ("centre", 0.25)])
def test_a_mosaic_shows_whether_a_map_finds_the_class(explainer, share):
    images = 0.1 * smooth_images(6)
    images[:3, 0] += 0.8
    images[3:, 1] += 0.8
    images[:, :, :4] = 0
    maps = xaibench.explain(reddish(), images, explainer)
    scores = xaibench.score(reddish(), images, maps, "mosaic")
    assert scores == pytest.approx([share] * 6)
    assert len({score.details["tile"] for score in scores}) > 1
    (alone,) = xaibench.score(reddish(), images[:1], maps[:1], "mosaic", background=images[:3])
    assert alone.note == "the other tiles show some of the target too"
    assert xaibench.score(reddish(), images[:1], maps[:1], "mosaic")[0].status == "undefined"


class Confident(xaibench.Explainer):
    """Noise, unless the model gives just the output that it gave at first."""

    name = "confident"
    logit: float

    def explain(self, case):
        logit = float(case.model(case.image[None])[0, case.target])
        return case.image if abs(logit - self.logit) < 1e-4 else torch.rand_like(case.image)


@pytest.mark.parametrize("has_weights", [True, False])
def test_only_a_map_that_ignores_the_model_is_blind(has_weights):
    image, weights = smooth_images(1), torch.randn(3 * 24 * 24, 2) / 10
    net = small_net() if has_weights else Then(lambda images: images.flatten(1) @ weights)
    trick, real = Confident(logit=net(image)[0, 0].item()), "gradient"
    maps = [xaibench.explain(net, image, one, target=0)[0] for one in (trick, real)]
    blind, seeing = xaibench.score(net, image.repeat(2, 1, 1, 1), maps, "model-blindness")
    assert blind == pytest.approx(1)
    assert abs(seeing) < 0.5


def test_monotonicity_reads_a_regressions_value_as_it_is():
    """Its values are no probabilities, and each hotter pixel adds more to them."""
    weights = torch.arange(1.0, 101).view(1, 1, 10, 10).expand(1, 3, 10, 10)
    net, image = linear_net(weights), torch.ones(3, 10, 10)
    (score,) = xaibench.score(net, image, weights, "monotonicity", task="regression")
    assert score == pytest.approx(1)
