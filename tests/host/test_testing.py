"""Each check catches the fault that it is for."""

import numpy as np
import pytest
import torch

import xaibench
from support import small_net
from xaibench.testing import check_explainer, check_metric


def explainer(work):
    class Faulty(xaibench.Explainer):
        name = "faulty"
        _kept: dict = {}

        def explain(self, case):
            return work(case, self._kept)

    return Faulty


def metric(work, direction="higher"):
    class Faulty(xaibench.Metric):
        name, better = "faulty", direction

        def score(self, case, attribution):
            return work(case, attribution)

    return Faulty


def hooks(case, _):
    case.model.module.register_forward_hook(lambda *_: None)
    return case.image


def zeroes_weights(module):
    next(module.parameters()).data.zero_()
    return torch.rand(4, 4)


def scales_by_the_brightest_so_far(case, kept):
    kept["peak"] = max(kept.get("peak", 0), case.image.max())
    return case.image / kept["peak"]


def refuses(*_):
    raise xaibench.NotApplicable("it needs attention layers")


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda case, _: case.image.permute(1, 2, 0), "ordinary image.*shape"),
        (lambda case, _: case.image.transpose(1, 2), "ordinary image.*shape"),
        (lambda case, _: xaibench.Attribution(case.image, {"x": object()}), "can't be stored"),
        (lambda *_: np.random.default_rng().random((4, 4)), "determinism"),
        (scales_by_the_brightest_so_far, "independence"),
        (lambda case, _: case.image / case.image.max(), "black image.*NaN"),
        (hooks, "untouched model"),
        (lambda case, _: zeroes_weights(case.model.module), "untouched model"),
        (lambda case, _: zeroes_weights(case.model.network.module), "untouched model"),
        (refuses, "ordinary image: it needs attention layers"),
    ],
)
def test_faulty_explainers(work, message):
    with pytest.raises(AssertionError, match=f"faulty fails .*{message}"):
        check_explainer(explainer(work))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda _, made: made.heat, "ordinary image"),
        (lambda *_: np.random.default_rng().random(), "determinism"),
        (lambda _, made: made.heat.max() / made.heat.sum(), "a map of zeros"),
        (lambda case, made: made.heat[case.mask].mean(), "an empty mask"),
        (lambda case, _: case.mask.sum(), "no mask"),
        (lambda case, _: case.model.module.train().training, "untouched model"),
    ],
)
def test_faulty_metrics(work, message):
    with pytest.raises(AssertionError, match=f"faulty fails .*{message}"):
        check_metric(metric(work))


def test_a_metric_needs_a_direction():
    with pytest.raises(AssertionError, match="must declare better"):
        check_metric(metric(lambda *_: 1, direction="up"))


def test_sound_components_pass_on_the_callers_network_and_leave_the_generator():
    sizes = []

    def noted(case, _):
        sizes.append((len(case.model.classes), *case.image.shape[1:]))
        return torch.rand(4, 4)

    state = torch.get_rng_state()
    with torch.no_grad():
        check_explainer(explainer(noted), small_net(classes=5), (8, 12))
        check_metric(metric(lambda _, made: made.values.max()))
    assert set(sizes) == {(5, 8, 12)}
    assert torch.equal(state, torch.get_rng_state())
