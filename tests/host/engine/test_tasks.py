"""A task that a plugin adds: several targets per photo, and its own pictures and measures."""

import numpy as np
import pytest
import torch

import xaibench
from support import save_image, write_plugin, write_spec
from xaibench.image.pictures import decoded

PLUGIN = """
import torch, xaibench
from xaibench.contracts import Decision, Measure, Reader, Target

class Halves(torch.nn.Module):
    def forward(self, images):
        return torch.stack([half.mean((2, 3)) for half in images.chunk(2, 3)], 2) - 0.5

class BrightHalves(xaibench.Task):
    "Finds each half of the image in which a channel is bright."
    name = "bright-halves"
    def decide(self, outputs, classes):
        found = (outputs > 0).any(1).nonzero()[:, 0].tolist()
        return Decision(";".join(classes[index] for index in found), classes=tuple(found))
    def targets(self, outputs, classes):
        return [Target(c, half) for c in classes for half in range(2) if outputs[c, half] > 0]
    def focus(self, outputs, target):
        return outputs[:, :, target.detail]
    def quality(self, predictions):
        yield Measure("halves", sum(int((one.outputs() > 0).sum()) for one in predictions))
    def draw(self, picture, outputs, classes):
        return picture.point(lambda level: 255 - level)

@xaibench.hookimpl
def xaibench_tasks(): return [BrightHalves]
"""


@pytest.fixture
def run(tmp_path):
    image = torch.zeros(3, 8, 8)
    image[0, :, :4] = image[2, :, 4:] = 1
    save_image(tmp_path / "photos/red-and-blue.png", image)
    save_image(tmp_path / "photos/black.png", image * 0)
    plugin = write_plugin(tmp_path / "own.py", PLUGIN)
    model = {"use": "python", "id": "net", "factory": "own.py:Halves", "task": "bright-halves"}
    model |= {"size": 8, "mean": 0, "std": 1, "classes": ["red", "green", "blue"]}
    sections = {"explainers": ["gradient"], "metrics": ["hoyer"], "plugins": [plugin]}
    sections["analyses"] = ["ranking"]
    dataset = {"use": "folder", "root": "photos"}
    return xaibench.run(write_spec(tmp_path, dataset=dataset, models=[model], **sections))


def test_each_target_gets_the_map_of_its_own_score(run):
    assert not run.failures
    assert run.predictions["predicted"].tolist() == ["", "red;blue"]
    assert run.scores[["image", "target"]].values.tolist() == [
        ["red-and-blue.png", 0],
        ["red-and-blue.png", 2],
    ]
    for channel, columns in [(0, slice(0, 4)), (2, slice(4, 8))]:
        expected = torch.zeros(3, 8, 8)
        expected[channel, :, columns] = 1 / 32
        found = run.attribution("net", "gradient", "red-and-blue.png", channel).values
        torch.testing.assert_close(found, expected)


def test_the_task_measures_and_draws(run):
    assert run.quality[["name", "value"]].values.tolist() == [["halves", 2]]
    drawn = decoded(run.load(run.index["thumbnails"]["net"]["red-and-blue.png"])["photo"])
    assert np.asarray(drawn[1]).mean() > 0.9  # green is dark everywhere, and drawn inverted
    assert run.attribution("net", "gradient", "red-and-blue.png").photo[1].mean() < 0.1
    assert "halves" in (run.folder / "report.html").read_text()


def test_quality_follows_a_photo_whose_decision_stays(run, tmp_path):
    image = torch.zeros(3, 8, 8)
    image[0], image[2, :, 4:] = 1, 1
    save_image(tmp_path / "photos/red-and-blue.png", image)
    again = xaibench.run(tmp_path / "spec.yaml", run.folder)
    assert again.predictions.equals(run.predictions)
    assert again.quality["value"].tolist() == [3]
