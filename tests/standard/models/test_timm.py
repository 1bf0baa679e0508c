import pytest
import timm
import torch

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
    model = xaibench.Classifier(built(**entry, mean=0.5, std=0.2, size=24), torch.device("cpu"))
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
