"""Published protocols, each against a plain implementation that works on normalised inputs."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import xaibench
from support import linear_net, small_net, smooth_images

NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def normalised(image):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in NORMALISATION.values())
    return (image - mean) / std


@torch.no_grad()
def rise_curve(net, image, saliency, inserts):
    """The predicted class's probability, before and after each step of 224 pixels."""
    whole = normalised(image)
    if inserts:
        impulse = np.zeros((11, 11), np.float32)
        impulse[5, 5] = 1
        kernel = torch.from_numpy(gaussian_filter(impulse, 5)).expand(3, 1, 11, 11)
        shown, source = torch.conv2d(whole[None], kernel, padding=5, groups=3)[0], whole
    else:
        shown, source = whole.clone(), torch.zeros_like(whole)
    predicted = net(whole[None]).argmax()
    hottest_first = np.argsort(saliency.numpy().ravel(), kind="stable")[::-1].copy()
    curve = [net(shown[None]).softmax(1)[0, predicted].item()]
    for pixels in hottest_first.reshape(-1, 224):
        rows, columns = np.divmod(pixels, 224)
        shown[:, rows, columns] = source[:, rows, columns]
        curve.append(net(shown[None]).softmax(1)[0, predicted].item())
    return np.array(curve)


@pytest.mark.parametrize("name", ["rise-deletion", "rise-insertion"])
def test_rises_protocol(name):
    # Linear in every pixel, so that the border and the order of ties count.
    net, image = linear_net(torch.randn(3, 3, 224, 224) / 300), torch.rand(3, 224, 224)
    saliency = (torch.randn(224, 224) * 500).round().clamp(min=-200)
    made = xaibench.Attribution(saliency[None], heat_rule="signed")
    (score,) = xaibench.score(net, image, made, name, **NORMALISATION)
    expected = rise_curve(net, image, saliency, inserts=name == "rise-insertion")
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(score.details["curve"], expected, rtol=0, atol=1e-5)
    assert score == pytest.approx((expected[1:] + expected[:-1]).mean() / 2, abs=1e-5)


def test_least_relevant_first_by_hand():
    weights = torch.zeros(2, 3, 2, 2)
    weights[0] = torch.tensor([[4.0, 3], [2, 1]]) / 30
    for name, logits in [
        ("deletion-lerf", [1, 0.9, 0.7, 0.4, 0]),
        ("insertion-lerf", [0, 0.1, 0.3, 0.6, 1]),
    ]:
        (score,) = xaibench.score(linear_net(weights), torch.ones(3, 2, 2), [weights[0]], name)
        np.testing.assert_allclose(score.details["curve"], torch.tensor(logits).sigmoid(), 1e-6)


@pytest.mark.parametrize("fill", ["black", "normalised-zero"])
def test_average_drop_and_increase(fill):
    net, images, maps = small_net(), smooth_images(12), smooth_images(12, seed=1)[:, 0]
    heat = (maps / maps.amax((1, 2), keepdim=True))[:, None]
    faded = normalised(images * heat) if fill == "black" else normalised(images) * heat
    targets = torch.arange(12) % 3
    with torch.no_grad():
        before, after = (net(x).softmax(1)[range(12), targets] for x in (normalised(images), faded))
    drop, increase = (
        xaibench.score(net, images, maps, name, fill=fill, target=targets, **NORMALISATION)
        for name in ("average-drop", "average-increase")
    )
    np.testing.assert_allclose(drop, (before - after).relu() / before, atol=1e-5)
    assert increase == (after > before).tolist()
    assert 0 < sum(increase) < 12
