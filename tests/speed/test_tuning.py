"""The tuned path gives the plain module's results, or steps aside."""

import contextlib

import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import xaibench
from speed.helpers import classifier, needs_onednn
from support import livened, small_net, smooth_images
from xaibench_speed import incremental, mixtures, paths
from xaibench_speed.convolution import FastConv


def assert_matches_plain(model, patch=(5, 7)):
    """On whole images, on local changes anywhere, in the gradient and on mixtures."""
    height, width = model.preprocessing.size
    images = smooth_images(3, (height, width), seed=1)
    changed = images[:1].repeat(6, 1, 1, 1)
    corners = [
        (0, 0),
        (height - patch[0], width - patch[1]),
        (height // 2, 1),
        (3, width // 2),
        (height - 1, 2),
    ]
    for image, (top, left) in zip(changed, corners, strict=False):
        image[:, top : top + patch[0], left : left + patch[1]] = 1
    with model.working_on(images[0]):
        for batch in (images, changed, changed[1:2]):
            expected = model.module(batch).detach()
            assert (model(batch) - expected).abs().max() < 2e-5 * expected.abs().max()
        expected = xaibench.contracts.class_gradient(model.module, model.task, images, 0, "logit")
        assert (model.gradient(images, 0) - expected).norm() <= 1e-2 * expected.norm()
    assert_mixtures_match_plain(model, *images[:2])


def assert_mixtures_match_plain(model, image, cover):
    rows, columns = torch.meshgrid(*map(torch.arange, image.shape[1:]), indexing="ij")
    segments = (rows + columns // 3) // 19 * 9 + columns // 15
    kept = torch.rand(paths.LEAST_MIXTURES + 1, int(segments.max()) + 1) < 0.5
    with pytest.MonkeyPatch.context() as patch:
        # Neither a failure nor a wrong result may hide behind the fallback.
        patch.setattr(paths, "suppress", lambda _: contextlib.nullcontext())
        patch.setattr(paths, "same_logits", lambda *_: True)
        found = model.mixtures(image, cover, segments, kept)[::10]
    expected = model.module(torch.where(kept[::10, None, segments], image, cover)).detach()
    assert (found - expected).abs().max() < 2e-5 * expected.abs().max()


class Residual(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        out = self.body(x)
        out += x
        return torch.relu(out)


class Branches(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.wide = nn.Conv2d(channels, channels // 2, (1, 5), padding=(0, 2))
        self.point = nn.Conv2d(channels, channels // 2, 1)

    def forward(self, x):
        return torch.cat([self.wide(x), self.point(nn.functional.avg_pool2d(x, 3, 1, 1))], 1)


class Gate(nn.Module):
    def forward(self, x):
        return x * x.mean((2, 3), keepdim=True).sigmoid()


class Shifted(nn.Module):
    def forward(self, x):
        return x + x.roll(2, -1)


class Untraceable(nn.Module):
    def forward(self, x):
        return x.flip(1) if x.shape[2] % 2 else x


C = 64
LAYERS = st.one_of(
    st.builds(
        lambda kernel, stride, pad, dilation, groups, bias: (
            lambda: nn.Conv2d(
                C, C, kernel, stride, dilation * (kernel // 2) + pad, dilation, groups, bias
            )
        ),
        *map(st.sampled_from, ([3, 1, 2, 5], [1, 2], [0, 1], [1, 2], [1, 4, C], [True, False])),
    ),
    st.sampled_from(
        [
            *(nn.ReLU, nn.SiLU, nn.GELU, nn.Hardswish, nn.ReLU6, Gate, Shifted),
            lambda: nn.GELU("tanh"),
            Untraceable,
            lambda: nn.BatchNorm2d(C),
            lambda: nn.GroupNorm(2, C),
            lambda: nn.MaxPool2d(3, 2, 1),
            lambda: nn.MaxPool2d(2, ceil_mode=True),
            lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            lambda: nn.Conv2d(C, C, 3, padding="same"),
            lambda: Residual(nn.Sequential(nn.Conv2d(C, C, 3, padding=1), nn.BatchNorm2d(C))),
            lambda: Branches(C),
            lambda: nn.Conv2d(C, C, (7, 1), padding=(3, 0)),
            lambda: nn.Conv2d(C, C, (1, 3), padding=(0, 1)),
        ]
    ),
)


@needs_onednn
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.tuples(st.integers(1, 7), st.integers(1, 3), st.integers(0, 3)),
    st.lists(LAYERS, min_size=1, max_size=5),
    st.integers(18, 45),
    st.integers(18, 45),
)
def test_random_small_architectures(stem, layers, height, width):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, C, *stem), *(make() for make in layers)]
    net = nn.Sequential(*body, nn.AdaptiveAvgPool2d(3), nn.Conv2d(C, 3, 3), nn.Flatten())
    model = classifier(livened(net), (height, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(incremental, "LEAST_WORK", 0)
        assert_matches_plain(model)
    assert model.fast_path.names == dict.fromkeys(["forward", "gradients"], "fused, incremental")


@needs_onednn
@pytest.mark.parametrize(
    "build",
    [
        lambda: timm.create_model("resnet10t"),
        lambda: timm.create_model("test_efficientnet"),
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=(64, 96), depth=2),
        lambda: timm.create_model("test_convnext"),
        lambda: torchvision.models.squeezenet1_1(),
        lambda: torchvision.models.mobilenet_v3_small(),
    ],
)
def test_published_architectures(build, monkeypatch):
    monkeypatch.setattr(incremental, "LEAST_WORK", 0)
    model = classifier(livened(build()), (64, 96))
    assert_matches_plain(model)
    assert all(name.startswith("fused") for name in model.fast_path.names.values())
    traced = model.fast_path.module_for(1, False, None).network.traced
    assert not [
        node
        for node in traced.graph.nodes
        if "batch_norm" in node.name or "bn" in node.name.split("_")[-1]
    ]


@needs_onednn
def test_a_local_change_is_computed_locally(monkeypatch):
    net = nn.Sequential(
        nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    model, images = classifier(net, (64, 64)), smooth_images(1, (64, 64))
    changed = images.clone()
    changed[..., 20:24, 30:36] = 0
    sizes, run = [], FastConv.run
    with model.working_on(images[0]):
        model(changed)
        monkeypatch.setattr(
            FastConv, "run", lambda self, x, *rest: sizes.append(x.shape[2:]) or run(self, x, *rest)
        )
        model(changed)
    assert sizes == [(8, 10), (10, 12)]


@needs_onednn
def test_first_layers_are_computed_once_per_variant(monkeypatch):
    net = nn.Sequential(nn.Conv2d(3, 4, (1, 2)), nn.Flatten(), nn.Linear(4 * 2 * 5, 2))
    model, (image, cover) = classifier(net, (2, 6)), smooth_images(2, (2, 6))
    tables, table = [], mixtures._Table
    monkeypatch.setattr(
        table, "whole", lambda *a, whole=table.whole: tables.append(a[0]) or whole(*a)
    )
    model.mixtures(image, cover, torch.arange(6).expand(2, 6) // 3, torch.rand(200, 2) < 0.5)
    # In each row, four windows lie in one segment and one lies across both.
    assert len(tables[0].rows) - 1 == 2 * (4 * 2 + 4)


@needs_onednn
@pytest.mark.parametrize(
    ("kernel", "count", "size", "padding"),
    [
        (3, 1, (150, 131), 1),
        (3, 9, (41, 38), 0),
        (3, 2, (8, 12), 2),
        ((1, 7), 2, (17, 19), (0, 3)),
        ((7, 1), 1, (150, 131), (2, 0)),
        ((3, 1), 3, (8, 9), (1, 0)),
    ],
)
def test_winograd_matches_float64(kernel, count, size, padding):
    layer, x = nn.Conv2d(80, 64, kernel, padding=padding), torch.randn(count, 80, *size)
    fast = FastConv(layer)
    with torch.no_grad():
        found, expected = fast(x), layer.double()(x.double())
    assert "_mixer" in vars(fast)
    assert (found - expected).norm() < 2e-6 * expected.norm()


@needs_onednn
@pytest.mark.parametrize("pattern", [[[0.9]], [[0.9, 0.2]], [[0.9, 0.2], [0.2, 0.9]]])
def test_ties_in_max_pooling_are_broken_as_in_the_plain_module(pattern):
    body = (nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.MaxPool2d(2), nn.Flatten())
    model = classifier(nn.Sequential(*body, nn.Linear(64 * 14 * 14, 2)), (32, 32))
    images = smooth_images(1, (32, 32))
    images[..., :20, :] = torch.tensor(pattern).tile(32, 32)[:20, :32]
    expected = xaibench.contracts.class_gradient(model.module, model.task, images, 0, "logit")
    assert (model.gradient(images, 0) - expected).norm() < 1e-3 * expected.norm()


class Awkward(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.norm, self.first = nn.BatchNorm2d(4), nn.Conv2d(3, 4, 3, padding=1)
        self.second, self.last, self.how = (
            nn.Conv2d(4, 4, 3, padding=1),
            nn.Linear(4 * 24 * 24, 3),
            how,
        )

    def forward(self, x):
        x = self.first(x)
        if self.how == "branches on values" and x.mean() > 100:
            x = -x
        if self.how == "changes an alias":
            alias = x
            alias += 1
        if self.how == "shares a layer":
            x = self.second(x)
        return self.last(
            self.norm(self.second(x)).view(x.shape[0], -1)
            if self.how == "views"
            else self.norm(self.second(x)).flatten(1)
        )


@pytest.mark.parametrize(
    "how", ["branches on values", "changes an alias", "shares a layer", "views", "is hooked"]
)
def test_awkward_networks(how):
    net = livened(Awkward(how))
    if how == "is hooked":
        net.second.register_forward_hook(lambda _, __, output: output.abs())
    assert_matches_plain(classifier(net, (24, 24)))


def test_second_derivatives_match():
    model, found = classifier(small_net(activation=nn.SiLU), (24, 24)), []
    for function in (model, model.module):
        images = smooth_images().requires_grad_()
        (slope,) = torch.autograd.grad(function(images)[:, 0].sum(), images, create_graph=True)
        found += torch.autograd.grad(slope.square().sum(), images)
    torch.testing.assert_close(*found)


def test_batches_shrink_when_memory_runs_out():
    class Hungry(nn.Module):
        def forward(self, x):
            if len(x) > 3:
                raise torch.OutOfMemoryError
            return x.mean((2, 3))

    images = smooth_images(10)
    assert classifier(Hungry(), 24).gradient(images, 0)[:, 0].unique().tolist() == pytest.approx(
        [4 / 576]
    )
    torch.testing.assert_close(classifier(Hungry(), 24)(images), (images.mean((2, 3)) - 0.5) / 0.25)
