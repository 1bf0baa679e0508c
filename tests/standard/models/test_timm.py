import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.transforms.functional import normalize, to_pil_image, to_tensor

import xaibench
from support import livened, smooth_images

ARCH = "test_resnet.r160_in1k"


def built(classes=("a", "b"), **entry):
    return xaibench.resolve("model", {"use": "timm", "arch": ARCH, **entry}).build(classes)


@pytest.fixture
def offline(monkeypatch):
    """Random weights stand in for the published ones."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda a, pretrained, **rest: create(a, **rest))


def test_own_weights_and_published_preprocessing():
    net = livened(timm.create_model(ARCH, num_classes=2))
    torch.save(net.state_dict(), "net.pt")
    network, images = built(weights="net.pt"), smooth_images()
    torch.testing.assert_close(network.module.eval()(images), net(images))
    assert list(network.classes) == ["a", "b"]
    assert network.preprocessing.size == (160, 160)
    assert network.preprocessing.mean == net.pretrained_cfg["mean"]


def test_own_weights_on_unlabelled_photos_need_the_classes():
    torch.save(timm.create_model(ARCH, num_classes=2).state_dict(), "net.pt")
    with pytest.raises(xaibench.InputError, match="`classes`"):
        built((), weights="net.pt")


def test_one_logit_and_one_channel():
    net = timm.create_model(ARCH, num_classes=1, in_chans=1)
    torch.save(net.state_dict(), "net.pt")
    entry = {"weights": "net.pt", "channels": "grey", "args": {"num_classes": 1}}
    with pytest.raises(xaibench.InputError, match="mean and std"):
        built(**entry)
    model = xaibench.predictor(built(**entry, mean=0.5, std=0.2, size=24), torch.device("cpu"))
    assert model.module(smooth_images()).shape == (2, 2)


@pytest.mark.usefixtures("offline")
def test_an_unchanged_network_has_imagenets_classes():
    names = built(()).classes
    assert len(set(names)) == 1000
    assert names[1].startswith("goldfish")
    assert built(["n01443537"]).classes[1] == "n01443537"


@pytest.mark.usefixtures("offline")
def test_training_gets_a_new_classifier():
    assert built(train="head").module.get_classifier().out_features == 2


def test_a_vit_at_another_size():
    network = built(arch="test_vit", pretrained=False, size=[32, 48])
    assert network.module(smooth_images(1, (32, 48))).shape == (1, 2)


@pytest.mark.parametrize(
    ("arch", "hint"), [("resnet5O", "'resnet50'"), ("resnet50.tv_in1", "'resnet50.tv_in1k'")]
)
def test_an_unknown_name_gets_the_nearest(arch, hint):
    with pytest.raises(xaibench.InputError, match=hint):
        built(arch=arch)


def exported(**config):
    """A folder as timm pushes it to the Hub."""
    net = timm.create_model(ARCH, num_classes=2)
    Path("net").mkdir()
    save_file(net.state_dict(), "net/model.safetensors")
    config = {"input_size": [3, 32, 32], "classifier": "fc", "mean": [0.2, 0.4, 0.6]} | config
    whole = {"architecture": "test_resnet", "num_classes": 2, "label_names": ["b", "a"]}
    Path("net/config.json").write_text(json.dumps(whole | {"pretrained_cfg": config}))
    return net


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_hub_network_has_its_publishers_pixels_and_classes(mode, monkeypatch):
    net = exported(crop_mode=mode, crop_pct=0.9, interpolation="bicubic")
    monkeypatch.setattr(
        timm.models._hub, "hf_hub_download", lambda *a, **k: f"net/{k.get('filename') or a[1]}"
    )
    network = built(arch="hf-hub:someone/net")
    assert list(network.classes) == ["b", "a"]
    torch.testing.assert_close(network.module.state_dict(), net.state_dict())
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network.module))
    given = network.preprocessing
    for shape in [(50, 77), (91, 40)]:
        picture = to_pil_image(torch.rand(3, *shape))
        fitted = given.fit(xaibench.Photo(to_tensor(picture))).image
        assert torch.equal(normalize(fitted, given.mean, given.std), transform(picture))


def test_classes_from_the_config_beside_the_weights():
    exported()
    assert list(built(weights="net/model.safetensors").classes) == ["b", "a"]
    assert list(built(("x", "y"), weights="net/model.safetensors", train="head").classes) == [*"xy"]


@pytest.mark.skipif(
    not hasattr(timm.models._hub, "load_model_config_from_path"), reason="needs a newer timm"
)
def test_a_local_folder():
    net, network = exported(), built(arch="local-dir:net")
    assert list(network.classes) == ["b", "a"]
    torch.testing.assert_close(network.module.state_dict(), net.state_dict())
    with pytest.raises(xaibench.InputError, match=r"config\.json"):
        built(arch="local-dir:elsewhere")


def test_the_average_is_loaded_as_timm_does():
    sets = [timm.create_model(ARCH, num_classes=2).state_dict() for _ in range(2)]
    torch.save({"model": sets[0], "model_ema": sets[1]}, "net.pt")
    expected = timm.models.load_state_dict("net.pt")
    torch.testing.assert_close(built(weights="net.pt").module.state_dict(), expected)
    chosen = built(weights="net.pt", weights_key="model")
    torch.testing.assert_close(chosen.module.state_dict(), sets[0])


@pytest.mark.parametrize(
    "entry",
    [
        {"arch": "resnet50_clip.openai"},
        {"arch": "vit_base_patch16_224.mae"},
        {"args": {"num_classes": 2}},
    ],
)
def test_no_classifier_is_made_up(entry):
    with pytest.raises(xaibench.InputError, match=r"classifier.*train: head"):
        built(**entry)


def test_a_backbones_checkpoint_needs_training():
    backbone = timm.create_model(ARCH, num_classes=0)
    torch.save(backbone.state_dict(), "net.pt")
    with pytest.raises(xaibench.InputError, match=r"no classifier.*train: head"):
        built(weights="net.pt")
    module = built(weights="net.pt", train="head").module
    torch.testing.assert_close(module.conv1.state_dict(), backbone.conv1.state_dict())
