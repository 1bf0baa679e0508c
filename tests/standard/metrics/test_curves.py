import numpy as np
import pytest
import torch

import xaibench
from support import linear_net, small_net, smooth_images


def looped_area(net, image, heat, cover, steps, restores):
    order, curve = heat.flatten().argsort(descending=True), []
    for step in range(steps + 1):
        shown, source = (cover, image) if restores else (image, cover)
        shown = shown.clone().flatten(1)
        chosen = order[: step * len(order) // steps]
        shown[:, chosen] = source.flatten(1)[:, chosen]
        curve.append(net(shown.view_as(image)[None]).softmax(1)[0, 1].item())
    return (sum(curve) - (curve[0] + curve[-1]) / 2) / steps


@pytest.mark.parametrize("fill", ["black", "mean"])
def test_areas_and_gap_match_a_plain_loop(fill):
    net, images, heat = small_net(), smooth_images(1, (20, 30)), torch.rand(20, 30)
    cover = (images[0].mean((1, 2), keepdim=True) * (fill == "mean")).expand_as(images[0])
    deletion, insertion, gap = (
        xaibench.score(net, images, [heat], name, steps=10, fill=fill, target=1)[0]
        for name in ("deletion", "insertion", "faithfulness-gap")
    )
    assert deletion == pytest.approx(looped_area(net, images[0], heat, cover, 10, False), abs=1e-6)
    assert insertion == pytest.approx(looped_area(net, images[0], heat, cover, 10, True), abs=1e-6)
    assert gap == pytest.approx(insertion - deletion)


def test_a_hand_worked_curve_removes_all_three_channels():
    weights = torch.zeros(2, 3, 2, 2)
    weights[0] = torch.tensor([[4.0, 3], [2, 1]]) / 30
    (score,) = xaibench.score(
        linear_net(weights), torch.ones(1, 3, 2, 2), [weights[0]], "deletion", steps=4
    )
    np.testing.assert_allclose(
        score.details["curve"], torch.tensor([1, 0.6, 0.3, 0.1, 0]).sigmoid(), 1e-6
    )


@pytest.mark.parametrize("name", ["deletion", "insertion"])
def test_ties_give_pixel_order_no_advantage(name):
    weights, images, heat = (
        torch.randn(2, 3, 10, 10),
        smooth_images(1, (10, 10)),
        torch.zeros(10, 10),
    )
    heat[4, :5] = torch.arange(1.0, 6)
    plain, turned = (
        xaibench.score(linear_net(weights.flip(axes)), images.flip(axes), [heat.flip(axes)], name)[
            0
        ]
        for axes in ((), (-1, -2))
    )
    assert plain == pytest.approx(turned, abs=1e-6)
    assert not any(0.05 < share < 1 for share in plain.details["fractions"])


def test_a_blurred_fill_keeps_the_mean_and_loses_the_grain():
    image = torch.rand(3, 112, 112)
    blurred = xaibench.image.filled(image, "blur")
    torch.testing.assert_close(blurred.mean((1, 2)), image.mean((1, 2)))
    # Gaussian smoothing with sigma 5 divides white noise by 2 sigma √π.
    assert blurred[:, 20:-20, 20:-20].std() == pytest.approx(image.std() / 17.7, rel=0.25)
