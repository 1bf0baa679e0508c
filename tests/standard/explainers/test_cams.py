import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.functional import interpolate

import support
import xaibench
from explaining import Then, assert_same
from support import livened, smooth_images

SIZE = (32, 48)
IMAGE = smooth_images(1, SIZE)


def explained(net, name="grad-cam", image=IMAGE, **options):
    return xaibench.explain(net, image, name, **{"target": 1} | options)[0]


def small_net(**options):
    """With a class 1 that its features speak for, so that its maps aren't cut to zero."""
    net = support.small_net(**options)
    net[-1].weight.data[1] += 1
    return net


def enlarged(cam, size=SIZE):
    return interpolate(cam.detach().relu()[None, None], size, mode="bilinear")[0]


def split_at_features(net):
    activations = net[:6](IMAGE)
    (gradient,) = torch.autograd.grad(net[6:](activations)[0, 1], activations)
    return activations[0].detach(), gradient[0]


def grad_cam_plus_plus(a, g):
    alpha = g**2 / (2 * g**2 + a.sum((1, 2), keepdim=True) * g**3)
    return (alpha * g.relu()).sum((1, 2), keepdim=True)


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("grad-cam", lambda a, g: g.mean((1, 2), keepdim=True)),
        ("grad-cam++", grad_cam_plus_plus),
        ("hires-cam", lambda a, g: g),
        ("layer-cam", lambda a, g: g.relu()),
    ],
)
def test_the_published_formulas(name, weights):
    net = small_net()
    a, g = split_at_features(net)
    assert_same(explained(net, name).values, enlarged((weights(a, g) * a).sum(0)))


@pytest.mark.parametrize("maps", [3, 512])
def test_score_cam_by_a_loop(maps):
    net = small_net()
    channels = sorted(split_at_features(net)[0], key=lambda a: a.min() - a.max())[:maps]
    masks = [(a, enlarged((a - a.min()) / (a.max() - a.min()))) for a in channels if a.any()]
    expected = sum(net(IMAGE * mask).softmax(1)[0, 1] * a for a, mask in masks)
    assert_same(explained(net, "score-cam", maps=maps).values, enlarged(expected))


@pytest.mark.parametrize(("layer", "place"), [(None, 5), ("2", 2)])
def test_grad_cam_and_guided_grad_cam_agree_with_captum(layer, place):
    attr, net = pytest.importorskip("captum.attr"), small_net()
    cam = attr.LayerGradCam(net, net[place]).attribute(IMAGE, 1)
    assert_same(explained(net, layer=layer).values, enlarged(cam[0, 0]))
    with pytest.warns(UserWarning, match="hooks"):
        guided = attr.GuidedGradCam(net, net[place]).attribute(
            IMAGE.clone().requires_grad_(), 1, interpolate_mode="bilinear"
        )
    assert_same(explained(net, "guided-grad-cam", layer=layer).values, guided[0])


def test_a_named_layer_is_read_before_the_next_step_changes_it():
    in_place = small_net(activation=lambda: Then(torch.relu_))
    assert_same(explained(in_place, layer="4").values, explained(small_net(), layer="4").values)


def vit(**options):
    shape = {"img_size": SIZE, "patch_size": 8, "embed_dim": 8, "depth": 2, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=3, **shape | options)


def swin():
    shape = {"embed_dim": 4, "depths": (2, 2), "num_heads": (1, 1), "window_size": 2}
    return timm.models.SwinTransformer(SIZE, num_classes=3, **shape)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.other = nn.Conv2d(3, 4, 3), nn.Conv2d(3, 2, 3)

    def forward(self, images):
        return torch.cat([self.one(images).relu(), self.other(images).relu()], 1)


def pooled(*layers, width=6):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))


NETWORKS = {
    "resnet": (lambda: timm.create_model("resnet18", channels=(4, 4, 8, 8)), "layer4"),
    "efficientnet": (lambda: timm.create_model("test_efficientnet"), "bn2"),
    "convnext": (lambda: timm.create_model("test_convnext"), "norm_pre"),
    "inception block": (lambda: pooled(Joined()), "0"),
    "pooled twice": (lambda: pooled(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.MaxPool2d(2)), "1"),
    "vit": (vit, "blocks.1.norm1"),
    "vit with registers": (lambda: vit(reg_tokens=4), "blocks.1.norm1"),
    "vit with mean pooling": (lambda: vit(global_pool="avg", class_token=False), "norm"),
    "vit with attention pooling": (lambda: vit(global_pool="map", class_token=False), "norm"),
    "swin": (swin, "norm"),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_the_layer_is_found(network):
    make, layer = NETWORKS[network]
    net, size = livened(make()), SIZE if "vit" in network or network == "swin" else (64, 96)
    maps = xaibench.explain(net, smooth_images(3, size), "layer-cam", target=[0, 1, 2])
    assert not all(one.is_flat for one in maps)
    named = xaibench.explain(
        net, smooth_images(3, size), "layer-cam", target=[0, 1, 2], layer=layer
    )
    assert_same(*(torch.stack([one.values for one in each]) for each in (maps, named)))


def test_a_vits_tokens_are_laid_out_as_its_patches():
    net, kept = vit(reg_tokens=2).eval(), []
    nn.init.normal_(net.pos_embed)
    net.blocks[1].norm1.register_forward_hook(lambda _, __, output: kept.append(output))
    (gradient,) = torch.autograd.grad(net(IMAGE)[0, 1], kept[0])
    tokens, gradient = kept[0][0, 3:].detach(), gradient[0, 3:]
    net.blocks[1].norm1._forward_hooks.clear()
    found = explained(net)
    assert found.details == {"layer": "blocks.1.norm1"}
    assert_same(found.values, enlarged((tokens @ gradient.mean(0)).view(4, 6)))


def test_torchvisions_vit():
    net = torchvision.models.VisionTransformer(32, 8, 2, 2, 8, 16, num_classes=3)
    nn.init.normal_(net.heads.head.weight)
    found = explained(net, "layer-cam", smooth_images(1, (32, 32)))
    assert found.details == {"layer": "encoder.layers.encoder_layer_1.ln_1"}
    assert not found.is_flat


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.other = small_net(), small_net(seed=1)

    def forward(self, images):
        return self.one(images) + self.other(images)


@pytest.mark.parametrize(
    ("make", "layer", "reason"),
    [
        (vit, "blocks.1", "'blocks.1' gives no feature map"),
        (vit, "blocks.1.nrom1", "Did you mean 'blocks.1.norm1'"),
        (small_net, "9", "'9' gives no feature map"),
        (lambda: pooled(width=3), None, "has no feature map"),
        (TwoTowers, None, "several feature maps"),
    ],
)
def test_without_a_fitting_layer_there_is_a_reason(make, layer, reason):
    with pytest.raises(xaibench.NotApplicable, match=reason):
        explained(make(), layer=layer)


class Encoder(nn.Module):
    """torch's own layers, with the tokens first, and a class token and registers after them."""

    def __init__(self, kept=24):
        super().__init__()
        self.embed, self.head, self.kept = nn.Conv2d(3, 8, 8, 8), nn.Linear(8, 3), kept
        self.others = nn.Parameter(torch.randn(11, 1, 8))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(8, 2, 16, norm_first=True) for _ in range(2))
        )

    def forward(self, images):
        patches = self.embed(images).flatten(2).permute(2, 0, 1)[: self.kept]
        tokens = torch.cat([patches, self.others.expand(-1, len(images), -1)])
        return self.head(self.layers(tokens)[-1])


def test_patches_are_found_wherever_the_other_tokens_stand():
    net, kept = Encoder().eval(), []
    with net.layers[1].norm1.register_forward_hook(lambda _, __, output: kept.append(output)):
        (gradient,) = torch.autograd.grad(net(IMAGE)[0, 1], kept)
    found = explained(net, "layer-cam")
    assert found.note == "layer layers.1.norm1"
    assert_same(found.values, enlarged((kept[0] * gradient.relu())[:24].sum(2).view(4, 6)))


def test_pruned_tokens_never_fall_back_to_the_embedding():
    with pytest.raises(xaibench.NotApplicable, match="can't be laid out"):
        explained(Encoder(kept=18))


def test_towers_never_fall_back_to_their_stem():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Conv2d(3, 3, 1)
            self.towers = nn.ModuleList(pooled(nn.Conv2d(3, 6, 1), nn.ReLU()) for _ in range(2))

        def forward(self, images):
            features = self.stem(images)
            return sum(tower(features) for tower in self.towers)

    with pytest.raises(xaibench.NotApplicable, match="several feature maps"):
        explained(Towers())


def test_the_run_and_its_report_name_the_layer(tmp_path):
    run = xaibench.run(support.write_spec(tmp_path, explainers=["grad-cam"]), "out")
    assert set(run.maps["note"]) == {"layer 5"}
    assert "layer 5" in (run.folder / "report.html").read_text("utf-8")
