"""Networks with a known answer get the right maps."""

import pytest
import torch

import xaibench
from squares import NETWORKS, SQUARE, Detector, Segmenter, Tagger, inside, scene

RED, GREEN = (4, 4), (20, 16)
# The green square is the fainter one, so that each task explains the red one by default.
IMAGE = torch.maximum(scene(red=RED), scene(green=GREEN, strength=0.8))
OCCLUSION = {"use": "occlusion", "patch": 4, "stride": 4}


@pytest.mark.parametrize("explainer", ["gradient", "grad-cam", OCCLUSION], ids=str)
@pytest.mark.parametrize("task", NETWORKS)
def test_the_heat_lies_on_the_square_that_decides(task, explainer):
    (made,) = xaibench.explain(NETWORKS[task](), IMAGE, explainer, task=task)
    grid = made.details.get("grid")
    heat = made.heat if grid is None else grid.kron(torch.ones(4, 4))
    assert (heat > 0).equal(inside(RED))


@pytest.mark.parametrize(
    ("task", "target"), [("multi-label", 1), ("segmentation", 2), ("detection", 2)]
)
def test_another_class_has_the_gradient_of_its_own_logit(task, target):
    (made,) = xaibench.explain(NETWORKS[task](), IMAGE, "gradient", task=task, target=target)
    expected = torch.zeros_like(IMAGE)
    expected[1, inside(GREEN)] = 2 * 8 / SQUARE**2
    torch.testing.assert_close(made.values, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("task", "kind"), [("multi-label", Tagger), ("segmentation", Segmenter)])
def test_probabilities_give_the_maps_of_their_logits(task, kind):
    plain, squashed = kind(), kind(probabilities=True)
    for network in (plain, squashed):
        network.conv.weight.data *= 4  # saturates float32
        network.conv.bias.data *= 4
    first, second = (
        xaibench.explain(one, IMAGE, "gradient", task=task) for one in (plain, squashed)
    )
    assert first[0].values.any()
    torch.testing.assert_close(first[0].values, second[0].values)


def test_a_detection_is_matched_by_overlap_and_class():
    class Scores(xaibench.Metric):
        name, better = "scores", "higher"

        def score(self, case, attribution):
            moved = [scene(red=(4, left)) for left in (4, 8, 20)] + [scene(green=RED)]
            return xaibench.Score(0, {"p": case.target_score(case.model(torch.stack(moved)))})

    (found,) = xaibench.score(Detector(), IMAGE, [IMAGE], Scores, task="detection")
    expected = torch.tensor([1, 1 / 3, 0, 0]).double() * torch.tensor(5.0).sigmoid()
    torch.testing.assert_close(found.details["p"], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("task", "explainer"),
    [("segmentation", "own-region"), ("detection", "own-box"), ("anomaly", "anomaly-map")],
)
def test_a_models_own_answer_is_a_map(task, explainer):
    (made,) = xaibench.explain(NETWORKS[task](), IMAGE, explainer, task=task)
    torch.testing.assert_close(made.heat, inside(RED).float())
    with pytest.raises(xaibench.NotApplicable, match=task):
        xaibench.explain(Tagger(), IMAGE, explainer)


@pytest.mark.parametrize("task", NETWORKS)
def test_the_right_map_is_more_faithful_than_a_wrong_one(task):
    maps = [inside(RED).float(), inside(GREEN).float()]
    right, wrong = xaibench.score(NETWORKS[task](), [IMAGE] * 2, maps, "deletion", task=task)
    assert right < wrong


@pytest.mark.parametrize("task", ["multi-label", "regression", "anomaly", "segmentation"])
def test_each_task_passes_its_checks(task):
    xaibench.testing.check_task(task, NETWORKS[task]())


def test_the_checks_catch_a_focus_of_the_wrong_shape():
    class Unfocused(type(xaibench.resolve("task", "segmentation"))):
        def focus(self, outputs, target):
            return outputs.mean(2)

    with pytest.raises(AssertionError, match="not N×classes"):
        xaibench.testing.check_task(Unfocused, Segmenter())
