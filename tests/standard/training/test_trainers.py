import pytest
import torch
from torch import nn

import xaibench
from explaining import Then
from support import model_entry, save_image, small_net

HEAD = {"use": "head", "epochs": 60, "learning_rate": 0.05}
FULL = {"use": "full", "epochs": 12, "learning_rate": 0.02}


def paint(path, channel):
    image = 0.2 + 0.3 * torch.rand(3, 24, 24)
    image[channel] += 0.4
    save_image(path, image)


@pytest.fixture
def spec(tmp_path):
    for channel, label in enumerate(["red", "green", "blue"]):
        for number in range(15):
            paint(tmp_path / "photos" / label / f"{number}.png", channel)
    return {"dataset": {"use": "folder", "root": "photos"}, "split": {"keep_groups": False}}


def weights(run):
    return run.manifest["hashes"]["weights"]["net"]


@pytest.mark.parametrize("train", [HEAD, FULL])
def test_training_learns_is_seeded_and_never_sees_the_evaluation_set(spec, tmp_path, train):
    spec["models"] = [model_entry(train=train)]
    first = xaibench.run(spec, "first")
    assert first.accuracy()[["n", "accuracy"]].values.tolist() == [[9, 1.0]]
    assert weights(xaibench.run(spec | {"seed": 1}, "other")) != weights(first)
    for name in first.predictions["image"]:
        paint(tmp_path / "photos" / name, 0)
    second = xaibench.run(spec, "second")
    assert weights(second) == weights(first)
    assert second.accuracy()["accuracy"].item() == pytest.approx(1 / 3)


def test_features_and_weights_are_computed_once(spec, monkeypatch):
    from xaibench_standard.training.head import Head

    fitted, fits = [], []
    fit, train = xaibench.Preprocessing.fit, Head.fit
    monkeypatch.setattr(xaibench.Preprocessing, "fit", lambda *a: fitted.append(1) or fit(*a))
    monkeypatch.setattr(Head, "fit", lambda *a: fits.append(1) or train(*a))
    first = xaibench.run(spec | {"models": [model_entry(train=HEAD)]}, "out")
    fitted.clear()
    assert weights(xaibench.run(spec | {"models": [model_entry(train=HEAD)]}, "out")) == weights(
        first
    )
    assert (len(fits), len(fitted)) == (1, 0)
    xaibench.run(spec | {"models": [model_entry(train=HEAD | {"epochs": 2})]}, "out")
    assert (len(fits), len(fitted)) == (2, 9)  # the evaluation photos alone


def with_squashing_head(classes):
    net = small_net(classes)
    net[-1] = nn.Sequential(Then(lambda features: 20 * features.tanh()), nn.Linear(32, classes))
    return net


def test_a_head_that_starts_with_an_activation_is_used_as_it_was_trained(spec):
    train = HEAD | {"layer": "9"}
    entry = model_entry(factory=f"{__file__}:with_squashing_head", train=train)
    assert xaibench.run(spec | {"models": [entry]}).accuracy()["accuracy"].item() == 1


def test_a_head_must_be_the_last_step(spec):
    with pytest.raises(xaibench.InputError, match=r"'3' .*train: full"):
        xaibench.run(spec | {"models": [model_entry(train={"use": "head", "layer": "3"})]})


@pytest.mark.parametrize("train", [HEAD, FULL])
def test_a_network_with_one_output_trains(spec, tmp_path, train):
    (tmp_path / "photos/blue").rename(tmp_path / "blue")
    run = xaibench.run(spec | {"models": [model_entry(1, train=train)]})
    assert run.accuracy()["accuracy"].item() == 1
