"""The gradient methods and the CAMs on batches of photos, against each photo alone."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import support
import xaibench
from explaining import Then, assert_same
from support import livened, small_net, smooth_images
from xaibench.contracts import LogitModule
from xaibench_speed import paths
from xaibench_standard.explainers import one_pass

SIZE = (32, 48)
IMAGES, TARGETS = smooth_images(3, SIZE), [0, 1, 2]
SIX = ["gradient", "input-x-gradient", "grad-cam", "grad-cam++", "hires-cam", "layer-cam"]


def maps(net, images=IMAGES, targets=TARGETS, **options):
    made = xaibench.explain(net, images, "layer-cam", target=targets, **options)
    return torch.stack([one.values for one in made])


def each_alone(net, images=IMAGES, **options):
    pairs = zip(images, TARGETS, strict=True)
    return torch.cat([maps(net, image, target, **options) for image, target in pairs])


class TokensFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Conv2d(3, 8, 8, 8), nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, images):
        return self.head(self.norm(self.embed(images).flatten(2).permute(2, 0, 1)).mean(0))


def resnet():
    return timm.create_model("resnet10t", channels=(4, 4, 8, 8), output_stride=8)


def vit():
    return timm.models.VisionTransformer(SIZE, 8, num_classes=3, embed_dim=8, depth=1, num_heads=2)


NETWORKS = {
    "resnet": (resnet, None),
    "an early layer": (resnet, "layer1"),
    "a convolution that batch norm is folded into": (resnet, "layer4.0.conv2"),
    "functional, in place": (lambda: small_net(activation=lambda: Then(functional.relu_)), None),
    "changed in place afterwards": (lambda: small_net(activation=lambda: Then(torch.relu_)), "4"),
    "convnext": (lambda: timm.create_model("test_convnext"), "stages.1"),
    "vit": (vit, None),
    "tokens first": (TokensFirst, None),
}


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_batch_is_tapped_where_a_photo_alone_has_its_features(network, tuned, monkeypatch):
    make, layer = NETWORKS[network]
    net = livened(make())
    expected = each_alone(net, layer=layer)
    monkeypatch.setattr(paths, "_UNANNOUNCED_PASSES", 0 if tuned else 1000)
    monkeypatch.setattr("xaibench_standard.explainers.cams.features_alone", None)
    assert_same(maps(net, layer=layer), expected)


def test_the_backward_pass_ends_at_the_layer():
    recorded = []
    net = small_net().insert(3, Then(lambda x: recorded.append((len(x), x.requires_grad)) or x))
    maps(net)
    assert recorded[-1] == (3, False)


def test_photos_that_take_another_way_through_the_network_are_explained_alone():
    def deeper_for_batches(features):
        return features.relu() if len(features) == 3 else features

    net = small_net().insert(3, Then(deeper_for_batches))
    assert_same(maps(net), each_alone(net))


def test_a_first_photo_without_features_does_not_choose_the_layer():
    net = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.ReLU(), nn.Conv2d(4, 4, 3, bias=False))
    net += nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    images = torch.cat([torch.zeros_like(IMAGES[:1]), IMAGES[1:]])
    assert_same(maps(livened(net), images), each_alone(net, images))


@pytest.fixture
def passes(monkeypatch):
    """The batch sizes of the explainers' passes that autograd follows from the images on."""
    sizes, forward, shared_pass = [], LogitModule.forward, one_pass.OnePass.shared_pass

    def counted(module, images):
        if images.requires_grad and len(images) > 1:
            sizes.append(len(images))
        return forward(module, images)

    def watched(explainer, cases):
        with monkeypatch.context() as patch:
            patch.setattr(LogitModule, "forward", counted)
            return shared_pass(explainer, cases)

    monkeypatch.setattr(one_pass.OnePass, "shared_pass", watched)
    return sizes


def test_one_pass_serves_a_runs_gradients_and_cams(tmp_path, passes, monkeypatch):
    unfit = {"use": "grad-cam", "id": "unfit", "layer": "9"}
    monkeypatch.setattr(one_pass, "find_source", lambda case, layer: refuse(layer))
    run = xaibench.run(support.write_spec(tmp_path, explainers=[*SIX, unfit], metrics=[]), "run")
    assert passes == [6]
    assert set(run.maps.query("status != 'ok'")["explainer"]) == {"unfit"}
    # Each is charged the pass that it used.
    seconds = run.maps.query("status == 'ok'").groupby("explainer")["seconds"].mean()
    assert seconds.min() > 0.2 * seconds.median() > 0
    monkeypatch.undo()
    names, fitting = run.maps["image"].unique(), xaibench.Preprocessing(size=24, mean=0.5, std=0.25)
    images = [fitting.fit(xaibench.read_photo(tmp_path / "photos" / one)).image for one in names]
    for name in SIX:
        stored = [run.attribution("net", name, one) for one in names]
        alone = [
            xaibench.explain(small_net(), image, name, target=one.target, mean=0.5, std=0.25)[0]
            for image, one in zip(images, stored, strict=True)
        ]
        assert_same(*(torch.stack([one.values for one in side]) for side in (stored, alone)))


def refuse(layer):
    assert layer is not None, "the last feature map comes from the shared pass"
    raise xaibench.NotApplicable("no feature map")


def test_the_speed_metric_times_a_pass_of_its_own(tmp_path, monkeypatch):
    made, untapped = [], one_pass._input_gradients
    monkeypatch.setattr(
        one_pass,
        "_input_gradients",
        lambda cases, output: made.append(len(cases)) or untapped(cases, output),
    )
    metrics = [{"use": "speed", "repeats": 1}]
    xaibench.run(support.write_spec(tmp_path, explainers=SIX[:2], metrics=metrics), "run")
    warm_ups, timings = 2, 2 * 6
    assert made == [6, *[1] * (warm_ups + timings)]


@pytest.mark.parametrize("name", ["gradient", "layer-cam"])
def test_an_explainer_that_is_called_on_a_changed_case_shares_nothing(name, tmp_path):
    class Changing(xaibench.Explainer):
        name = "changing"

        def explain(self, case):
            inner.explain(case)
            case.image, case.target = IMAGES[0, :, :24, :24], 2
            return inner.explain(case)

    inner = xaibench.resolve("explainer", name)
    dataset = {"use": "folder", "root": support.photo_folder(tmp_path / "photos", per_class=1)}
    spec = {"dataset": dataset, "models": [support.model_entry()], "metrics": [], "analyses": []}
    run = xaibench.run(spec | {"explainers": [*SIX, Changing()]}, "run")
    image = IMAGES[0, :, :24, :24]
    (expected,) = xaibench.explain(small_net(), image, name, target=2, mean=0.5, std=0.25)
    assert_same(run.attribution("net", "changing", "a/0.png").values, expected.values)


@pytest.mark.parametrize("failure", ["raises", "gives NaN"])
def test_one_bad_photo_fails_alone(failure, tmp_path, monkeypatch):
    forward, photos = LogitModule.forward, support.photo_folder(tmp_path / "photos")
    fitting = xaibench.Preprocessing(size=24, mean=0.5, std=0.25)
    bad = fitting.fit(xaibench.read_photo(tmp_path / "photos/b/1.png")).image

    def fragile(module, images):
        logits, is_bad = forward(module, images), (images == bad).flatten(1).all(1)
        if logits.requires_grad and is_bad.any():
            if failure == "raises":
                raise ValueError("on purpose")
            logits.register_hook(lambda slopes: slopes.masked_fill(is_bad[:, None], torch.nan))
        return logits

    monkeypatch.setattr(LogitModule, "forward", fragile)
    spec = {"dataset": {"use": "folder", "root": photos}, "models": [support.model_entry()]}
    run = xaibench.run(spec | {"explainers": SIX[1:3], "metrics": [], "analyses": []}, "run")
    assert run.maps.query("status != 'ok'")["image"].tolist() == ["b/1.png"] * 2
