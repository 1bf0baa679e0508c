import pytest
import torch

import xaibench
from squares import inside, spec


@pytest.mark.parametrize("task", ["regression", "detection"])
def test_the_ranking_reaches_an_answer(folder, task):
    sections = {"metrics": ["removal-gap"], "analyses": ["ranking"]}
    run = xaibench.run(spec(folder, task, explainers=["input-x-gradient", "centre"], **sections))
    assert not run.failures
    verdicts = run.tables["ranking-verdict"].set_index("explainer")["verdict"]
    if task == "detection":
        # A square is all the evidence for itself, so no map can be better than its outline.
        assert verdicts["input-x-gradient"].endswith("the own-box control")
    else:
        assert verdicts["input-x-gradient"] == "recommended"
        assert run.tables["ranking-checks"]["passed"].tolist() == [True, True]


class Template(torch.nn.Module):
    """How far a photo is from a good part, which is white on the left and black on the right."""

    good = (torch.arange(32) < 12).float().expand(3, 32, 32)

    def forward(self, images):
        return (images - self.good).square().mean((1, 2, 3))


def test_an_anomaly_is_removed_by_putting_a_good_part_in_its_place():
    fault = inside((4, 4))
    faulty = Template.good - 0.2 * fault
    maps = [fault.float(), inside((20, 20)).float()]
    options = {"task": "anomaly", "background": torch.stack([faulty, Template.good])}

    def gaps(images, **more):
        return xaibench.score(Template(), images, maps, "removal-gap", **options, **more)

    on_the_fault, beside_it = gaps([faulty] * 2)
    assert on_the_fault > 0 > beside_it
    assert on_the_fault.details["fill"] == "another photo"
    on_the_fault, beside_it = gaps([faulty] * 2, fill="mean")
    assert on_the_fault < beside_it
    assert gaps([Template.good] * 2)[0].status == "undefined"


def test_a_fixed_fill_has_no_say_on_an_anomaly_model(folder):
    sections = {"metrics": [{"use": "deletion", "steps": 2}, "pointing-game"]}
    sections |= {"explainers": ["anomaly-map", "centre"], "sample": {"classes": ["stain"]}}
    finding, *_ = xaibench.run(spec(folder, "anomaly", analyses=["ranking"], **sections)).findings
    assert finding["details"]["metrics"] == ["pointing-game"]
    assert "takes a fixed fill for a fault: deletion." in finding["summary"]
