import copy
import itertools
import warnings

import pytest
import timm
import torch
from torch import nn

import xaibench
from support import linear_net, livened, small_net, smooth_images


def scored(net, explainer, image=None, **options):
    image = smooth_images(1, (32, 32)) if image is None else image
    maps = xaibench.explain(net, image, explainer)
    return xaibench.score(net, image, maps, "model-randomisation", **options)[0]


def networks_seen(net, **options):
    """The weights and logits of the network itself, and then of each randomised one."""
    seen = []

    class Spy(xaibench.Explainer):
        name = "spy"

        def explain(self, case):
            weights = copy.deepcopy(case.model.network.module.state_dict())
            seen.append((weights, case.model(case.image[None])))
            return case.image

    assert scored(net, Spy(), **options) == pytest.approx(1)
    return seen


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


class Backwards(nn.Module):
    """Declares its layers in another order than it calls them."""

    def __init__(self):
        super().__init__()
        self.top = nn.Linear(4, 3)
        self.bottom = nn.Conv2d(3, 4, 3)
        self.middle = nn.BatchNorm2d(4)

    def forward(self, images):
        return self.top(self.middle(self.bottom(images)).relu().mean((2, 3)))


def test_layers_are_randomised_from_the_top_in_call_order_and_stay_so():
    weights = [state for state, _ in networks_seen(Backwards(), steps=3)]
    assert [changed(*pair) for pair in itertools.pairwise(weights)] == [
        {"top.weight", "top.bias"},
        {"middle.weight", "middle.bias", "middle.running_mean", "middle.running_var"},
        {"bottom.weight", "bottom.bias"},
    ]


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(small_net())


def attention():
    layer = nn.TransformerEncoderLayer(32, 2, 16, batch_first=True)
    return nn.Sequential(nn.Flatten(1, 2), layer, nn.Flatten(), nn.Linear(96 * 32, 3))


NETWORKS = {
    "vit": lambda: timm.create_model("test_vit", img_size=32, num_classes=3),
    "resnet": lambda: livened(timm.create_model("test_resnet", num_classes=3)),
    "efficientnet": lambda: livened(timm.create_model("efficientnet_b0", num_classes=3)),
    "convnext": lambda: timm.create_model("test_convnext", num_classes=3),
    "softmax": lambda: nn.Sequential(small_net(), nn.Softmax(1)),
    "torch's attention": attention,
    "torchscript": scripted,
}


@pytest.mark.parametrize("build", NETWORKS.values(), ids=NETWORKS)
def test_every_weight_token_and_statistic_changes_and_the_signal_survives(build):
    net = build()
    untouched = copy.deepcopy(net.state_dict())
    (before, logits), *_, (after, random_logits) = networks_seen(net, steps=2)
    assert changed(before, after) == {n for n, t in before.items() if t.is_floating_point()}
    assert 0.1 < random_logits.norm() / logits.norm() < 10
    assert not changed(untouched, net.state_dict())


@pytest.mark.parametrize("similarity", ["spearman", "ssim"])
@pytest.mark.parametrize("control", ["edges", "random"])
def test_a_map_that_ignores_the_model_scores_one(control, similarity):
    assert scored(small_net(), control, similarity=similarity) == pytest.approx(1)


def test_the_gradient_of_a_linear_model_keeps_nothing():
    score = scored(linear_net(torch.randn(3, 3, 32, 32)), "gradient")
    assert score.details["share"] == [1]
    assert score < 3 / 32  # three standard errors of a rank correlation over 32×32 pixels


def test_guided_backprop_ignores_the_upper_layers_more_than_the_gradient_does():
    stages = [(nn.Conv2d(n, 24, 3, padding=1), nn.ReLU()) for n in (3, 24, 24, 24, 24, 24)]
    net = nn.Sequential(*sum(stages, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 3))
    for convolution, _ in stages:
        nn.init.kaiming_normal_(convolution.weight)
    guided, gradient = (
        scored(net, name, torch.rand(3, 32, 32), steps=2).details["similarity"][0]
        for name in ("guided-backprop", "gradient")
    )
    assert guided > gradient + 0.2


def test_the_score_is_the_mean_rank_correlation_and_a_blank_map_counts_as_zero():
    ramp = torch.arange(1.0, 5).view(2, 2)
    # Swapping two neighbouring ranks of four gives 1 − 6·2 / (4·15).
    maps = iter([ramp, torch.tensor([[2.0, 1], [3, 40]]), 5 - ramp, 0 * ramp])

    class Scripted(xaibench.Explainer):
        name = "scripted"

        def explain(self, case):
            return next(maps)

    score = scored(small_net(), Scripted(), torch.rand(3, 2, 2), steps=3)
    assert score.details["similarity"] == pytest.approx([0.8, -1, 0])
    assert score == pytest.approx(0.6)


def test_the_score_depends_on_the_seed_and_not_on_other_photos():
    net, images = small_net(), smooth_images(2)
    maps = xaibench.explain(net, images, "gradient")
    both = xaibench.score(net, images, maps, "model-randomisation")
    assert scored(net, "gradient", images[1]) == pytest.approx(both[1], abs=1e-4)
    assert scored(net, "gradient", images[1], seed=1) != pytest.approx(both[1], abs=1e-4)


def test_a_model_without_weights_is_not_applicable():
    net = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    assert scored(net, "edges").status == "not-applicable"
