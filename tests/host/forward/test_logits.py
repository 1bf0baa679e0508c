from types import SimpleNamespace

import pytest
import torch
from torch import nn

import xaibench
from support import small_net, smooth_images


class Ending(nn.Module):
    def __init__(self, net, end):
        super().__init__()
        self.net, self.end = net, end

    def forward(self, images):
        return self.end(self.net(images))


def classifier(module, classes=("a", "b", "c"), **preprocessing):
    given = xaibench.Preprocessing(**{"size": 24, "mean": 0, "std": 1} | preprocessing)
    return xaibench.Classifier(xaibench.Network(module, given, classes), torch.device("cpu"))


@pytest.mark.parametrize(
    "end",
    [
        nn.Softmax(1),
        nn.LogSoftmax(1),
        nn.Sigmoid(),
        lambda z: z.softmax(-1),
        lambda z: nn.functional.softmax(z[..., None, None], dim=1),
        lambda z: SimpleNamespace(logits=z),
        lambda z: {"features": 2 * z, "logits": z},
        lambda z: (z.repeat(1, 2), z, z.sum()),
        lambda z: [z.softmax(1), z.argmax(1)],
    ],
)
def test_any_ending_gives_the_twins_logits_and_gradients_even_when_saturated(end):
    net, images = small_net(), smooth_images()
    net[-1].weight.data *= 200
    model = classifier(Ending(net, end))
    torch.testing.assert_close(model(images), net(images), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(model.module(images), net(images))
    expected = classifier(net).gradient(images, 1)
    assert (model.gradient(images, 1) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("hidden", ["by hand", "in TorchScript"])
def test_a_hidden_softmax_is_never_applied_twice(hidden):
    net, images = small_net(), smooth_images()
    ended = Ending(net, lambda z: z.exp() / z.exp().sum(1, keepdim=True))
    if hidden == "in TorchScript":
        ended = torch.jit.trace(Ending(net, nn.Softmax(1)), images)
    torch.testing.assert_close(classifier(ended)(images).softmax(1), net(images).softmax(1))


@pytest.mark.parametrize("end", [nn.Identity(), torch.sigmoid, lambda z: z.squeeze()])
def test_one_output_means_two_classes(end):
    net, images = small_net(1), smooth_images()
    model = classifier(Ending(net, end), ("good", "bad"))
    torch.testing.assert_close(model(images).softmax(1)[:, 1:], net(images).sigmoid())
    torch.testing.assert_close(model(images[:1]), model(images)[:1])
    torch.testing.assert_close(model.gradient(images, 0), -model.gradient(images, 1))
    assert model.gradient(images, 0).any()


def test_an_ambiguous_tuple_lists_what_it_holds():
    with pytest.raises(
        xaibench.InputError, match=r"\[0\] of shape \(2, 3\), \[1\] of shape \(2, 3\)"
    ):
        classifier(Ending(small_net(), lambda z: (z, z + 1)))


def test_channel_orders():
    images, mean = smooth_images(), torch.tensor([0.1, 0.2, 0.3])
    found = classifier(small_net(), channels="bgr", mean=mean, std=0.5)(images)
    torch.testing.assert_close(
        found, small_net()((images[:, [2, 1, 0]] - mean.view(3, 1, 1)) / 0.5)
    )
    grey = (0.299 * images[:, 0] + 0.587 * images[:, 1] + 0.114 * images[:, 2])[:, None]
    torch.testing.assert_close(
        classifier(small_net(channels=1), channels="grey")(images), small_net(channels=1)(grey)
    )


def test_what_a_component_does_to_the_module_ends_with_it():
    model, images = classifier(small_net()), smooth_images()
    expected = model(images)
    damages = [
        lambda module: module.network[0].register_forward_hook(lambda _, __, output: 0 * output),
        lambda module: module.network[0].weight.data.mul_(2),
        lambda module: module.train(),
        lambda module: module.network.__setitem__(2, nn.Tanh()),
    ]
    for damage in damages:
        with model.working_on(images[0]):
            damage(model.module)
            torch.testing.assert_close(model(images), expected)
        torch.testing.assert_close(model.module(images), expected)


class Peculiar(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.conv, self.relu, self.last = nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Linear(4, 3)
        self.norm, self.how = nn.BatchNorm2d(4, track_running_stats=False), how

    def forward(self, images):
        x = self.conv(images)
        if self.how == "relies on in-place":
            self.relu(x)
        if self.how == "normalises over the batch":
            x = self.relu(self.norm(x))
        x = x.mean((2, 3))
        if self.how == "squeezes":
            return self.last(x.squeeze()).flip(1)
        return self.last(x.view(1, -1) if self.how == "takes one image" else x)


@pytest.mark.parametrize(
    "how", ["relies on in-place", "normalises over the batch", "takes one image", "squeezes"]
)
def test_each_image_gets_the_result_that_the_network_gives_it_alone(how):
    net, images = Peculiar(how), smooth_images(3)
    expected = (
        net(images) if how == "squeezes" else torch.cat([net(image[None]) for image in images])
    )
    model = classifier(net)
    torch.testing.assert_close(model(images), expected)
    torch.testing.assert_close(model(images[2:]), expected[2:])
    torch.testing.assert_close(model.module(images[:1]), expected[:1])
