"""`compare` tries each model on the other's cues, or says why it can't."""

import json
import shutil
from pathlib import Path

import pytest

import xaibench
from audit.rules import SIDE, write_photos
from support import cli, model_entry, photo_folder
from xaibench.keys import path_digest
from xaibench_release.comparing.rebuilding import CannotRebuild, further_findings
from xaibench_standard.training.head import Head

NET = """
import os
from audit.rules import Rule
def build(variable):
    return Rule(os.environ.get(variable))
"""


def audited(name, *analyses):
    """The environment variable of that name says which cue the model relies on."""
    model = {"use": "python", "factory": "net.py:build", "args": {"variable": name}}
    model |= {"classes": ["bad", "good"], "size": SIDE, "mean": 0, "std": 1}
    spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [model]}
    return xaibench.run(spec | {"analyses": list(analyses)}, name)


def the_cue(*runs, **options):
    (row,) = xaibench.compare(*runs, **options).tables["cues"].itertuples()
    return row


@pytest.mark.usefixtures("all_bundles")
def test_a_cue_that_only_one_run_raised_is_tried_on_the_other_model(tmp_path, monkeypatch):
    write_photos(tmp_path, "fixed")
    Path("net.py").write_text(NET)
    monkeypatch.setenv("OLD", "tag")
    audit = {"use": "shortcuts", "encoder": "colour-texture", "classes": ["bad"], "search": False}
    old = audited("OLD", audit | {"irrelevant": [{"box": [0.65, 0.05, 0.95, 0.3]}]})
    new = audited("NEW")
    before = [path_digest(run.folder) for run in (old, new)]

    cue = the_cue(old, new)
    assert (cue.change, cue.verdict_a, cue.verdict_b) == ("fixed", "confirmed", "cleared")
    assert (cue.effect_a, cue.effect_b) == (old.findings[0]["effect"], 0)
    result = cli("compare", "NEW", "OLD", "--json", "--fail-if-worse")
    (worse,) = json.loads(result.stdout)["cues"]
    assert (result.exit_code, worse["change"], worse["worse"]) == (1, "new", True)
    assert worse["entry"] == old.findings[0]["entry"]
    assert [path_digest(run.folder) for run in (old, new)] == before

    assert "not rebuilt" in the_cue(old, new, rebuild=False).note_b
    shutil.rmtree("photos")
    cue = the_cue(old, new)
    assert (cue.change, cue.effect_a) == ("untested", old.findings[0]["effect"])
    assert "can't be run now" in cue.note_b
    assert the_cue(old, old).change == "still there"


def test_a_finding_without_an_entry_is_untested():
    run = xaibench.open_run(Path(__file__).parents[1] / "host/stored-runs/format-1")
    (model,) = run.index["models"]
    finding = {"kind": "shortcut", "verdict": "suspected", "model": model, "summary": "A stamp."}
    section = {"id": "shortcuts", "status": "failed", "findings": [finding]}
    raising = xaibench.contracts.Run(run.folder, run.index | {"sections": [section]}, run.load)
    said = xaibench.compare(raising, run).statements[-1]
    assert said.startswith("Cue untested: A stamp. In A it is suspected. B is untested")


@pytest.mark.usefixtures("all_bundles")
def test_a_model_is_rebuilt_from_the_store_and_only_if_it_is_the_same(tmp_path, monkeypatch):
    photos = photo_folder(tmp_path / "photos", per_class=4)
    Path("net.py").write_text("from support import small_net\ndef build(): return small_net()\n")
    model = model_entry(factory="net.py:build", args={}, train={"use": "head", "epochs": 2})
    run = xaibench.run({"dataset": {"use": "folder", "root": "photos"}, "models": [model]})
    audit = {"use": "dataset-audit", "label_photos": 0}
    with monkeypatch.context() as patches:
        patches.setattr(Head, "descend", None)  # so that training again would fail
        assert further_findings(run, "net", audit) == []

    evaluated = run.predictions["image"]
    shutil.copy(photos / evaluated[0], photos / evaluated[1])
    with pytest.raises(CannotRebuild, match="photos or labels have changed"):
        further_findings(run, "net", audit)


def test_a_change_that_no_weight_shows_is_noticed(tmp_path, monkeypatch):
    write_photos(tmp_path, "fixed", on=("good",), count=3)
    Path("net.py").write_text(NET)
    run = audited("CUE")
    monkeypatch.setenv("CUE", "tag")
    with pytest.raises(CannotRebuild, match="no longer gives the predictions"):
        further_findings(run, "python", {"use": "classification"})
