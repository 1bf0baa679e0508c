import pytest
import torch
from torch import nn

import xaibench
from support import small_net, smooth_images

NAMES = ["guided-backprop", "deconvnet"]


@pytest.mark.filterwarnings("ignore:Setting backward hooks", "ignore:Input Tensor")
@pytest.mark.parametrize(
    ("name", "theirs"), [("guided-backprop", "GuidedBackprop"), ("deconvnet", "Deconvolution")]
)
def test_agrees_with_captum(name, theirs):
    method = getattr(pytest.importorskip("captum.attr"), theirs)
    net, images = small_net(), smooth_images()
    maps = xaibench.explain(net, images, name, target=1, mean=0.5, std=0.25)
    expected = method(net).attribute((images - 0.5) / 0.25, target=1) / 0.25
    torch.testing.assert_close(torch.stack([one.values for one in maps]), expected)


@pytest.mark.parametrize(
    ("name", "expected"), [("guided-backprop", [2.0, 0, 0]), ("deconvnet", [2.0, -3, 0])]
)
def test_a_hand_worked_case(name, expected):
    # The three units are: active with a positive weight, inactive, and active with a negative one.
    first, last = nn.Linear(3, 3, bias=False), nn.Linear(3, 2, bias=False)
    first.weight.data = torch.diag(torch.tensor([1.0, -1, 1]))
    last.weight.data = torch.tensor([[2.0, 3, -4], [0, 0, 0]])
    net = nn.Sequential(nn.Flatten(), first, nn.ReLU(), last)
    (found,) = xaibench.explain(net, torch.ones(1, 3, 1, 1), name, target=0)
    assert found.values.flatten().tolist() == expected


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("activation", "named"),
    [(nn.SiLU, "silu"), (nn.GELU, "gelu"), (nn.ReLU6, "hardtanh"), (nn.Identity, "none")],
)
def test_other_activations_are_not_applicable(name, activation, named):
    with pytest.raises(xaibench.NotApplicable, match=named):
        xaibench.explain(small_net(activation=activation), smooth_images(1), name)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The .grad attribute")
@pytest.mark.parametrize("name", NAMES)
def test_relus_hidden_in_torchscript_are_not_skipped(name):
    net = small_net()
    partly = nn.Sequential(torch.jit.script(net[:3]), net[3:])
    with pytest.raises(xaibench.NotApplicable, match="TorchScript"):
        xaibench.explain(partly, smooth_images(1), name)
