import torch
from torch.nn.functional import interpolate

import xaibench
from explaining import assert_same
from support import linear_net, small_net, smooth_images


def test_agrees_with_masks_made_one_by_one():
    class Looped(xaibench.Explainer):
        name = "rise"  # for the same draws

        def explain(self, case):
            grids = torch.rand(30, 1, 1, 4, 4, generator=case.generator) < 0.3
            shifts = [torch.randint(side, (30,), generator=case.generator) for side in (5, 7)]
            masks = torch.stack(
                [
                    interpolate(grid.float(), (25, 35), mode="bilinear")[0, :, y:, x:][:, :18, :26]
                    for grid, y, x in zip(grids, *shifts, strict=True)
                ]
            )
            scores = net(case.image * masks).softmax(1)[:, 1].view(-1, 1, 1, 1)
            return (scores * masks).sum(0) / masks.sum(0)

    net, image = small_net(), smooth_images(1, (18, 26))
    (expected,) = xaibench.explain(net, image, Looped)
    (found,) = xaibench.explain(net, image, "rise", samples=30, cells=4, keep=0.3, target=1)
    assert_same(found.values - found.values.mean(), expected.values - expected.values.mean())
    assert_same(found.values, expected.values)


def test_a_network_that_ignores_the_image_gets_a_flat_map():
    net = linear_net(torch.zeros(3, 3, 24, 24))
    assert xaibench.explain(net, smooth_images(1), "rise", samples=50)[0].is_flat
