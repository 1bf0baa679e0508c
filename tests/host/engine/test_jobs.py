"""What is in a job's key, what a job may do to others, and what the store keeps."""

import gc
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch

import xaibench
from support import cli, model_entry, photo_folder, write_plugin, write_spec
from xaibench.engine import estimate
from xaibench.engine.setup import set_up
from xaibench.model.predictor import BatchedPredictor


def run_with(tmp_path, source, out="out", **sections):
    """With a plugin whose one class, `Mine`, is the only entry of the section given as "mine"."""
    (kind,) = [key for key, value in sections.items() if "mine" in value]
    plugin = write_plugin(tmp_path / "mine.py", source, **{kind: "Mine"})
    return xaibench.run(write_spec(tmp_path, plugins=[plugin], **sections), out)


def test_cached_tells_lambdas_and_closures_apart(tmp_path):
    source = """
    class Mine(xaibench.Analysis):
        name = "mine"
        def analyse(self, evidence):
            functions = [lambda photo: photo.image.min(), lambda photo: photo.image.max()]
            functions += [(lambda k: lambda photo: photo.image.max() + k)(k) for k in (1, 2)]
            values = [float(evidence.photos.cached("a/0.png", one)) for one in functions]
            yield xaibench.Finding("values", "confirmed", "", details={"values": values})
    """
    values = run_with(tmp_path, source, analyses=["mine"]).findings[0]["details"]["values"]
    image = xaibench.read_photo(tmp_path / "photos/a/0.png").image
    assert values == pytest.approx(
        [image.min().item(), *(image.max().item() + k for k in range(3))]
    )


def test_an_analysis_explains_reads_earlier_findings_and_writes_files(tmp_path):
    source = """
    class Labelled(xaibench.Explainer):
        name = "labelled"
        def explain(self, case):
            return case.image + (case.label is None) + len(case.name)

    class Mine(xaibench.Analysis):
        name = "mine"
        level: int = 0
        def analyse(self, evidence):
            made = evidence.explain("net", "labelled", torch.zeros(3, 24, 24), 0)
            before = [finding["effect"] for finding in evidence.findings]
            yield xaibench.Finding("count", "cleared", "", effect=self.level + sum(before))
            content = bytes([int(made.values.max()), *map(int, before), len(evidence.files)])
            yield xaibench.contracts.File("models/seen.bin", content)
    """
    plugin = write_plugin(tmp_path / "mine.py", source, explainers="Labelled", analyses="Mine")
    for level in (3, 5):
        analyses = [{"use": "mine", "level": level}, {"use": "mine", "id": "later"}]
        run = xaibench.run(write_spec(tmp_path, plugins=[plugin], analyses=analyses), "out")
        assert [finding["effect"] for finding in run.findings] == [level, level]
        assert Path("out/models/seen.bin").read_bytes() == bytes([1, 0])
        assert Path("out/models/later-seen.bin").read_bytes() == bytes([1, level, 1])


def test_a_metric_explains_with_a_wrapper_of_the_module(tmp_path):
    source = """
    class Mine(xaibench.Metric):
        name = "mine"
        better = "higher"
        def score(self, case, attribution):
            class Doubled(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.inner = case.model.module
                def forward(self, images):
                    return 2 * self.inner(images)
            return float(case.explain(model=Doubled()).values.norm() / attribution.values.norm())
    """
    run = run_with(tmp_path, source, explainers=["gradient"], metrics=["mine"])
    assert run.scores["value"].tolist() == pytest.approx([2] * 6, rel=1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        "torch.set_grad_enabled(False)",
        "torch.set_default_dtype(torch.float64)",
        "torch.set_default_device('meta')",
        "case.model.network.module[0].weight.data.zero_()",
        "case.model.classes.clear(); case.model.preprocessing = None",
    ],
)
def test_a_plugin_spoils_no_other_result(tmp_path, damage):
    source = f"""
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            {damage}
            return case.image
    """
    sections = {"metrics": [{"use": "deletion", "steps": 3}], "sample": {"total": 2}}
    beside = run_with(tmp_path, source, explainers=["mine", "grad-cam", "random"], **sections)
    alone = xaibench.run(
        write_spec(tmp_path, explainers=["grad-cam", "random"], **sections), "alone"
    )
    others = beside.scores.query("explainer != 'mine'").reset_index(drop=True)
    pd.testing.assert_frame_equal(others, alone.scores)
    assert torch.is_grad_enabled()
    assert torch.zeros(1).dtype == torch.float32


BATCHED = """
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain_batch(self, cases):
            if any(case.name == "b/1.png" for case in cases) and case_fails():
                raise ValueError("on purpose")
            logits = cases[0].model(torch.stack([case.image for case in cases]))
            maps = [case.image * logit[case.target] for case, logit in zip(cases, logits)]
            return [xaibench.Attribution(one, {"batch": len(cases)}) for one in maps]

    def case_fails():
        return __import__("os").path.exists("fail")

    class Count(xaibench.Metric):
        name = "count"
        better = "higher"
        def score_batch(self, cases, maps):
            return [len(cases)] * len(cases)
"""


def test_components_take_batches_and_one_bad_case_fails_alone(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", BATCHED, "Mine", "Count")
    spec = write_spec(tmp_path, plugins=[plugin], explainers=["mine"], metrics=["count"])
    together = xaibench.run(spec, "together")
    assert together.scores["value"].tolist() == [6] * 6
    Path("fail").touch()
    apart = xaibench.run(spec, "apart")
    assert apart.maps.query("status != 'ok'")["image"].tolist() == ["b/1.png"]
    first, second = (run.attribution("net", "mine", "c/0.png") for run in (together, apart))
    assert (first.details["batch"], second.details["batch"]) == (6, 1)
    torch.testing.assert_close(first.values, second.values)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_job_that_ends_the_process_is_named_tried_again_and_then_given_up(tmp_path):
    source = f"""
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            if case.name == "b/0.png" and __import__("os").getpid() != {os.getpid()}:
                __import__("os")._exit(70)
            return case.image
    """
    plugin = write_plugin(tmp_path / "mine.py", source, "Mine")
    spec = write_spec(tmp_path, plugins=[plugin], explainers=["mine"], metrics=["hoyer"])
    command = [sys.executable, "-m", "xaibench", "run", spec, "--out", "out"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, second.returncode) == (70, 70)
    assert "during mine on b/0.png for net. It is tried again." in second.stderr
    for _ in range(2):
        maps = xaibench.run(spec, "out").maps.set_index("image")
        assert maps.query("status != 'ok'").index.tolist() == ["b/0.png"]
        assert "ended the process twice" in maps["note"]["b/0.png"]


def test_a_fix_in_a_helper_of_the_host_changes_keys_and_a_comment_does_not(tmp_path):
    host = shutil.copytree(Path(xaibench.__file__).parent, tmp_path / "copy/xaibench")
    script = """
import pathlib, sys
from xaibench import sources
def digest():
    sources._host_code.cache_clear()
    return sources.file_digest(pathlib.Path("plugin.py").absolute())
before = digest()
edits = [("spec/document", "X = 1"), ("plot/figures", "X = 1"), ("image/fills", "# why")]
for name, line in [*edits, ("image/fills", "X = 1")]:
    sys.modules.pop(f"xaibench.{name.replace('/', '.')}", None)
    with open(f"copy/xaibench/{name}.py", "a") as file:
        print(line, file=file)
    print(digest() != before)
"""
    Path("plugin.py").write_text("import xaibench\nxaibench.resolve, xaibench.image.filled\n")
    environment = os.environ | {"PYTHONPATH": str(host.parent)}
    said = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert said.split() == ["False", "False", "False", "True"]


def test_a_module_that_was_edited_after_its_import_vouches_for_nothing(tmp_path, monkeypatch):
    """The edit shows on bright photos only, so that the model's fixed inputs don't notice it."""
    (library := tmp_path / "library").mkdir()
    monkeypatch.syspath_prepend(library)
    source = """
import support, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = support.small_net()
    def forward(self, x):
        return self.net(x) * torch.where(x.amin((1, 2, 3)) > 1.9, 1, 1)[:, None]
"""
    (library / "installed_net.py").write_text(source)
    spec = write_spec(tmp_path, models=[model_entry(factory="installed_net:Net", args={})])

    def keys():
        return {row["key"] for row in xaibench.run(spec, "out").index["predictions"]}

    before = keys()
    assert keys() == before
    (library / "installed_net.py").write_text(source.replace("> 1.9, 1,", "> 1.9, 20,"))
    old_code = keys()
    del sys.modules["installed_net"]
    new_code = keys()
    del sys.modules["installed_net"]
    assert new_code.isdisjoint(before | old_code)


def test_a_change_that_only_the_outputs_show_is_noticed(tmp_path, monkeypatch):
    source = "import os, support\nfrom explaining import Then\nfrom torch import nn\n"
    source += "def build(): return nn.Sequential(support.small_net(), Then(scaled))\n"
    Path("net.py").write_text(source + "def scaled(z): return z * float(os.environ['GAIN'])\n")
    spec = write_spec(tmp_path, models=[model_entry(factory="net.py:build", args={})])
    logits, keys = [], []
    for gain in ("1", "3", "1"):
        monkeypatch.setenv("GAIN", gain)
        run = xaibench.run(spec, "out")
        logits.append(run.outputs("net", "a/0.png"))
        keys.append(run.index["predictions"][0]["key"])
    torch.testing.assert_close(logits[1], 3 * logits[0])
    assert keys[0] == keys[2] != keys[1]


def test_a_file_that_a_dataset_reads_is_in_its_photos_keys(tmp_path):
    source = """
import pathlib, torch, xaibench
class Flat(xaibench.Dataset):
    name = "flat"
    level: pathlib.Path
    def items(self):
        return [xaibench.Item("only")]
    def read(self, item):
        return xaibench.Photo(torch.full((3, 24, 24), float(self.level.read_text())))
@xaibench.hookimpl
def xaibench_datasets(): return [Flat]
"""
    Path("flat.py").write_text(source)
    spec = write_spec(tmp_path, dataset={"use": "flat", "level": "level.txt"}, plugins=["flat.py"])
    outputs = []
    for level, out in (("0.1", "out"), ("0.9", "out"), ("0.9", "fresh")):
        Path("level.txt").write_text(level)
        outputs.append(xaibench.run(spec, out).outputs("net", "only"))
    assert outputs[1].equal(outputs[2])
    assert not outputs[1].equal(outputs[0])


def test_a_run_keeps_no_model_or_photo_alive(tmp_path, monkeypatch):
    made, build = [], BatchedPredictor.__init__

    def noting(model, *arguments, **options):
        made.append(weakref.ref(model))
        build(model, *arguments, **options)

    monkeypatch.setattr(BatchedPredictor, "__init__", noting)
    dataset = {"use": "synthetic", "per_class": 5, "size": 32}
    models = [model_entry(4, train={"use": "head", "epochs": 2})]
    run = xaibench.run(
        write_spec(tmp_path, dataset=dataset, models=models, explainers=["gradient"])
    )
    gc.collect()
    assert len(made) > 2
    assert not run.failures
    assert not any(model() for model in made)
    assert not [one for one in gc.get_objects() if type(one).__name__ == "PhotoReader"]


def stored_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder, "store").rglob("*") if file.is_file())


def test_coarse_maps_are_stored_coarse_and_check_knows_their_size(tmp_path):
    explainers = [{"use": "occlusion", "patch": 64, "stride": 48}, "gradient"]
    sections = {"models": [model_entry(size=(192, 192))], "explainers": explainers}
    spec = write_spec(tmp_path, **sections)
    expected = estimate.estimate(set_up(spec), tmp_path / "out").set_index("step")["bytes"]
    run = xaibench.run(spec, "out")
    assert run.attribution("net", "occlusion", "a/0.png").values.shape == (1, 192, 192)
    assert expected["occlusion"] < 6 * 192 * 192 / 4
    assert expected["gradient"] == pytest.approx(6 * 12 * 192 * 192, rel=0.01)
    assert stored_bytes("out") == pytest.approx(expected.sum(), rel=0.05)
    assert estimate.missing_jobs(set_up(spec), tmp_path / "out") == []


def test_a_run_that_will_not_fit_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "free_space", lambda folder: 2_000_000)
    sections = {"models": [model_entry(size=(192, 192))]}
    result = cli("run", write_spec(tmp_path, explainers=["gradient"], **sections), "--out", "out")
    assert (result.exit_code, "gradient takes 2.7 MB" in result.output) == (2, True)
    assert not Path("out/store").exists()
    coarse = [{"use": "occlusion", "patch": 64, "stride": 48}]
    assert not xaibench.run(write_spec(tmp_path, explainers=coarse, **sections), "out").failures


def test_clean_drops_just_what_the_last_run_did_not_use(tmp_path):
    dataset = {"use": "synthetic", "per_class": 5, "size": 32}
    sections = {"dataset": dataset, "metrics": [{"use": "faithfulness-gap", "steps": 2}]}

    def rows_after(explainers, epochs=2):
        models = [model_entry(4, train={"use": "head", "epochs": epochs})]
        spec = write_spec(tmp_path, models=models, explainers=explainers, **sections)
        xaibench.run(spec, "out")
        return rows()

    def rows():
        with closing(sqlite3.connect("out/store/results.sqlite")) as store:
            return {key for (key,) in store.execute("SELECT key FROM results")}

    needed = rows_after(["edges"])
    assert rows_after(["edges", "gradient"]) > needed
    rows_after(["edges"])
    assert "Dropped 16 results" in cli("clean", "out").output
    assert rows() == needed == rows_after(["edges"])
    assert all(
        file.name.partition(".")[0] in needed for file in Path("out/store").glob("arrays/*/*")
    )


def test_a_changed_digit_in_the_store_is_noticed(tmp_path):
    spec = write_spec(tmp_path, explainers=["edges"], metrics=["entropy"])
    before = xaibench.run(spec, "out")
    with closing(sqlite3.connect("out/store/results.sqlite")) as store, store:
        change = (json.dumps({"value": 1.5}), before.index["scores"][0]["key"])
        store.execute("UPDATE results SET value = ? WHERE key = ?", change)
        assert store.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    after = xaibench.run(spec, "out")
    assert after.scores.equals(before.scores)
    assert after.manifest["computed"] == 1


def test_a_threshold_decides_and_recomputes_only_maps_whose_target_changes(tmp_path):
    photo_folder(tmp_path / "photos", "ab", per_class=4)

    def run(**settings):
        models = [model_entry(2, **settings)]
        return xaibench.run(write_spec(tmp_path, models=models, explainers=["gradient"]), "out")

    before = run()
    logits = torch.stack([before.outputs("net", name) for name in before.predictions["image"]])
    second = logits.double().softmax(1)[:, 1]
    after = run(threshold=float(second.mean()))
    assert (after.predictions["predicted"] == "b").tolist() == (second >= second.mean()).tolist()
    changed = (after.predictions["predicted"] != before.predictions["predicted"]).sum()
    assert 0 < changed == after.manifest["computed"]


def test_a_plugin_that_is_edited_during_a_run_keeps_the_key_of_what_ran(tmp_path):
    source = """
    from pathlib import Path
    class Mine(xaibench.Analysis):
        name = "mine"
        def check(self, plan):
            Path(__file__).write_text(Path(__file__).read_text().replace("=" + "1", "=2"))
        def analyse(self, evidence):
            yield xaibench.Finding("level", "confirmed", "", effect=1 * torch.ones(()))
    """
    assert run_with(tmp_path, source, analyses=["mine"]).findings[0]["effect"] == 1
    assert xaibench.run(tmp_path / "spec.yaml", "out").findings[0]["effect"] == 2


def test_cached_sees_the_lists_and_files_of_a_component(tmp_path):
    source = """
    from pathlib import Path
    class Mine(xaibench.Analysis):
        name = "mine"
        file: Path
        def analyse(self, evidence):
            levels = [int(self.file.read_text())]
            functions = [lambda photo: levels[0], lambda photo: int(self.file.read_text())]
            values = [evidence.photos.cached("a/0.png", one) for one in functions]
            yield xaibench.Finding("level", "confirmed", "", effect=sum(values))
    """
    plugin = write_plugin(tmp_path / "mine.py", source, analyses="Mine")
    spec = write_spec(tmp_path, plugins=[plugin], analyses=[{"use": "mine", "file": "level.txt"}])
    for level in (1, 5):
        (tmp_path / "level.txt").write_text(str(level))
        assert xaibench.run(spec, "out").findings[0]["effect"] == 2 * level


def test_a_photo_that_changes_during_a_run_is_not_stored_as_the_old_one(tmp_path):
    source = """
    import shutil
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            shutil.copy("photos/a/0.png", "photos/c/1.png")
            return case.image
    """
    maps = run_with(tmp_path, source, explainers=["mine"]).maps.set_index("image")
    assert maps.loc["c/1.png", "note"] == "it was changed during the run"
    assert maps["status"].tolist() == ["ok"] * 5 + ["failed"]


def test_an_error_in_a_plugin_names_its_line(tmp_path):
    source = """
    class Mine(xaibench.Explainer):
        name = "mine"
        def explain(self, case):
            return case.image[7]
    """
    assert "(mine.py, line 7)" in run_with(tmp_path, source, explainers=["mine"]).failures[0]


def test_a_class_that_is_ruled_out_hides_no_change_of_the_others():
    from xaibench.model.probing import agree

    outputs = torch.tensor([[1, 2, -torch.inf]])
    assert agree(outputs, outputs)
    assert not agree(5 * outputs, outputs)
