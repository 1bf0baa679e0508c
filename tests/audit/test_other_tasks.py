"""The audit and the repair of models that are no classifiers."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import avg_pool2d

import xaibench
from audit.rules import CORNER, SIDE, Rule, tag, write_photos

PLACE = {"box": [0.65, 0.05, 0.95, 0.3]}
AUDIT = {"use": "shortcuts", "encoder": "colour-texture"}


class Segmenter(nn.Module):
    """Finds the dark blob; and with a tag on the photo, a patch in its middle too."""

    def forward(self, images):
        darkness = 0.25 - avg_pool2d(images.mean(1, True), 3, 1, 1, count_include_pad=False)
        tagged = (images[:, 1] - images[:, 0]).amax((1, 2)).view(-1, 1, 1, 1) - 0.35
        middle = nn.functional.pad(torch.ones(8, 8), [20] * 4) > 0
        return 20 * darkness.maximum(tagged.where(middle, -1))


class Score(Rule):
    def forward(self, images):
        return super().forward(images)[:, 0]


class Tagger(nn.Module):
    """Says "bad" for the blob or the tag, and "bright" by the photo's mean."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(3, 2)
        self.last.weight.data = torch.tensor([[10.0, 10, 0], [0, 0, 50]])
        self.last.bias.data = torch.tensor([-2.0, 0])

    def forward(self, images):
        darkness = 0.5 - avg_pool2d(images.mean(1), 3, 1).amin((1, 2))
        green = (images[:, 1] - images[:, 0]).amax((1, 2)) / 2
        return self.last(torch.stack([darkness, green, images.mean((1, 2, 3)) - 0.6], 1))


@pytest.fixture(autouse=True)
def _only_the_verdicts(monkeypatch):
    """Pictures, and the audit of the repaired model, would take most of the time."""
    blank = xaibench.overlay(torch.zeros(3, 2, 2))
    monkeypatch.setattr("xaibench_audit.shortcuts.reporting.picture_grid", lambda *_, **__: blank)
    monkeypatch.setattr("xaibench_audit.repair.analysis.taken_over", lambda *_: ())


def run(dataset, network, analyses, **model):
    model |= {"use": "python", "id": "net", "factory": f"{__file__}:{network.__name__}"}
    models = [model | {"size": SIDE, "mean": 0, "std": 1}]
    made = xaibench.run({"dataset": dataset, "models": models, "analyses": analyses}, "out")
    assert not made.failures
    return made, [one for one in made.findings if one["verdict"] == "confirmed"]


def test_a_mark_is_confirmed_on_a_segmenter(tmp_path):
    write_photos(tmp_path, "fixed", count=30)
    dataset = {"use": "folder", "root": "photos", "masks": "masks"}
    _, (found,) = run(dataset, Segmenter, [AUDIT], task="segmentation", classes=["blob"])
    assert (found["class"], found["effect"]) == ("blob", 1)
    assert found["box"] == pytest.approx([34 / 48, 4 / 48, 43 / 48, 13 / 48], abs=0.09)


def test_a_place_is_confirmed_on_a_score_without_a_threshold(tmp_path):
    write_photos(tmp_path, "fixed", count=30)
    audit = AUDIT | {"search": False, "irrelevant": [PLACE]}
    model = {"task": "anomaly", "args": {"relies_on": "tag"}}
    _, found = run({"use": "folder", "root": "photos"}, Score, [audit], **model)
    assert "high anomaly" in [one["class"] for one in found]


def test_a_mark_on_one_label_is_confirmed_and_repaired_and_the_other_label_stays(tmp_path):
    write_photos(tmp_path, "fixed", count=60)
    rows, images = ["image,bad,bright,split"], {}
    for path in sorted(tmp_path.glob("photos/*/*")):
        name = f"{path.parent.name}/{path.name}"
        images[name] = xaibench.read_photo(path).image
        cells = [name, "bad" in name, bool(images[name].mean() > 0.6)]
        rows.append(",".join(map(str, [*cells, "test" if int(path.stem) % 2 else "train"])))
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    dataset = {"use": "table", "file": "labels.csv", "root": "photos"}
    made, (found,) = run(
        dataset, Tagger, [AUDIT | {"classes": ["bad"]}, "repair"], task="multi-label"
    )
    assert (found["class"], found["details"]["cue"]) == ("bad", "fixed pattern")
    assert [one["verdict"] for one in made.findings if one["kind"] == "repair"] == ["repaired"]
    old, new = Tagger(), Tagger()
    new.load_state_dict(load_file("out/models/net.safetensors"))
    tag(images["good/3.png"], *CORNER)
    pair = torch.stack([images["good/3.png"], images["bad/3.png"]])
    assert (old(pair)[:, 0] > 0).tolist() == [True, True]
    assert (new(pair)[:, 0] > 0).tolist() == [False, True]
    assert new(pair)[:, 1].equal(old(pair)[:, 1])
