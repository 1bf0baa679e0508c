import copy

import pytest
import timm
import torch
import torchvision
from timm.layers import BatchNormAct2d
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet
from zennit.attribution import Gradient
from zennit.composites import COMPOSITES
from zennit.torchvision import ResNetCanonizer

import xaibench
from explaining import Then, assert_same
from support import linear_net, livened, small_net, smooth_images

IMAGE = smooth_images(1, (32, 32))
ALL_COMPOSITES = [name.replace("_", "-") for name in COMPOSITES if name.startswith("epsilon")]


def explained(net, name="lrp", image=IMAGE, **options):
    return xaibench.explain(net, image, name, **{"target": 1, "mean": 0.5, "std": 0.25} | options)[
        0
    ]


def by_zennit(net, composite, start):
    def seed(logits):
        return start(logits.detach()) * (torch.arange(logits.shape[1]) == 1)

    with Gradient(copy.deepcopy(net), composite) as attributor:
        return attributor((IMAGE - 0.5) / 0.25, seed)[1][0]


class NarrowResNet(ResNet):
    def _make_layer(self, block, planes, *rest, **options):
        return super()._make_layer(block, planes // 16, *rest, **options)


def torchvision_resnet(block=BasicBlock):
    net = NarrowResNet(block, [1, 2, 1, 1])
    net.fc = nn.Linear(32 * block.expansion, 3)
    return livened(net)


@pytest.mark.parametrize("biases", [True, False])
@pytest.mark.parametrize("name", ALL_COMPOSITES)
def test_lrp_agrees_with_zennit_on_the_resnet_that_it_can_canonize(name, biases):
    net, box = torchvision_resnet(), {"low": -2.0, "high": 2.0} if "box" in name else {}
    composite = COMPOSITES[name.replace("-", "_")](
        canonizers=[ResNetCanonizer()], zero_params=None if biases else "bias", **box
    )
    expected = by_zennit(net, composite, lambda logits: logits)
    assert_same(explained(net, composite=name, biases=biases).values, expected)


def test_excitation_backprop_agrees_with_zennit():
    net = torchvision_resnet(Bottleneck)
    composite = COMPOSITES["excitation_backprop"](
        zero_params="bias", canonizers=[ResNetCanonizer()]
    )
    expected = by_zennit(net, composite, torch.ones_like)
    assert_same(explained(net, "excitation-backprop").values, expected)


def test_on_a_linear_network_relevance_is_input_times_weight():
    weights = torch.randn(2, 3, 32, 32)
    found = explained(linear_net(weights))
    assert_same(found.values, weights[1] * (IMAGE[0] - 0.5) / 0.25)


def test_excitation_follows_only_the_positive_weights():
    weights = torch.randn(2, 3, 32, 32)
    exciting = weights[1].clamp(min=0) * IMAGE[0]
    found = explained(linear_net(weights), "excitation-backprop", mean=0, std=1)
    assert_same(found.values, exciting / exciting.sum())


def narrow_timm(name, **options):
    return timm.create_model(name, num_classes=3, **options)


NETWORKS = {
    "torchvision basic": torchvision_resnet,
    "torchvision bottleneck": lambda: torchvision_resnet(Bottleneck),
    "torchvision densenet": lambda: torchvision.models.DenseNet(4, (2, 2), 8, num_classes=3),
    "torchvision mobilenet": lambda: torchvision.models.mobilenet_v3_small(width_mult=0.2),
    "torchvision shufflenet": lambda: torchvision.models.ShuffleNetV2([2, 1, 1], [8] * 5, 3),
    "timm resnet18": lambda: narrow_timm("resnet18", channels=(8, 8, 16, 16)),
    "timm resnet50": lambda: narrow_timm("resnet50", channels=(4, 4, 8, 8), layers=(2, 1, 1, 1)),
    "timm seresnet": lambda: narrow_timm("seresnet18", channels=(8, 8, 8, 8)),
    "timm efficientnet": lambda: narrow_timm("test_efficientnet"),
}


def without_biases(net):
    for key, tensor in livened(net).state_dict().items():
        if key.endswith(("bias", "running_mean")):
            tensor.zero_()
    return net


def exciting(net):
    """Mostly positive weights. The z+ rule loses what reaches a unit that nothing excites, which
    is common in networks this narrow; and they keep activations well above zennit's stabiliser."""
    for weight in net.parameters():
        if weight.ndim > 1:
            weight.data.uniform_(-0.2, 1).div_(weight.data.abs().flatten(1).sum(1).mean() / 2)
    return net


@pytest.mark.parametrize("biases", ["the network has none", "they are left out"])
@pytest.mark.parametrize("network", NETWORKS)
def test_relevance_is_conserved(network, biases):
    net, left_out = exciting(livened(NETWORKS[network]())), biases == "they are left out"
    logit = (net if left_out else without_biases(net))(IMAGE)[0, 1].item()
    found = explained(net, mean=0, std=1, biases=not left_out)
    assert found.values.sum().item() == pytest.approx(logit, rel=0.01)
    assert found.details == pytest.approx({"start": logit, "arrived": logit}, rel=0.01)


def test_relevance_is_conserved_in_a_timm_resnet_of_full_width():
    net = livened(narrow_timm("resnet18"))
    logit = net((IMAGE - 0.5) / 0.25)[0, 1].item()
    assert explained(net, biases=False).values.sum().item() == pytest.approx(logit, rel=0.01)


@pytest.mark.parametrize("network", ["torchvision basic", "timm resnet18", "timm resnet50"])
def test_the_epsilon_rule_is_input_times_gradient_under_relu(network):
    net = livened(NETWORKS[network]())
    found = explained(net, composite="epsilon", epsilon=1e-9, mean=0, std=1)
    assert_same(found.values, explained(net, "input-x-gradient", mean=0, std=1).values, 0.01)


def test_relevance_that_diverges_without_biases_is_undefined():
    # The unit's inputs cancel, so it is active through its bias alone.
    net = nn.Sequential(nn.Flatten(), nn.Linear(3, 1), nn.ReLU(), nn.Linear(1, 2, bias=False))
    net[1].load_state_dict({"weight": torch.tensor([[1.0, -1, 0]]), "bias": torch.ones(1)})
    net[3].weight.data.fill_(2)
    options = {"image": torch.ones(3, 1, 1), "composite": "epsilon", "mean": 0, "std": 1}
    assert explained(net, **options).values.flatten() == pytest.approx([2, -2, 0], abs=1e-4)
    with pytest.raises(xaibench.Undefined, match="diverges"):
        explained(net, biases=False, **options)


@pytest.mark.parametrize(("activation", "arriving"), [(nn.ReLU, 1), (nn.SiLU, 0.731)])
def test_z_plus_loses_what_reaches_a_unit_that_nothing_excites(activation, arriving):
    # The second unit is only inhibited. SiLU leaves it at −0.269, which the last layer turns round.
    first, last = nn.Conv2d(3, 2, 1, bias=False), nn.Linear(2, 2, bias=False)
    first.weight.data = torch.tensor([[1.0, 0, 0], [-1, 0, 0]]).view(2, 3, 1, 1)
    last.weight.data = torch.tensor([[0.0, 0], [1, -1]])
    net = nn.Sequential(first, activation(), nn.Flatten(), last)
    found = explained(net, image=torch.ones(3, 1, 1), composite="epsilon-plus", mean=0, std=1)
    assert found.details == pytest.approx({"start": 1, "arrived": arriving}, abs=1e-3)


def test_a_dense_layer_written_as_a_convolution_gets_the_dense_rule():
    net, twin = small_net(), small_net()
    twin.insert(7, nn.Conv2d(8, 3, 2))
    twin[7].load_state_dict({"weight": net[9].weight.view(3, 8, 2, 2), "bias": net[9].bias})
    assert_same(explained(twin[:9]).values, explained(net).values)


def test_a_timm_resnet_gets_the_map_of_its_torchvision_twin():
    twin, net = (
        torchvision_resnet(),
        narrow_timm("resnet18", channels=(4, 8, 16, 32), layers=(1, 2, 1, 1)),
    )
    net.load_state_dict(twin.state_dict())
    assert_same(explained(net).values, explained(twin).values)


class OutOfOrder(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.second, self.wrong_norm, self.first, self.norm = net[3], net[1], net[0], net[4]
        self.rest = net[5:]

    def forward(self, images):
        return self.rest(self.norm(self.second(self.wrong_norm(self.first(images)).relu())))


def with_norms(make, keep_relu):
    def twin(net):
        for place in (1, 4):
            norm = make(net[place].num_features)
            norm.load_state_dict(net[place].state_dict())
            net[place], net[place + 1] = norm, nn.ReLU() if keep_relu else nn.Identity()
        return net

    return twin


@pytest.mark.parametrize("name", ["lrp", "excitation-backprop"])
@pytest.mark.parametrize(
    "twin",
    [
        OutOfOrder,
        with_norms(BatchNormAct2d, False),
        with_norms(torchvision.ops.FrozenBatchNorm2d, True),
    ],
    ids=["out of order", "BatchNormAct2d", "frozen"],
)
def test_batch_norm_is_merged_however_it_is_written(name, twin):
    net = small_net()
    net[1].weight.data[::2] *= -1  # an unmerged norm would then give other relevance
    merged = copy.deepcopy(net)
    for place in (0, 3):
        merged[place] = nn.utils.fuse_conv_bn_eval(net[place], net[place + 1])
        merged[place + 1] = nn.Identity()
    assert_same(explained(twin(net), name).values, explained(merged, name).values)


def test_the_box_follows_normalisation_inside_the_network():
    inside = nn.Sequential(Then(lambda images: (images - 0.5) / 0.25), small_net())
    found = explained(inside, composite="epsilon-gamma-box", mean=0, std=1)
    assert_same(found.values, explained(small_net(), composite="epsilon-gamma-box").values)


def test_pixels_that_the_network_masks_get_nothing():
    found = explained(nn.Sequential(Then(lambda x: x * (torch.arange(32) < 16)), small_net()))
    assert found.values[..., :16].any()
    assert not found.values[..., 16:].any()


def test_a_grey_network_keeps_the_relevance_of_black_pixels():
    net = without_biases(small_net(channels=1))
    image = IMAGE * (torch.arange(32) < 16)
    found = explained(net, image=image, channels="grey")
    assert found.details["arrived"] == pytest.approx(found.details["start"], rel=1e-3)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, given):
        return given * given.sigmoid()

    @staticmethod
    def backward(ctx, slope):
        return slope


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (nn.GroupNorm(2, 6), "group_norm"),
        (nn.BatchNorm2d(6, track_running_stats=False), "batch_norm"),
        (Then(lambda x: x * x.mean(1, keepdim=True)), "mul"),
        (Then(lambda x: 1 / (x.relu() + 1)), "div"),
        (Then(Swish.apply), "custom autograd function"),
    ],
)
def test_a_step_without_a_rule_is_named(step, named):
    net = small_net()
    net[1] = step
    with pytest.raises(xaibench.NotApplicable, match=named):
        explained(net)


def test_canonizing_that_changes_the_logits_is_noticed():
    noisy = nn.Sequential(small_net(), Then(lambda logits: logits + logits.requires_grad))
    with pytest.raises(xaibench.NotApplicable, match="changes its logits"):
        explained(noisy)


def test_transformers_and_signed_activations():
    with pytest.raises(xaibench.NotApplicable, match=r"layer_norm.*leave `composite` out"):
        explained(narrow_timm("test_vit", img_size=32), composite="epsilon-plus")
    with pytest.raises(xaibench.NotApplicable, match="silu"):
        explained(small_net(activation=nn.SiLU), "excitation-backprop")
