import math

import pytest
import torch
from scipy import stats

import xaibench
from support import small_net, smooth_images


@pytest.mark.parametrize("name", ["random", "edges"])
def test_controls_ignore_the_model(name):
    images = smooth_images(1)
    first, second = (xaibench.explain(small_net(seed=seed), images, name)[0] for seed in (0, 1))
    assert torch.equal(first.values, second.values)


def test_random_is_uniform_and_differs_between_images():
    first, second = xaibench.explain(small_net(), smooth_images(2, (64, 64)), "random")
    assert stats.kstest(first.values.flatten(), "uniform").pvalue > 0.01
    assert abs(stats.pearsonr(first.values.flatten(), second.values.flatten())[0]) < 0.06


def test_edges_of_a_step():
    image, expected = torch.zeros(3, 8, 8), torch.zeros(1, 8, 8)
    image[:, :, 4:], expected[:, :, 3:5] = 1, 1 / math.sqrt(2)
    torch.testing.assert_close(xaibench.explain(small_net(), image, "edges")[0].values, expected)
