import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from zennit.attribution import SmoothGrad

import xaibench
from explaining import Then, assert_same
from support import linear_net, small_net, smooth_images

IMAGE = smooth_images(1)


def explained(net, name, **options):
    return xaibench.explain(net, IMAGE, name, target=1, **options)[0].values


def test_input_x_gradient_agrees_with_captum():
    method = pytest.importorskip("captum.attr").InputXGradient(small_net())
    expected = method.attribute(IMAGE.clone().requires_grad_(), 1)[0]
    assert_same(explained(small_net(), "input-x-gradient"), expected)


def test_smoothgrad_agrees_with_zennit():
    class Direct(xaibench.Explainer):
        name = "smoothgrad"  # for the same draws

        def explain(self, case):
            method = SmoothGrad(net, noise_level=0.3, n_iter=8)
            return method(case.image[None], torch.eye(3)[[1]])[1]

    net = small_net()
    assert_same(explained(net, "smoothgrad", samples=8, noise=0.3), explained(net, Direct))


def test_the_smoothed_gradient_of_a_cube_gains_the_noises_variance():
    net = nn.Sequential(Then(lambda x: x**3 / 3), linear_net(torch.ones(2, 3, 24, 24)))
    found = explained(net, "smoothgrad", samples=200, noise=0.5)
    variance = (0.5 * (IMAGE.max() - IMAGE.min())) ** 2
    assert (found - IMAGE[0] ** 2).mean().item() == pytest.approx(variance.item(), rel=0.03)


def test_vargrad_of_a_square_is_the_noises_variance():
    weights = torch.rand(2, 3, 24, 24) + 1
    net = nn.Sequential(Then(lambda x: x**2 / 2), linear_net(weights))
    expected = (weights[1] * 0.2 * (IMAGE.max() - IMAGE.min())) ** 2
    ratio = explained(net, "vargrad", samples=400, noise=0.2) / expected
    assert ratio.mean() == pytest.approx(1, abs=0.01)
    assert ratio.std() == pytest.approx((2 / 400) ** 0.5, rel=0.1)


def test_vargrad_of_a_linear_network_is_zero():
    assert not explained(linear_net(torch.randn(2, 3, 24, 24)), "vargrad", samples=5).any()


def blurred(sigma):
    def blur(pixels):
        return gaussian_filter(pixels, (0, 0, sigma, sigma), mode="constant", truncate=8)

    return torch.from_numpy(blur(IMAGE.numpy()) / blur(np.ones_like(IMAGE.numpy())))


def test_blur_ig_on_a_linear_network():
    weights = torch.randn(2, 3, 24, 24)
    found = explained(linear_net(weights), "blur-ig", steps=3, sigma=0.25)
    assert_same(found, weights[1] * (IMAGE - blurred(6))[0])


def test_blur_ig_sums_to_the_logits_change():
    net = small_net(activation=nn.Softplus)
    change = (net(IMAGE) - net(blurred(6)))[0, 1].item()
    assert explained(net, "blur-ig", sigma=0.25).sum() == pytest.approx(change, rel=0.01)
