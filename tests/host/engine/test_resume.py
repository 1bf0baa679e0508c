"""Nothing is computed twice, and nothing stale is served."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import xaibench
from host.engine.running import reference_run
from support import model_entry, photo_folder, save_image, small_net, write_plugin, write_spec

LOGGED = """
    def log(line):
        with open("calls.log", "a") as calls:
            print(line, file=calls)
"""
EXPLAINER = """
    import helper

    class Lit(xaibench.Explainer):
        name = "lit"
        power: float = 1.0
        def explain(self, case):
            log("map")
            return helper.SCALE * case.image ** self.power
"""
METRICS = """
    class Reader(xaibench.Metric):
        name = "reader"
        better = "higher"
        reads: str = "nothing"
        def score(self, case, attribution):
            log(self.reads)
            return {
                "nothing": lambda: float(attribution.values.max()),
                "mask": lambda: float(case.mask.sum()),
                "label": lambda: case.label,
                "background": lambda: float(case.background(6).sum()),
                "score": lambda: 2 * case.score("inner"),
            }[self.reads]()
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "helper.py").write_text("SCALE = 1\n")
        save_file(small_net().state_dict(), folder / "net.safetensors")
        photo_folder(folder / "masks")
        self.sections = {
            "dataset": {"use": "folder", "root": "photos", "masks": "masks"},
            "models": [model_entry(weights="net.safetensors")],
            "explainers": ["lit"],
            "metrics": ["reader"],
            "plugins": [
                write_plugin(folder / "maps.py", LOGGED + EXPLAINER, explainers="Lit"),
                write_plugin(folder / "scores.py", LOGGED + METRICS, metrics="Reader"),
            ],
        }

    def calls(self, **changes):
        """Run, check the scores against a run from nothing, and count what was computed."""
        self.sections |= changes
        spec, log = write_spec(self.folder, **self.sections), Path("calls.log")
        log.write_text("")
        resumes = (self.folder / "out").exists()
        self.run = xaibench.run(spec, self.folder / "out")
        counts = pd.Series(log.read_text().split()).value_counts().to_dict()
        if resumes:
            shutil.rmtree("fresh", ignore_errors=True)
            pd.testing.assert_frame_equal(self.run.scores, reference_run(spec, "fresh").scores)
        assert not self.run.failures
        return counts

    def edit(self, name, old, new):
        (self.folder / name).write_text((self.folder / name).read_text().replace(old, new))


def reader(what, name=None):
    return {"use": "reader", "id": name or what, "reads": what}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    project = Project(tmp_path / "project")
    assert project.calls() == {"map": 6, "nothing": 6}
    return project


def test_a_finished_run_computes_nothing_even_after_a_move_or_a_new_id(project, tmp_path):
    assert project.calls() == {}
    project.folder = project.folder.rename(tmp_path / "moved")
    assert project.calls(explainers=[{"use": "lit", "id": "renamed"}]) == {}


def test_a_new_metric_reuses_the_maps_and_a_new_parameter_does_not(project):
    assert project.calls(metrics=["reader", reader("mask")]) == {"mask": 6}
    assert project.calls(explainers=[{"use": "lit", "sweep": {"power": [1, 2]}}], metrics=[]) == {
        "map": 6
    }


def test_a_changed_photo_recomputes_its_own_and_what_reads_the_background(project):
    project.calls(metrics=["reader", reader("background")])
    save_image(project.folder / "photos/a/0.png", torch.rand(3, 24, 24))
    assert project.calls() == {"map": 1, "nothing": 1, "background": 6}


def test_a_changed_mask_or_label_recomputes_only_what_read_it(project):
    project.calls(metrics=["reader", reader("mask"), reader("label")])
    save_image(project.folder / "masks/a/0.png", torch.eye(24).expand(3, -1, -1))
    assert project.calls() == {"mask": 1}
    for tree in ("photos", "masks"):
        (project.folder / tree / "a/1.png").rename(project.folder / tree / "b/7.png")
    assert project.calls() == {"label": 1}


def test_identical_photos_with_different_labels_keep_their_own_scores(project):
    shutil.copy(project.folder / "photos/a/0.png", project.folder / "photos/c/9.png")
    assert project.calls(metrics=[reader("label")]) == {"label": 7}
    assert project.run.scores.set_index("image")["value"][["a/0.png", "c/9.png"]].tolist() == [0, 2]
    assert project.calls() == {}


def test_changed_weights_recompute_their_own_model(project):
    project.calls(models=[model_entry(weights="net.safetensors"), model_entry(id="other", std=0.3)])
    save_file(small_net(seed=1).state_dict(), project.folder / "net.safetensors")
    assert project.calls() == {"map": 6, "nothing": 6}


def test_an_edited_plugin_or_local_import_recomputes_its_own(project):
    project.edit("scores.py", "values.max", "values.min")
    assert project.calls() == {"nothing": 6}
    before = project.run.scores["value"]
    project.edit("helper.py", "1", "3")
    assert project.calls() == {"map": 6, "nothing": 6}
    assert project.run.scores["value"].tolist() == pytest.approx((3 * before).tolist())


def test_an_edited_factory_recomputes_though_the_weights_are_the_same(project):
    (project.folder / "net.py").write_text(
        "import support, torch\ndef build():\n"
        "    return support.small_net(activation=torch.nn.ReLU)\n"
    )
    project.calls(models=[model_entry(factory="net.py:build", args={})])
    project.edit("net.py", "ReLU", "SiLU")
    assert project.calls() == {"map": 6, "nothing": 6}


def test_a_score_that_reads_another_shares_it_and_follows_it(project):
    assert project.calls(metrics=[reader("score"), reader("mask", "inner")]) == {
        "score": 6,
        "mask": 6,
    }
    assert project.calls(metrics=[reader("score"), reader("nothing", "inner")]) == {"score": 6}


def test_a_damaged_map_is_made_again(project):
    row = project.run.index["maps"][0]
    (file,) = project.run.folder.rglob(f"{row['key']}.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(xaibench.InputError, match="damaged"):
        project.run.attribution("net", "lit", row["image"])
    assert project.calls() == {"map": 1}


def test_an_analysis_runs_again_only_if_it_read_what_changed(project):
    source = """
    class Look(xaibench.Analysis):
        name = "look"
        table: str
        def analyse(self, evidence):
            log(self.table)
            yield xaibench.Table("rows", getattr(evidence, self.table))
    """
    project.sections["plugins"].append(
        write_plugin(project.folder / "look.py", LOGGED + source, analyses="Look")
    )
    analyses = [{"use": "look", "sweep": {"table": ["scores", "predictions"]}}]
    assert project.calls(analyses=analyses) == {"scores": 1, "predictions": 1}
    assert project.calls() == {}
    assert project.calls(metrics=["reader", "hoyer"]) == {"scores": 1}
    (project.run.folder / "tables/mine.csv").write_text("mine")
    project.calls(analyses=[])
    assert [path.name for path in project.run.folder.glob("tables/*")] == ["mine.csv"]


def test_another_process_finds_every_result_though_its_sets_have_another_order(tmp_path):
    analyses = ["classification", "dataset-audit", "ranking"]
    spec = write_spec(
        tmp_path, explainers=["gradient", "controls"], metrics=["faithfulness"], analyses=analyses
    )
    for photo in list(tmp_path.glob("photos/*/*.png")):
        shutil.copy(photo, photo.with_stem(f"{photo.stem} copy"))

    def stored():
        with closing(sqlite3.connect("out/store/results.sqlite")) as store:
            return set(store.execute("SELECT key FROM results"))

    xaibench.run(spec, "out")
    before, other_seed = stored(), "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command = [sys.executable, "-m", "xaibench", "run", spec, "--out", "out"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": other_seed})
    assert stored() == before
