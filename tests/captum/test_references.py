import pytest
import timm
import torch
from torch import nn

import xaibench
from explaining import Then, assert_same
from support import linear_net, livened, small_net, smooth_images

attr = pytest.importorskip("captum.attr")
pytestmark = pytest.mark.filterwarnings("ignore:Setting forward", "ignore:Input Tensor")
IMAGE, OTHERS = smooth_images(1, (32, 32)), smooth_images(3, (32, 32), seed=1)


def explained(net, name="deeplift", **options):
    return xaibench.explain(net, IMAGE, name, target=1, **options)[0]


def with_step(step):
    return small_net().insert(3, step)


def test_deeplift_and_deep_shap_agree_with_captum():
    # Without the copy, Captum's hooks on a ReLU's output and a pool's input clash.
    net = with_step(nn.Sequential(Then(torch.clone), nn.MaxPool2d(2)))
    expected = attr.DeepLift(net).attribute(IMAGE, torch.ones_like(IMAGE), 1)
    assert_same(explained(net, baseline="white").values, expected[0])
    expected = attr.DeepLiftShap(net).attribute(IMAGE, OTHERS, 1)
    assert_same(explained(net, "deep-shap", references=3, background=OTHERS).values, expected[0])


NETWORKS = {
    "resnet": lambda: timm.create_model("resnet18", channels=(8, 8, 8, 8)),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "gelu": lambda: small_net(activation=nn.GELU),
    "relu6": lambda: small_net(activation=nn.ReLU6),
    "written-out swish": lambda: small_net(activation=lambda: Then(lambda x: x * x.sigmoid())),
    "overlapping pool": lambda: with_step(nn.MaxPool2d(3, 2, 1)),
    "odd pool": lambda: with_step(nn.MaxPool2d((3, 2), (2, 3), (1, 0), 2, ceil_mode=True)),
    "global max pool": lambda: with_step(nn.AdaptiveMaxPool2d(1)),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_deeplift_sums_to_the_logits_change(network):
    net = livened(NETWORKS[network]())
    change = (net((IMAGE - 0.5) / 0.1) - net(torch.full_like(IMAGE, -5)))[0, 1].item()
    found = explained(net, mean=0.5, std=0.1)
    assert found.values.sum().item() == pytest.approx(change, rel=2e-3)
    assert found.details["score_change"] == pytest.approx(change, rel=2e-3)


@pytest.mark.parametrize("network", ["overlapping pool", "gelu"])
def test_captum_by_itself_does_not(network):
    method = attr.DeepLift(NETWORKS[network]())
    values, error = method.attribute(IMAGE * 4 - 2, -2.0, 1, return_convergence_delta=True)
    assert error.abs() > 0.01 * values.sum().abs()


def test_a_product_is_shared_by_shapley_values():
    net = nn.Sequential(Then(lambda x: x[:, :1] * x[:, 1:2]), linear_net(torch.ones(2, 1, 32, 32)))
    red, green, _ = IMAGE[0]
    expected = [(red - 1) * (green + 1) / 2, (green - 1) * (red + 1) / 2, 0 * red]
    assert_same(explained(net, baseline="white").values, torch.stack(expected))


@pytest.mark.parametrize(
    ("step", "reason"), [(nn.GroupNorm(2, 6), "group_norm"), (Then(torch.cos), "doesn't sum")]
)
def test_a_step_without_a_rule_is_not_applicable(step, reason):
    with pytest.raises(xaibench.NotApplicable, match=reason):
        explained(with_step(step), mean=0.5, std=0.25)


def test_gradient_shap_agrees_with_captum():
    class Direct(xaibench.Explainer):
        name = "gradient-shap"  # for the same draws

        def explain(self, case):
            return attr.GradientShap(net).attribute(case.image[None], OTHERS, 9, 0.1, target=1)

    net = small_net()
    found = explained(net, "gradient-shap", samples=9, noise=0.1, references=3, background=OTHERS)
    assert_same(found.values, explained(net, Direct).values)


def test_gradient_shap_in_unequal_portions(monkeypatch):
    monkeypatch.setattr("xaibench_captum.references._PIXELS_AT_ONCE", 4 * 32 * 32)
    weights = torch.randn(2, 3, 32, 32)
    options = {"samples": 9, "references": 1, "background": OTHERS}
    found = explained(linear_net(weights), "gradient-shap", **options)
    assert_same(found.values, weights[1] * (IMAGE[0] - OTHERS[0]))


@pytest.mark.parametrize("name", ["deeplift", "deep-shap"])
def test_reduced_precision_is_not_taken_for_a_missing_rule(name):
    reduced = explained(small_net(), name, precision="bfloat16")
    assert_same(reduced.values, explained(small_net(), name).values)


def test_the_image_is_no_reference_for_itself():
    with pytest.raises(xaibench.Undefined, match="image itself"):
        explained(small_net(), "gradient-shap", references=2)


def test_scaling_by_the_brightest_pixel_has_no_rule():
    net = nn.Sequential(Then(lambda x: x / x.max()), linear_net(torch.ones(2, 3, 32, 32)))
    with pytest.raises(xaibench.NotApplicable, match="doesn't sum"):
        explained(net, baseline=0.5)
