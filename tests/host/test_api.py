import copy
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import xaibench
from support import small_net, smooth_images, write_plugin, write_spec


class Fails(xaibench.Explainer):
    name = "fails"

    def explain(self, case):
        case.model.module.train().network[0].register_forward_hook(lambda *_: None)
        raise RuntimeError("on purpose")


def test_the_callers_module_is_evaluated_in_eval_mode_and_left_as_it_was():
    net, images = small_net().train(), smooth_images(1)
    before = copy.deepcopy(net.state_dict())
    (made,) = xaibench.explain(net, images, "gradient")
    with pytest.raises(RuntimeError, match="on purpose"):
        xaibench.explain(net, images, Fails)
    assert all(layer.training and not layer._forward_hooks for layer in net.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in net.parameters())
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(made.values, xaibench.explain(net.eval(), images, "gradient")[0].values)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize("name", ["gradient", "integrated-gradients"])
def test_the_callers_mode_changes_nothing(mode, name):
    (expected,) = xaibench.explain(small_net(), smooth_images(1), name)
    images = smooth_images(1)
    with mode():
        (made,) = xaibench.explain(small_net(), images.clone(), name)
    assert torch.equal(made.values, expected.values)


def test_global_generators_are_seeded_for_a_plugin_and_put_back():
    class Sloppy(xaibench.Explainer):
        name = "sloppy"

        def explain(self, case):
            return torch.rand(4, 4) + np.random.rand() + random.random()

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    net, images, before = small_net(), smooth_images(2), states()
    first, second = (
        xaibench.explain(net, images, Sloppy),
        xaibench.explain(net, images[1:], Sloppy()),
    )
    assert states() == before
    assert torch.equal(first[1].values, second[0].values)
    assert first[0].values.shape == (1, 24, 24)


def test_the_functions_agree_with_a_run(tmp_path):
    lime = {"use": "lime", "samples": 50, "max_dist": 3}
    run = xaibench.run(
        write_spec(tmp_path, explainers=[lime], metrics=["deletion"], sample={"images": "b/1.png"})
    )
    image, options = (
        xaibench.read_photo(tmp_path / "photos/b/1.png").image,
        {"mean": 0.5, "std": 0.25},
    )
    maps = xaibench.explain(small_net(), image, lime, **options)
    stored = xaibench.open_run(run.folder).attribution("net", "lime", "b/1.png")
    torch.testing.assert_close(stored.heat, maps[0].heat)
    assert torch.equal(stored.details["segments"], maps[0].details["segments"])
    (score,) = xaibench.score(small_net(), image, maps, "deletion", **options)
    assert score == pytest.approx(run.scores["value"].item(), abs=1e-6)
    assert score.details["curve"] == pytest.approx(
        run.details("net", "lime", "deletion", "b/1.png")["curve"], abs=1e-5
    )


def test_a_score_is_of_the_class_that_the_map_explains():
    net, images = small_net(), smooth_images(1)
    for target in range(3):
        maps = xaibench.explain(net, images, "gradient", target=target)
        start = xaibench.score(net, images, maps, "deletion")[0].details["curve"][0]
        assert start == pytest.approx(net(images).softmax(1)[0, target].item(), abs=1e-6)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (smooth_images() * 255, {}, r"must lie in \[0, 1\]"),
        (smooth_images().permute(0, 2, 3, 1), {}, "N×3×H×W"),
        (smooth_images(), {"target": 3}, "has 3 classes"),
        (smooth_images(), {"target": [0, 1, 2]}, "2 images but 3"),
        (smooth_images(), {"outptu": "logit"}, "Did you mean 'output'"),
    ],
)
def test_bad_arguments(images, options, message):
    with pytest.raises(xaibench.InputError, match=message):
        xaibench.explain(small_net(), images, "gradient", **options)


def test_a_second_call_reuses_the_tuned_path_unless_the_module_has_changed(monkeypatch):
    from xaibench_speed import paths

    class Scaled(torch.nn.Sequential):
        scale = 1

        def forward(self, images):
            return self.scale * super().forward(images)

    net, images, tunings, tune = Scaled(*small_net()), smooth_images(1), [], paths.tune
    monkeypatch.setattr(paths, "tune", lambda *given: tunings.append(1) or tune(*given))

    def made():
        return xaibench.explain(net, images, "integrated-gradients", target=0)[0].values

    first = made()
    assert torch.equal(made(), first)
    assert len(tunings) == 1
    net.scale = 2
    torch.testing.assert_close(made(), 2 * first)
    net[-1].weight.data *= 3
    torch.testing.assert_close(made(), 6 * first)


def test_a_call_gives_the_same_bits_whatever_came_before():
    net, images = small_net(), smooth_images(1)
    first = xaibench.explain(net, images, "lime", samples=40)[0].values
    xaibench.explain(net, images, "lime", samples=400)
    assert xaibench.explain(net, images, "lime", samples=40)[0].values.equal(first)


def test_a_second_call_sees_a_new_backward_hook_and_new_weights():
    net, images = small_net(), smooth_images(1)

    def gradient():
        return xaibench.explain(net, images, "gradient", target=0)[0].values

    first = gradient()
    net[3].register_full_backward_hook(lambda _, slopes, __: (2 * slopes[0],))
    torch.testing.assert_close(gradient(), 2 * first)
    net[-1].weight.data *= -1
    torch.testing.assert_close(gradient(), -2 * first)


def test_shared_work_is_done_once_per_photo_and_kept_apart_between_plugins(tmp_path):
    source = """
        class Counter(xaibench.Metric):
            name = "{0}"
            better = "higher"
            def score(self, case, attribution):
                calls = case.shared("calls", list)
                calls.append(1)
                return len(calls)
    """
    names = ["first", "second"]
    plugins = [write_plugin(tmp_path / f"{n}.py", source.format(n), "", "Counter") for n in names]
    spec = write_spec(tmp_path, explainers=["random", "edges"], metrics=names, plugins=plugins)
    assert xaibench.run(spec).scores["value"].tolist() == [1, 1, 2, 2] * 6
