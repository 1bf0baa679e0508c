"""What is in a job's key, and so has it computed again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import xaibench
from host.engine.running import run_with
from support import model_entry, photo_folder, write_plugin, write_spec
from xaibench.model.probing import agree
from xaibench.sources.imports import local_imports


def test_cached_tells_lambdas_and_closures_apart(tmp_path):
    source = """
    class Mine(xaibench.Analysis):
        name = "mine"
        def analyse(self, evidence):
            functions = [lambda photo: photo.image.min(), lambda photo: photo.image.max()]
            functions += [(lambda k: lambda photo: photo.image.max() + k)(k) for k in (1, 2)]
            functions += [lambda photo, *, k=k: photo.image.max() + k for k in (3, 4)]
            steps = torch.tensor([5, 6]).numpy()
            functions += [lambda photo, k=k: photo.image.max() + k for k in steps]
            values = [float(evidence.photos.cached("a/0.png", one)) for one in functions]
            yield xaibench.Finding("values", "confirmed", "", details={"values": values})
    """
    values = run_with(tmp_path, source, analyses=["mine"]).findings[0]["details"]["values"]
    image = xaibench.read_photo(tmp_path / "photos/a/0.png").image
    assert values == pytest.approx(
        [image.min().item(), *(image.max().item() + k for k in range(7))]
    )


def test_a_fix_in_a_helper_of_the_host_changes_keys_and_a_comment_does_not(tmp_path):
    host = shutil.copytree(Path(xaibench.__file__).parent, tmp_path / "copy/xaibench")
    script = """
import pathlib, sys
from xaibench.sources import digests
def digest():
    digests._host_code.cache_clear()
    return digests.file_digest(pathlib.Path("plugin.py").absolute())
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


def test_a_class_that_is_ruled_out_hides_no_change_of_the_others():
    outputs = torch.tensor([[1, 2, -torch.inf]])
    assert agree(outputs, outputs)
    assert not agree(5 * outputs, outputs)


def test_a_package_module_that_is_named_like_a_library_does_not_hide_it(tmp_path):
    (package := tmp_path / "loaders").mkdir()
    for name, text in {"__init__": "", "yaml": "import yaml"}.items():
        (package / f"{name}.py").write_text(text)
    assert local_imports(package / "yaml.py", "loaders.yaml") == ({}, {"yaml"})
