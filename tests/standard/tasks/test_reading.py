from types import SimpleNamespace

import pytest
import torch
from torch import nn

import xaibench
from support import model_entry, save_image, small_net, smooth_images, write_spec


class Ending(nn.Module):
    def __init__(self, net, end):
        super().__init__()
        self.net, self.end = net, end

    def forward(self, images):
        return self.end(self.net(images))


def classifier(module, classes=("a", "b", "c"), output=None, returns=None, **preprocessing):
    given = xaibench.Preprocessing(**{"size": 24, "mean": 0, "std": 1} | preprocessing)
    network = xaibench.Network(module, given, classes, output=output, returns=returns)
    return xaibench.predictor(network, torch.device("cpu"), photos=smooth_images(3, seed=1))


@pytest.mark.parametrize(
    "end",
    [
        nn.Softmax(1),
        nn.LogSoftmax(1),
        lambda z: z.softmax(-1),
        lambda z: nn.functional.softmax(z[..., None, None], dim=1),
        lambda z: SimpleNamespace(logits=z),
        lambda z: {"features": 2 * z, "logits": z},
        lambda z: (z.repeat(1, 2), z, z.sum()),
        lambda z: [z.softmax(1), z.argmax(1)],
        lambda z: {"p": z.softmax(1), "more": (z, z.sum(1, keepdim=True).long())},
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


def test_outputs_that_disagree_need_a_choice():
    net, images = Ending(small_net(), lambda z: (z, {"aux": 2 * z})), smooth_images()
    with pytest.raises(
        xaibench.InputError, match=r"\[0\] of shape.*'1.aux'\] of shape.*`output: 0`"
    ):
        classifier(net)
    for output, factor in {0: 1, 1: 2, "1.aux": 2}.items():
        torch.testing.assert_close(classifier(net, output=output)(images), factor * net.net(images))
    with pytest.raises(xaibench.InputError, match="no output 'scores'"):
        classifier(net, output="scores")


def overruled(z):
    p = z.softmax(1)
    p[z[:, 0] > z[:, 1] + 5] = torch.tensor([0.0, 0.25, 0.75])
    return p


@pytest.mark.parametrize(
    ("end", "total"),
    [
        (lambda z: (z.softmax(1) + (2 * z).softmax(1)) / 2, 1),
        (lambda z: z.softmax(1) + (2 * z).softmax(1), 2),
        (lambda z: 100 * z.softmax(1), 100),
        (lambda z: (255 * z.softmax(1)).round().byte(), 255),
        (lambda z: (64 * z.softmax(1)).round() / 64, 1),
        (lambda z: z.repeat(1, 2).softmax(1) @ torch.eye(3).repeat(2, 1), 1),
        (overruled, 1),
    ],
)
def test_probabilities_that_were_worked_on_are_kept(end, total):
    net, images = Ending(small_net(), end), smooth_images(4)
    images[3] *= -60  # where the rule applies, which it does on none of the checked photos
    images[2] *= 60
    found = classifier(net)(images).softmax(1)
    torch.testing.assert_close(found, net(images) / total, atol=0.02, rtol=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize(
    "end",
    [
        lambda z: (z[:, :1].sigmoid() + z[:, 1:2].sigmoid()) / 2,
        lambda z: z.softmax(1)[:, 1],
        lambda z: 1 - z[:, :1].sigmoid(),
        lambda z: z.softmax(1) @ torch.tensor([[0.0], [1], [1]]),
    ],
)
def test_one_probability_is_not_taken_for_a_logit(end, scripted):
    net, images = Ending(small_net(), end).eval(), smooth_images()
    model = classifier(torch.jit.trace(net, images) if scripted else net, "ab")
    torch.testing.assert_close(model(images).softmax(1)[:, 1], net(images).flatten())


@pytest.mark.parametrize(
    "end",
    [
        lambda z: 0.5 + z[:, :1] / 1000,
        lambda z: (z.softmax(1) * (0.5 + z / 1000)).sum(1),
        lambda z: 3 * z[:, :1].sigmoid() @ torch.tensor([[-0.1]]) + 0.5,
    ],
)
def test_a_logit_between_0_and_1_stays_one(end):
    net, images = Ending(small_net(), end), smooth_images()
    torch.testing.assert_close(
        classifier(net, "ab")(images).diff().flatten(), net(images).flatten()
    )


@pytest.mark.parametrize(
    ("end", "classes", "message"),
    [
        (nn.Sigmoid(), "abc", "multi-label.*`returns: probabilities`"),
        (lambda z: 1 / (1 + (-z[:, 0]).exp()), "ab", "a probability or a logit.*`returns"),
        (lambda z: 90 * z[:, 0].sigmoid(), "ab", "regression"),
        (lambda z: z[:, 0], "abc", "regression"),
        (lambda z: z + torch.randn_like(z), "abc", "dropout"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(end, classes, message):
    with pytest.raises(xaibench.InputError, match=message):
        classifier(Ending(small_net(), end), classes)


def test_a_run_refuses_values_that_look_like_measurements(tmp_path):
    save_image(tmp_path / "photos/0.png", smooth_images(1)[0])
    (tmp_path / "mine.py").write_text("def far(logits): return logits[:, 0].abs() + 35")
    with pytest.raises(xaibench.InputError, match="`task: regression`"):
        xaibench.run(write_spec(tmp_path, models=[model_entry(postprocess="mine.py:far")]))


def test_returns_decides():
    net, images = Ending(small_net(), nn.Sigmoid()), smooth_images()
    shares = net(images)
    found = classifier(net, returns="probabilities")(images).softmax(1)
    torch.testing.assert_close(found, shares / shares.sum(1, keepdim=True))
    torch.testing.assert_close(classifier(net, returns="logits")(images), shares)
    with pytest.raises(xaibench.InputError, match="no probabilities"):
        classifier(Ending(small_net(), lambda z: -z.abs()), returns="probabilities")


def test_the_python_functions_take_output_and_returns():
    net, images = Ending(small_net(), lambda z: (2 * z, z)), smooth_images(1)
    expected = xaibench.explain(net.net, images, "gradient")[0].values
    found = xaibench.explain(net, images, "gradient", output=1, returns="logits")[0].values
    torch.testing.assert_close(found, expected)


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
        if self.how == "stretches the batch":
            images = images / images.amax((0, 2, 3), keepdim=True)
        if self.how == "rejects a black batch" and images.max() < 0.01:
            return torch.eye(3)[[0] * len(images)]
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
    "how",
    [
        *("relies on in-place", "normalises over the batch", "takes one image", "squeezes"),
        *("stretches the batch", "rejects a black batch"),
    ],
)
def test_each_image_gets_the_result_that_the_network_gives_it_alone(how):
    net, images = Peculiar(how), smooth_images(3)
    images[1] /= 200
    expected = (
        net(images) if how == "squeezes" else torch.cat([net(image[None]) for image in images])
    )
    model = classifier(net)
    torch.testing.assert_close(model(images), expected)
    torch.testing.assert_close(model(images[2:]), expected[2:])
    torch.testing.assert_close(model.module(images), expected)
