"""A tuned form serves only where it repays its set-up, passes its checks and is faster."""

import json

import pytest
import torch
from torch import nn

import xaibench
from speed.helpers import classifier, needs_onednn
from support import small_net, smooth_images, write_spec
from xaibench_speed import checking, incremental, mixtures
from xaibench_speed.convolution import FastConv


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
