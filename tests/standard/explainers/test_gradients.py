import captum.attr
import pytest
import torch

import xaibench
from support import linear_net, small_net, smooth_images


def test_gradient_of_a_linear_model_is_its_weight_over_the_std():
    weights, images = torch.randn(3, 3, 8, 10), smooth_images(1, (8, 10))
    (made,) = xaibench.explain(linear_net(weights), images, "gradient", target=2, mean=0.4, std=0.5)
    torch.testing.assert_close(made.values, weights[2] / 0.5)
    size = weights[2].abs().mean(0)
    torch.testing.assert_close(made.heat, (size - size.min()) / (size.max() - size.min()))
    assert made.kind == "sensitivity"


@pytest.mark.parametrize("scale", [1, 8])
def test_probability_gradient_matches_float64_also_when_the_softmax_saturates(scale):
    weights, images = torch.randn(3, 3, 8, 8) * 0.05, smooth_images(1, (8, 8))
    weights[0] += 0.04 * scale
    net = linear_net(weights)
    assert (net(images).softmax(1).max() == 1) == (scale == 8)
    (made,) = xaibench.explain(net, images, "gradient", output="probability")
    p = (weights.flatten(1).double() @ images.flatten().double()).softmax(0)
    expected = sum(p[0] * p[other] * (weights[0] - weights[other]).double() for other in (1, 2))
    assert (made.values.double() - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("output", ["logit", "probability"])
@pytest.mark.parametrize("baseline", ["black", 0.5])
def test_integrated_gradients_matches_captum(output, baseline):
    net, images = small_net(), smooth_images(1, (20, 28))
    options = {"steps": 30, "baseline": baseline, "output": output}
    (made,) = xaibench.explain(
        net, images, "integrated-gradients", target=1, mean=0.5, std=0.2, **options
    )

    def forward(x):
        logits = net((x - 0.5) / 0.2)
        return logits if output == "logit" else logits.softmax(1)

    expected, delta = captum.attr.IntegratedGradients(forward).attribute(
        images, 0.0 if baseline == "black" else baseline, 1, None, 30, "riemann_right",
        return_convergence_delta=True,
    )  # fmt: skip
    assert (made.values - expected[0]).norm() < 1e-3 * expected.norm()
    assert made.details["completeness_error"] == pytest.approx(abs(float(delta)), abs=1e-3)


def test_a_black_image_has_integrated_gradients_of_exactly_zero():
    black = torch.zeros(1, 3, 16, 16)
    (made,) = xaibench.explain(small_net(), black, "integrated-gradients", mean=0.5, std=0.2)
    assert not made.values.any()
    assert not made.heat.any()
