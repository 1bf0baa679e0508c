"""The known ways to be silently wrong, for each installed explainer."""

import copy
import functools
import gc
import weakref
from types import SimpleNamespace

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import xaibench
from explaining import NEED_ATTENTION, Then, assert_same, in_threes, never_tune
from support import small_net, smooth_images
from xaibench.model.predictor import BatchedPredictor
from xaibench.spec.registry import Registry, kind_of

FEWER = {"samples": 24, "steps": 4, "segments": 9, "orders": 2, "patch": 8, "stride": 4}
FEWER |= {"max_dist": 3}  # or so small an image is one superpixel
FEWER |= {"cells": 4}


# `map-folder` reads maps made elsewhere. It has tests of its own, as do those for one task.
CHEAP = {
    name: {"use": name} | {k: v for k, v in FEWER.items() if k in registered.cls.model_fields}
    for name, registered in Registry().components[kind_of("explainer")].items()
    if name != "map-folder" and not registered.cls.__module__.startswith("xaibench_tasks")
}
LOOK_INSIDE = {
    *("grad-cam", "grad-cam++", "hires-cam", "layer-cam", "score-cam", "guided-grad-cam"),
    *("deconvnet", "guided-backprop", "lrp", "excitation-backprop", "deeplift", "deep-shap"),
    "fullgrad",
}
IMAGE = smooth_images(1, (16, 16))
every_explainer = pytest.mark.parametrize("name", CHEAP)
# Some apply only to transformers, which they get in place of the small convolutional network.
convolutional = pytest.mark.parametrize("name", [n for n in CHEAP if n not in NEED_ATTENTION])
convolutional_batched = pytest.mark.parametrize(
    "name", [n for n in CHEAP if xaibench.resolve("explainer", n).takes_batches()]
)


def network(name, classes=3, channels=3):
    if name not in NEED_ATTENTION:
        return small_net(classes, channels)
    torch.manual_seed(0)
    shape = {"patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2, "img_size": 16}
    return timm.models.VisionTransformer(**shape, num_classes=classes, in_chans=channels).eval()


def explained(net, name, images=IMAGE, **options):
    options = {"target": 1, "mean": 0.5, "std": 0.25} | options
    return torch.stack(
        [one.values for one in xaibench.explain(net, images, CHEAP[name], **options)]
    )


@functools.cache
def plain(name):
    return explained(network(name), name)


def changing_its_input(given):
    given.relu_()
    return given


SHARED = nn.ReLU()
RELUS = {
    "in place": lambda: nn.ReLU(inplace=True),
    "shared": lambda: SHARED,
    "functional": lambda: Then(functional.relu),
    "functional in place": lambda: Then(functools.partial(functional.relu, inplace=True)),
    "method in place": lambda: Then(changing_its_input),
}
ENDINGS = {
    "softmax module": nn.Softmax(1),
    "softmax function": Then(lambda logits: torch.softmax(logits, 1)),
    "log-softmax": nn.LogSoftmax(1),
    "attribute": Then(lambda logits: SimpleNamespace(logits=logits)),
    "dict": Then(lambda logits: {"logits": logits, "embedding": logits.tanh()}),
    "tuple": Then(lambda logits: (logits[:, :2].tanh(), logits)),
}


@convolutional
@pytest.mark.parametrize("relu", RELUS)
def test_any_spelling_of_relu(name, relu):
    assert_same(explained(small_net(activation=RELUS[relu]), name), plain(name))


@every_explainer
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_form_of_output(name, ending):
    net = nn.Sequential(network(name), ENDINGS[ending])
    assert_same(explained(net, name, classes=list("abc")), plain(name))


@convolutional
def test_one_logit_is_two_classes(name):
    one, two = small_net(1), small_net(1)
    two[-1] = nn.Linear(32, 2)
    for key in ("weight", "bias"):
        half = getattr(one[-1], key).data / 2
        getattr(two[-1], key).data = torch.cat([-half, half])
    both = {"images": IMAGE.repeat(2, 1, 1, 1), "target": [0, 1]}
    expected = explained(two, name, **both)
    for net in (one, nn.Sequential(one, nn.Flatten(0), nn.Sigmoid())):
        assert_same(explained(net, name, **both), expected)


@every_explainer
def test_a_grey_network(name):
    net, grey = network(name, channels=1), IMAGE.mean(1, keepdim=True).repeat(3, 3, 1, 1)
    assert explained(net, name, grey, channels="grey", target=[0, 1, 2]).std((2, 3)).any()
    with pytest.raises(xaibench.InputError, match="channels: grey"):
        explained(net, name, grey)


@every_explainer
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_without_gradients(name, mode):
    net = network(name)
    with mode():
        found = explained(net, name, IMAGE.clone())
    assert_same(found, plain(name))


@every_explainer
def test_a_network_in_train_mode_is_evaluated_and_left_alone(name):
    net = network(name).train()
    before = copy.deepcopy(net.state_dict())
    assert_same(explained(net, name), plain(name))
    assert all(layer.training for layer in net.modules())
    assert all(parameter.grad is None for parameter in net.parameters())
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


@every_explainer
def test_the_same_map_beside_other_images_and_in_other_batches(name, monkeypatch):
    expected = plain(name)
    monkeypatch.setattr(BatchedPredictor, "batches", in_threes)
    images = torch.cat([smooth_images(1, (16, 16), seed=9), IMAGE])
    assert_same(explained(network(name), name, images)[1:], expected)


@convolutional_batched
def test_each_photo_of_a_batch_gets_the_map_of_its_own_prediction(name):
    net, images = small_net(), smooth_images(5, (16, 16))
    features = net[:-1]((images - 0.5) / 0.25).detach()
    # A head that tells the photos apart, so that their predictions differ.
    net[-1].weight.data = 30 * (features - features.mean(0))[:3]
    net[-1].bias.data = -net[-1].weight.data @ features.mean(0)
    targets = net[-1](features).argmax(1).tolist()
    assert len(set(targets)) > 1
    together = xaibench.explain(net, images, CHEAP[name], mean=0.5, std=0.25)
    assert [made.target for made in together] == targets
    alone = [explained(net, name, x[None], target=y) for x, y in zip(images, targets, strict=True)]
    assert_same(torch.stack([made.values for made in together]), torch.cat(alone))


@every_explainer
def test_flat_images(name):
    flat = torch.cat([torch.zeros_like(IMAGE), torch.full_like(IMAGE, 0.5)])
    assert explained(network(name), name, flat).isfinite().all()


def hooks(module):
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return sum(len(getattr(layer, kind)) for layer in module.modules() for kind in kinds)


def live_tensors():
    gc.collect()
    return sum(issubclass(type(one), torch.Tensor) for one in gc.get_objects())


@every_explainer
def test_a_loop_with_an_error_leaves_no_hook_and_no_tensor(name, monkeypatch):
    never_tune(monkeypatch)  # which would add tensors of its own in the middle of the loop
    inner, broken, errors, counts = xaibench.resolve("explainer", CHEAP[name]), [], [], []

    def fragile(logits):
        if broken:
            raise MemoryError("in the middle of a pass")
        return logits

    class Loop(xaibench.Explainer):
        """Within one call, where the host doesn't clean up after the explainer."""

        name = inner.name

        def explain(self, case):
            module = case.model.module
            for turn in range(50):
                broken[:] = [True] * (turn == 2)
                try:
                    inner.explain(case)
                except MemoryError:
                    errors.append(turn)
                assert hooks(module) == 0
                assert not torch.overrides._get_current_function_mode_stack()
                if turn in (1, 49):
                    counts.append(live_tensors())
            return case.image

    gc.freeze()  # so that only new objects are searched
    try:
        xaibench.explain(nn.Sequential(network(name), Then(fragile)), IMAGE, Loop)
    finally:
        gc.unfreeze()
    assert errors == ([] if inner.control else [2])
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("name", [n for n in CHEAP if {"samples", "steps"} & set(CHEAP[n])])
def test_memory_stays_flat_over_200_steps(name, monkeypatch):
    alive, most = weakref.WeakValueDictionary(), []

    def watched(features):
        alive[id(features)] = features
        most.append(sum(len(one) for one in alive.values()))
        return features

    monkeypatch.setattr(BatchedPredictor, "batches", in_threes)
    never_tune(monkeypatch)  # as the short ways size their own batches
    counts = dict.fromkeys({"samples", "steps"} & set(CHEAP[name]), 200)
    if name == "kernel-shap":  # whose repeated samples take one pass
        counts = {"samples": 400, "segments": 50}
    if name == "sobol":  # which spends them in whole rounds
        counts = {"samples": 210}
    explained(small_net().insert(3, Then(watched)), name, **counts)
    assert len(most) >= 200 / 3
    assert max(most) <= 6


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The .grad attribute")
@convolutional
def test_torchscript_gives_the_same_map_unless_it_looks_inside(name):
    scripted = torch.jit.trace(small_net(), IMAGE)
    if name in LOOK_INSIDE:
        with pytest.raises(xaibench.NotApplicable):
            explained(scripted, name)
    else:
        assert_same(explained(scripted, name), plain(name))


class Greenness(nn.Module):
    """Its second logit is how much green there is."""

    def __init__(self):
        super().__init__()
        self.green, self.head = nn.Conv2d(3, 1, 1), nn.Linear(1, 2, bias=False)
        self.green.weight.data = torch.tensor([-1.0, 1, 0]).view(1, 3, 1, 1)
        self.green.bias.data.zero_()
        self.head.weight.data = torch.tensor([[0.0], [30]])

    def forward(self, images):
        return self.head(self.green(images).relu().mean((2, 3)))


# These mark every place that could matter, or none in particular.
ANYWHERE = {"random", "centre", "deconvnet", "vargrad"}


@pytest.mark.parametrize("name", [name for name in CHEAP if name not in ANYWHERE | NEED_ATTENTION])
def test_a_patch_in_a_corner_of_a_non_square_image(name):
    image = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).repeat(1, 1, 24, 40)
    image[0, :, :8, 32:] = torch.tensor([0.0, 1, 1]).view(3, 1, 1)
    entry = CHEAP[name] | ({"samples": 300} if name in ("lime", "rise") else {})
    (found,) = xaibench.explain(Greenness(), image, entry, target=1)
    row, column = divmod(int(found.heat.argmax()), 40)
    assert found.heat.shape == (24, 40)
    assert row < 12
    assert column >= 28


def test_there_are_twenty_methods_besides_the_controls():
    made = [xaibench.resolve("explainer", entry) for entry in CHEAP.values()]
    assert sum(not explainer.control for explainer in made) >= 20
