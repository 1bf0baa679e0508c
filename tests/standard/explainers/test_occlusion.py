import captum.attr
import pytest
import torch

import xaibench
from support import linear_net, small_net, smooth_images


def test_the_grid_matches_captum():
    net, images = small_net(), smooth_images(1, (24, 32))
    (made,) = xaibench.explain(net, images, "occlusion", patch=8, stride=8, target=0)
    expected = captum.attr.Occlusion(lambda x: (net(x).softmax(1) + 1e-8).log()).attribute(
        images, (3, 8, 8), (3, 8, 8), images.mean((2, 3), keepdim=True).expand_as(images), 0
    )
    assert expected.max() > 0.01
    torch.testing.assert_close(
        made.details["grid"], expected[0, 0, ::8, ::8].clamp(min=0), atol=1e-5, rtol=0
    )


def test_the_last_window_is_flush_and_each_cell_lands_on_its_windows_centre():
    net, images = small_net(), smooth_images(1, (17, 22))
    (made,) = xaibench.explain(net, images, "occlusion", patch=7, stride=6, target=1)
    tops, lefts = [0, 6, 10], [0, 6, 12, 15]
    for row, top in enumerate(tops):
        for column, left in enumerate(lefts):
            hidden = images.clone()
            hidden[..., top : top + 7, left : left + 7] = images.mean((2, 3), keepdim=True)
            before, after = net(torch.cat([images, hidden])).detach().log_softmax(1)[:, 1]
            drop = pytest.approx(max(0, float(before - after)), abs=1e-5)
            assert made.details["grid"][row, column] == drop
            assert made.values[0, top + 3, left + 3] == drop
    assert made.values.min() >= 0
    assert made.heat.max() == 1


def test_the_map_peaks_on_the_only_pixels_that_matter():
    weights, images = torch.zeros(2, 3, 32, 48), torch.zeros(1, 3, 32, 48)
    weights[0, :, 24:, :8], images[..., 24:, :8] = 0.01, 1
    (made,) = xaibench.explain(linear_net(weights), images, "occlusion", patch=8, stride=4)
    row, column = divmod(int(made.heat.argmax()), 48)
    assert row >= 24
    assert column < 8
    assert not made.heat[:12].any()


def test_a_uniform_image_gives_a_flat_map():
    (made,) = xaibench.explain(
        small_net(), torch.full((1, 3, 64, 64), 0.3), "occlusion", patch=8, stride=4
    )
    assert not made.values.any()
