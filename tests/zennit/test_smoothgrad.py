import pytest
import torch
from torch import nn
from zennit.attribution import SmoothGrad

import xaibench
from explaining import Then, assert_same
from support import linear_net, small_net, smooth_images

IMAGE = smooth_images(1)


def test_agrees_with_zennit():
    class Direct(xaibench.Explainer):
        name = "smoothgrad"  # for the same draws

        def explain(self, case):
            method = SmoothGrad(net, noise_level=0.3, n_iter=8)
            return method(case.image[None], torch.eye(3)[[1]])[1]

    net = small_net()
    (found,) = xaibench.explain(net, IMAGE, "smoothgrad", samples=8, noise=0.3, target=1)
    assert_same(found.values, xaibench.explain(net, IMAGE, Direct)[0].values)


def test_the_smoothed_gradient_of_a_cube_gains_the_noises_variance():
    net = nn.Sequential(Then(lambda x: x**3 / 3), linear_net(torch.ones(2, 3, 24, 24)))
    (found,) = xaibench.explain(net, IMAGE, "smoothgrad", samples=200, noise=0.5)
    variance = (0.5 * (IMAGE.max() - IMAGE.min())) ** 2
    assert (found.values - IMAGE[0] ** 2).mean().item() == pytest.approx(variance.item(), rel=0.03)
