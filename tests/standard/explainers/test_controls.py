import math

import pytest
import torch
from scipy import stats

import xaibench
from support import small_net, smooth_images


@pytest.mark.parametrize("name", ["random", "edges", "centre", "blurred-edges"])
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


def test_the_smooth_controls():
    image = torch.zeros(3, 33, 49)
    image[:, 8, 40] = 1
    centre, blurred, edges = (
        xaibench.explain(small_net(), image, name)[0].values[0]
        for name in ("centre", "blurred-edges", "edges")
    )
    assert divmod(int(centre.argmax()), 49) == (16, 24)
    torch.testing.assert_close(centre, centre.flip(0, 1))
    assert divmod(int(blurred.argmax()), 49) == (8, 40)
    assert float(blurred.sum()) == pytest.approx(float(edges.sum()), rel=1e-4)
    assert blurred.max() < edges.max() / 3
