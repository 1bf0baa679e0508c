import pytest
import torch
from torchvision import models

import xaibench
from support import livened, smooth_images

IMAGES = smooth_images(2, (32, 32))


def built(arch="squeezenet1_1", classes=("a", "b"), **entry):
    return xaibench.resolve("model", {"use": "torchvision", "arch": arch, **entry}).build(classes)


@pytest.fixture
def published(monkeypatch):
    """Random weights stand in for the download."""
    nets = {"squeezenet": models.squeezenet1_1(), "shufflenet": models.shufflenet_v2_x0_5()}

    def state(weights, **options):
        return next(net for name, net in nets.items() if name in weights.url).state_dict()

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", state)
    return nets


def test_an_unchanged_network(published):
    network = built(classes=())
    torch.testing.assert_close(network.module.state_dict(), published["squeezenet"].state_dict())
    assert len(set(network.classes)) == 1000
    assert network.classes[1] == "goldfish"
    assert network.preprocessing == xaibench.Preprocessing(
        size=224, short_side=256, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    )


@pytest.mark.parametrize("arch", ["squeezenet1_1", "shufflenet_v2_x0_5"])
def test_training_replaces_the_classifier_alone(arch, published):
    module = built(arch, train="full").module
    assert module(IMAGES).shape == (2, 2)
    torch.testing.assert_close(next(module.parameters()), next(published[arch[:10]].parameters()))


def test_a_fine_tuned_network_with_auxiliary_heads():
    net = livened(models.googlenet(transform_input=True, init_weights=False))
    net.fc = torch.nn.Linear(1024, 2)
    torch.save(net.state_dict(), "net.pt")
    torch.testing.assert_close(
        built("googlenet", weights="net.pt").module.eval()(IMAGES), net(IMAGES)
    )


@pytest.mark.parametrize(
    ("entry", "hint"),
    [({"arch": "resnet5O"}, "'resnet50'"), ({"version": "IMAGENET1K_V7"}, "'IMAGENET1K_V1'")],
)
def test_an_unknown_name_gets_the_nearest(entry, hint):
    with pytest.raises(xaibench.InputError, match=hint):
        built(**entry)


@pytest.mark.usefixtures("published")
@pytest.mark.parametrize(
    ("entry", "geometry"),
    [
        ({"size": 112}, ("crop", 128)),
        ({"resize": "crop"}, ("crop", None)),
        ({"train": "head"}, ("stretch", None)),
        ({"train": "head", "short_side": 240}, ("crop", 240)),
    ],
)
def test_the_published_margin_gives_way_to_the_spec(entry, geometry):
    found = built(**entry).preprocessing
    assert (found.resize, found.short_side) == geometry
