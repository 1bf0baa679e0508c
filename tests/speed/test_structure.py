"""A fast path ends at a step that it can't keep, even where a probe shows no difference."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import xaibench
from support import logit_gradient, smooth_images
from xaibench_speed import incremental

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
SIZE = (24, 24)
# No probe image reaches this value, so each limit below acts on the test's bright patch alone.
LIMIT = 3.0


class Net(nn.Module):
    """Two convolutions, with `step(self, x)` on the images before them."""

    def __init__(self, step, inner=None):
        super().__init__()
        self.step, self.inner, self.calls = step, inner, 0
        self.side, self.first = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 4, 3)
        self.second, self.head = nn.Conv2d(4, 4, 3), nn.Linear(4, 6)

    def forward(self, x):
        x = self.second(self.first(self.step(self, x)).relu())
        return self.head(x.square().mean((2, 3)))


class ClampsIfNeeded(nn.Module):
    def forward(self, x):
        return x.clamp_(max=LIMIT) if x.max() > LIMIT else x + 0


class ClipsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream.clamp(-0.1, 0.1)


def statement(_, x):
    x.clamp_(max=LIMIT)
    return x


def through_a_view(_, x):
    x[:, :2].clamp_(max=LIMIT)
    return x


def assignment_to_an_alias(_, x):
    alias = x
    alias -= (x - LIMIT).relu()
    return x


def view_in_one_layout(_, x):
    x.flatten(1).clamp_(max=LIMIT)
    return x


def after_a_convolution_read_it(net, x):
    return net.side(x) + x.clamp_(max=LIMIT)


def inside_a_layer(net, x):
    return net.inner(x) + x


def frozen_when_bright(_, x):
    with torch.no_grad():
        excess = (x - LIMIT).relu()
    return x + excess


def only_with_gradients(_, x):
    return x.clamp(max=LIMIT) if torch.is_grad_enabled() else x


def only_on_tensors(_, x):
    return x.clamp(max=LIMIT) if isinstance(x, torch.Tensor) else x


def counting(net, x):
    net.calls += 1
    return x


def own_backward(_, x):
    return ClipsGradient.apply(x)


def harmless(net, x):
    y = functional.silu(net.side(x), inplace=True)
    y += x
    return y.clamp_(max=LIMIT)


@pytest.mark.parametrize(
    ("step", "forward", "gradients"),
    [
        (statement, "fast layers", "fast layers"),
        (through_a_view, "fast layers", "fast layers"),
        (assignment_to_an_alias, "fast layers", "fast layers"),
        (view_in_one_layout, "plain", "plain"),
        (inside_a_layer, "fast layers", "fast layers"),
        (frozen_when_bright, "fast layers", "fast layers"),
        (only_with_gradients, "fast layers", "fast layers"),
        (only_on_tensors, "fast layers", "fast layers"),
        (counting, "fast layers", "fast layers"),
        (own_backward, "fast layers", "fast layers"),
        (after_a_convolution_read_it, "fused, incremental", None),
        (harmless, "fused, incremental", "fused, incremental"),
    ],
)
def test_results_are_those_of_the_network_itself(step, forward, gradients, monkeypatch):
    monkeypatch.setattr(incremental, "LEAST_WORK", 0)
    net = Net(step, ClampsIfNeeded()).eval().requires_grad_(False)
    network = xaibench.Network(net, xaibench.Preprocessing(size=SIZE, mean=0, std=1))
    model = xaibench.predictor(network, torch.device("cpu"))
    image = smooth_images(1, SIZE)[0]
    bright = image.clone()
    bright[:, 4:9, 5:11] = 40
    segments = (torch.arange(24)[:, None] // 12) * 2 + torch.arange(24) // 12
    kept = torch.rand(120, 4) < 0.5
    kept[0] = False  # the mixture that is checked shows nothing bright
    with torch.no_grad(), model.working_on(image):
        torch.testing.assert_close(model(bright[None]), net(bright[None].clone()))
        mixed = torch.where(kept[:, None, segments], bright, image)
        torch.testing.assert_close(model.mixtures(bright, image, segments, kept), net(mixed))
    assert model.fast_path.names["forward"] == forward
    if gradients:
        expected = logit_gradient(lambda x: net(x.clone()), bright[None], 5)
        torch.testing.assert_close(model.gradient(bright[None], 5), expected)
        assert model.fast_path.names["gradients"] == gradients


def test_a_backward_hook_is_kept():
    net = Net(lambda _, x: x).eval()
    net.second.register_full_backward_hook(lambda _, given, __: (given[0].clamp(-0.01, 0.01),))
    network = xaibench.Network(net, xaibench.Preprocessing(size=SIZE, mean=0, std=1))
    images = 40 * smooth_images(1, SIZE)
    found = xaibench.predictor(network, torch.device("cpu")).gradient(images, 1)
    torch.testing.assert_close(found, logit_gradient(net, images, 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("explainer", ["gradient", "integrated-gradients", "grad-cam"])
def test_a_quantised_branch_beside_a_float_one_has_no_gradient(explainer):
    class Partly(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Conv2d(3, 2, 3), nn.Linear(2, 2)

        def forward(self, x):
            features = self.body(x).mean((2, 3))
            return features + self.head(features)

    net = torch.ao.quantization.quantize_dynamic(Partly(), {nn.Linear})
    with pytest.raises(xaibench.NotApplicable, match="quantised"):
        xaibench.explain(net, smooth_images(1, SIZE), explainer)
