"""Whole runs: analyses, training, and what is said where the task is wrong."""

from pathlib import Path

import pytest
import torch
import yaml

import squares
import xaibench
from squares import CLASSES, NETWORKS, spec, write_squares
from support import cli, model_entry


@pytest.mark.parametrize("task", NETWORKS)
@pytest.mark.usefixtures("report_page")
def test_an_ordinary_spec_runs(folder, task):
    run = xaibench.run(
        spec(
            folder,
            task,
            explainers=["grad-cam", "random"],
            metrics=[{"use": "deletion", "steps": 4}, "pointing-game", "random-logit"],
            analyses=["classification"],
            sample={"images": ["photos/03.png"]},
        )
    )
    assert not run.failures
    assert run.index["sections"][0]["status"] == "not-applicable"
    own = {"segmentation": {"own-region"}, "detection": {"own-box"}}.get(task, set())
    assert set(run.maps["explainer"]) == {"grad-cam", "random", *own}
    assert run.maps["target"].nunique() == (2 if task in ("multi-label", "segmentation") else 1)
    scores = run.scores[run.scores["explainer"] == "grad-cam"]
    lacking = set(scores["metric"][scores["status"] != "ok"])
    assert lacking == ({"random-logit"} if task in ("regression", "anomaly") else set())


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    write_squares(folder := tmp_path_factory.mktemp("many"), count=60)
    return folder


@pytest.mark.parametrize("task", ["regression", "segmentation", "detection"])
def test_slices_and_stress_find_what_the_network_lacks(many, task):
    """The second camera's squares are faint, and a darker photo hides all of them."""
    slices = {"use": "slices", "columns": ["camera"], "properties": [], "search": False}
    stress = {"use": "stress", "conditions": ["exposure", "shift"], "photos": 16}
    run = xaibench.run(spec(many, task, analyses=[slices, stress | {"mild": {"exposure": 2}}]))
    assert not run.failures
    found = {
        (one["kind"], one["details"].get("value") or one["details"].get("condition"))
        for one in run.findings
        if one["verdict"] in ("confirmed", "suspected") and one["kind"] != "confounder"
    }
    assert found == {("weak-slice", "b"), ("fragile", "exposure")}
    blocks = run.blocks(run.index["sections"][0])
    (link,) = (one["cells"][0] for one in blocks if one.get("name") == "slices/net-wrong")
    assert "photos/05.png" in link["photos"]["images"]


def colour_net(outputs):
    """Pooled features that hold the squares' areas, and an untrained head."""
    colours = NETWORKS["regression"]()
    layers = [colours.conv, colours.relu, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(2, outputs))


@pytest.mark.parametrize(
    ("task", "outputs", "measure"), [("multi-label", 2, "mean AP"), ("regression", 1, "R²")]
)
def test_a_head_is_trained(many, task, outputs, measure):
    model = {"factory": f"{__file__}:colour_net", "args": {"outputs": outputs}}
    model["train"] = {"use": "head", "learning_rate": 0.05, "epochs": 30}
    run = xaibench.run(spec(many, task, model=model))
    assert not run.failures
    assert len(run.predictions) == 12
    assert run.quality.set_index("name")["value"][measure] > 0.7


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        ("multi-label", {"task": None}, "`task: multi-label`"),
        ("segmentation", {"task": None}, "`task: segmentation`"),
        ("detection", {"task": None}, "`task: detection`"),
        ("anomaly", {"task": {"use": "anomaly", "good": "fine"}}, "Which of ok, stain"),
        ("anomaly", {"task": "regression"}, "labels are numbers"),
        ("regression", {"threshold": 3}, "tolerance"),
        ("detection", {"classes": CLASSES}, "gives the label 2"),
        ("anomaly", {"train": "head"}, "can't be trained"),
    ],
)
def test_a_wrong_setting_is_named(folder, task, model, message):
    with pytest.raises(xaibench.InputError, match=message):
        xaibench.run(spec(folder, task, model=model))


@pytest.mark.parametrize(
    ("task", "label"),
    [
        ("multi-label", "tags"),
        ("regression", None),
        ("anomaly", "kind"),
        ("segmentation", "kind"),
        ("detection", "kind"),
    ],
)
@pytest.mark.usefixtures("all_bundles")
def test_init_recognises_the_task(folder, task, label):
    table = folder / "labels.csv"
    if label is None:
        rows = (f"{folder}/photos/0{n}.png,{n / 2}\n" for n in range(4))
        (table := Path("values.csv")).write_text("image,label\n" + "".join(rows))
    settings = ["--set=size=32", f"--set=label={label or 'label'}"]
    result = cli("init", table, f"--model={squares.__file__}:{NETWORKS[task].__name__}", *settings)
    assert result.exit_code == 0, result.output
    assert yaml.safe_load(Path("spec.yaml").read_text())["models"][0]["task"] == task


def test_a_comparison_goes_by_the_tasks_own_measures(many):
    good, dimmed = (
        xaibench.run(spec(many, "regression", model={"std": std}), f"runs/{std}") for std in (1, 2)
    )
    assert any("MAE" in line for line in xaibench.compare(good, dimmed).worse)
    assert not xaibench.compare(dimmed, good).worse


def test_a_detector_is_worse_only_beyond_chance(many, tmp_path):
    """Against the same model, the second loses the few brightest squares, and the third many."""
    (tmp_path / "lossy.py").write_text(
        "from squares import Detector\n"
        "class Lossy(Detector):\n"
        "    def __init__(self, brightest):\n"
        "        super().__init__()\n"
        "        self.brightest = brightest\n"
        "    def forward(self, images):\n"
        "        return super().forward(images * (images <= self.brightest))\n"
    )
    whole, unlucky, worse = (
        xaibench.run(
            spec(many, "detection", model={"factory": "lossy.py:Lossy", "args": {"brightest": b}}),
            f"runs/{b}",
        ).folder
        for b in (1, 0.99, 0.92)
    )
    slight = xaibench.compare(whole, unlucky)
    (line,) = (line for line in slight.statements if line.startswith("The mAP goes"))
    assert "which chance can explain" in line
    assert not slight.worse
    assert xaibench.compare(whole, worse).worse[0].startswith("The mAP goes")


def test_exchanged_labels_are_noticed(many):
    with pytest.raises(xaibench.InputError, match=r'classes: \["red", "green"\]'):
        xaibench.run(spec(many, "multi-label", {"columns": {"label": "tags"}}))


def test_a_function_brings_other_outputs_into_shape(folder, tmp_path):
    (tmp_path / "mine.py").write_text("def first(outputs): return 100 * outputs[:, 0]")
    model = model_entry(task="regression", postprocess="mine.py:first")
    run = xaibench.run(spec(folder, "regression") | {"models": [model]})
    assert run.outputs("net", "photos/00.png").shape == (1,)
