"""The tuned path gives the plain module's results, or steps aside."""

import contextlib
import json

import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import xaibench
from support import livened, small_net, smooth_images, write_spec
from xaibench.devices import full_float32
from xaibench_speed import checking, incremental, mixtures, paths
from xaibench_speed.convolution import FastConv

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def classifier(module, size):
    preprocessing = xaibench.Preprocessing(size=size, mean=0.5, std=0.25)
    return xaibench.predictor(xaibench.Network(module, preprocessing), torch.device("cpu"))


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


def test_an_untuned_model_tunes_itself_once_the_work_adds_up():
    preprocessing = xaibench.Preprocessing(size=24, mean=0, std=1)
    network = xaibench.Network(small_net(), preprocessing)
    model = xaibench.predictor(network, torch.device("cpu"), passes=0)
    model(smooth_images(100))
    assert not model.fast_path.names
    model(smooth_images(100))
    assert model.fast_path.names["forward"] != "plain"
    images = smooth_images(200)
    assert model.plain(images).equal(model.module(images))
    assert not model.plain.fast_path.names


@pytest.mark.parametrize(
    ("kernel", "passes", "tuned"),
    [(3, 40, []), (3, 60, ["forward"]), (3, 100, ["forward", "gradients"]), (5, 100, [])],
)
def test_a_form_is_made_only_for_work_that_repays_it(kernel, passes, tuned):
    net = nn.Sequential(nn.Conv2d(3, 2, kernel), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network = xaibench.Network(net, xaibench.Preprocessing(size=24, mean=0, std=1))
    model = xaibench.predictor(network, torch.device("cpu"), passes=passes)
    model.gradient(smooth_images(3), 0)
    model(smooth_images(3))
    assert list(model.fast_path.names) == tuned


@pytest.mark.parametrize(
    ("classes", "wrong", "serves"),
    [(3, [1, 0.97, 1], False), (8, [0.95] + [1] * 7, False), (8, [0.99] * 8, True)],
)
def test_a_gradient_that_is_wrong_for_one_class_is_noticed(classes, wrong, serves):
    """Among eight classes, a twentieth of one's is under 2% of their sum, but over 2% of a pair."""
    plain = classifier(nn.Sequential(nn.Flatten(), nn.Linear(48, classes)), 4).module

    def tuned(image):
        return plain(image) * torch.tensor(wrong)

    assert checking.serves_gradients(tuned, plain, smooth_images(1, (4, 4))) == serves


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


def test_tf32_is_off_inside_and_restored_after():
    before = torch.backends.cudnn.conv.fp32_precision
    with full_float32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_a_plugins_own_autocast_sees_its_new_weights():
    layer, found = nn.Linear(1, 1, bias=False), []
    with full_float32():
        for weight in (1, 2):
            layer.weight.data.fill_(weight)
            with torch.autocast("cpu"):
                found.append(layer(torch.ones(1, 1)).item())
    assert found == [1, 2]


def test_reduced_precision_is_explicit_keyed_and_reported(tmp_path):
    spec = write_spec(tmp_path, explainers=["gradient"], metrics=["hoyer"])
    exact = xaibench.run(spec, "out")
    reduced = xaibench.run(spec, "out", overrides=["precision=bfloat16"])
    difference = (exact.predictions["confidence"] - reduced.predictions["confidence"]).abs().max()
    assert 1e-5 < difference < 0.02
    assert reduced.manifest["computed"] == 12
    assert "bfloat16 (logits off by" in reduced.manifest["forward_paths"]["net"]["forward"]


@needs_onednn
def test_a_run_takes_the_tuned_path_and_reuses_activations(tmp_path, monkeypatch):
    """Each falls back without a word, so only this would show that one is no longer taken."""
    taken = set()

    def noting(owner, method):
        original = getattr(owner, method)

        def noted(*arguments):
            result = original(*arguments)
            taken.add(owner.__name__)
            return result

        monkeypatch.setattr(owner, method, noted)

    model = {"use": "timm", "arch": "resnet18", "pretrained": False, "size": 128}
    lime = {"use": "lime", "samples": 200}
    spec = write_spec(tmp_path, models=[model | {"classes": list("abc")}], sample={"total": 1})
    noting(mixtures.RemainingSteps, "largest_activation")
    noting(incremental._WindowInterpreter, "run")
    monkeypatch.setattr(incremental.Incremental, "_windows_agree", lambda *_: True)
    explainers = json.dumps(["gradient", {"use": "occlusion", "stride": 32}, lime])
    run = xaibench.run(spec, overrides=[f"explainers={explainers}"])
    assert set(run.manifest["forward_paths"]["timm"].values()) == {"fused, incremental"}
    assert taken == {"RemainingSteps", "_WindowInterpreter"}


@needs_onednn
@pytest.mark.parametrize("is_wrong", [False, True])
def test_recomputing_a_window_is_checked_before_it_serves(is_wrong, monkeypatch):
    calls, run = [], incremental._WindowInterpreter.run
    monkeypatch.setattr(incremental, "LEAST_WORK", 0)
    monkeypatch.setattr(
        incremental._WindowInterpreter,
        "run",
        lambda *given: calls.append(1) or run(*given) + is_wrong,
    )
    model, (image,) = classifier(small_net(), 24), smooth_images(1, (24, 24))
    changed = image[None].clone()
    changed[..., 3:6, 3:6] = 0
    with model.working_on(image):
        for _ in range(2):
            torch.testing.assert_close(model(changed), model.plain(changed))
    assert len(calls) == (1 if is_wrong else 3)


@needs_onednn
@pytest.mark.parametrize("slow", ["forward", "gradients"])
def test_a_form_that_is_slower_on_this_machine_is_passed_over(slow, monkeypatch):
    clock, method = [0.0], {"forward": "run", "gradients": "input_gradient"}[slow]
    fast = getattr(FastConv, method)

    def slowed(*given, **options):
        clock[0] += 1
        return fast(*given, **options)

    monkeypatch.setattr(checking.time, "process_time", lambda: clock[0])
    monkeypatch.setattr(FastConv, method, slowed)
    model = classifier(small_net(), 24)
    model.gradient(smooth_images(1), 0)
    expected = {
        "forward": ["folded, channels-last"] * 2,
        "gradients": ["fused, incremental", "plain"],
    }
    assert list(model.fast_path.names.values()) == expected[slow]
