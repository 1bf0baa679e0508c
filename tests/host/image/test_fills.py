import pytest
import torch

import xaibench
from support import linear_net, smooth_images
from xaibench.image import filled


def covered(fill, channels="rgb", **options):
    """What a network is given at the end of a deletion curve."""
    net = linear_net(torch.randn(2, 1 if channels == "grey" else 3, 24, 24))
    seen = []

    class Cover(xaibench.Explainer):
        name = "cover"
        fill: xaibench.image.Fill

        def explain(self, case):
            seen.append(case.model.module.normalise(case.filled(self.fill)[None])[0])
            return case.image

    xaibench.explain(net, smooth_images(1), Cover, fill=fill, channels=channels, **options)
    return seen[0]


@pytest.mark.parametrize(
    ("channels", "mean"), [("rgb", [0.2, 0.4, 0.7]), ("bgr", [0.2, 0.4, 0.7]), ("grey", 0.3)]
)
def test_the_network_gets_the_normalised_zero_as_zero(channels, mean):
    assert covered("normalised-zero", channels, mean=mean, std=0.2).abs().max() < 1e-6


def test_a_colour_is_rgb():
    assert covered([1, 0.5, 0])[:, 3, 4].tolist() == [1, 0.5, 0]


def test_a_blur_has_the_width_that_it_is_given():
    point = torch.zeros(3, 41, 41)
    point[:, 20, 20] = 1
    spread = filled(
        point, xaibench.resolve("metric", {"use": "deletion", "fill": {"blur": 3}}).fill
    )
    variance = (spread[0].sum(0) * torch.arange(-20, 21) ** 2).sum()
    assert variance == pytest.approx(9, rel=0.01)


@pytest.mark.parametrize(
    ("fill", "said"),
    [
        ([255, 0, 0], "less than or equal to 1"),
        ([0.1, 0.2], "but got"),
        ({"blur": 0}, "greater than 0"),
        ({"blur": 2, "window": 4}, "odd"),
        ({"sigma": 2}, "Unknown key 'sigma'"),
        ("zero", "normalised-zero"),
    ],
)
def test_a_bad_fill_is_refused(fill, said):
    with pytest.raises(xaibench.InputError, match=said):
        xaibench.resolve("metric", {"use": "deletion", "fill": fill})
