"""The docs' commands and examples run, and their specs and links are valid."""

import inspect
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from safetensors.torch import save_file

import make_reference
import xaibench
from audit.rules import Leaning, write_photos
from support import cli, model_entry, photo_folder, save_image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def follow(page, *extra_run_options):
    """Save each block that starts with a file's name, and run the other commands and code."""
    names = {}
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.(py|yaml))\n", text):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for words in (shlex.split(line, comments=True) for line in text.splitlines()):
                if words[0] == "python":
                    runpy.run_path(words[1], run_name="__main__")
                elif words[0] == "xaibench":
                    result = cli(*words[1:], *extra_run_options * (words[1] == "run"))
                    assert result.exit_code == 0, result.output
    return names


def test_auditing_an_own_model(tmp_path, monkeypatch):
    page, network = ROOT / "docs/own-model.md", {}
    exec(blocks(page)[0][1], network)
    for name in ("net", "retrained"):
        save_file(network["build"]().state_dict(), f"{name}.safetensors")
    photo_folder(tmp_path / "photos", size=(48, 48))
    monkeypatch.syspath_prepend(tmp_path)
    assert follow(page)["scores"][0].status in ("ok", "undefined")
    assert (
        xaibench.open_run("runs/second")
        .manifest["spec"]["models"][0]["weights"]
        .endswith("retrained.safetensors")
    )


def test_from_a_training_script_to_a_release_gate(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), ["image,label,split,cell_type"]
    for number, split in enumerate(["train"] * 48 + ["val"] * 16 + ["test"] * 48):
        label, cell_type = ["ok", "defect"][number % 2], ["mono", "poly"][number // 2 % 2]
        pixels = random.normal(170, 4 if cell_type == "mono" else 10, (32, 32))
        if label == "defect":
            top, left = random.integers(4, 18, 2)
            pixels[top : top + 10, left : left + 10] -= 130
        save_image(tmp_path / f"cells/{number}.png", pixels.clip(0, 255).astype(np.uint8))
        rows.append(f"{number}.png,{label},{split},{cell_type}")
    Path("cells/labels.csv").write_text("\n".join(rows))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "net", raising=False)
    smaller = ["analyses.dataset-audit.label_photos=0", "analyses.stress.photos=24"]
    follow(ROOT / "docs/release.md", *(f"--set={change}" for change in smaller))
    assert 'failures="0" errors="0"' in Path("runs/candidate/junit.xml").read_text()
    run = xaibench.open_run("runs/candidate")
    assert run.tables["operating-point"]["origin"].tolist() == ["spec", "validation"]


def test_from_a_finding_to_repaired_weights(tmp_path):
    write_photos(tmp_path / "all", "fixed", count=90)
    for path in (tmp_path / "all/photos").glob("*/*.png"):
        part = tmp_path / "photos" / ("train", "test")[int(path.stem) % 2] / path.parent.name
        part.mkdir(parents=True, exist_ok=True)
        path.rename(part / path.name)
    Path("net.py").write_text("from audit.rules import Leaning as build\n")
    save_file(Leaning().state_dict(), "net.safetensors")
    smaller = ["search=false", "encoder=colour-texture", "classes=[bad]"]
    follow(ROOT / "docs/repair.md", *(f"--set=analyses.shortcuts.{one}" for one in smaller))
    before, after = (xaibench.open_run(name).findings for name in ("before", "after"))
    found, repaired, *left = (finding["verdict"] for finding in before)
    # What is left is the dark blob, on which the model now rests.
    assert (found, repaired, set(left)) == ("confirmed", "repaired", {"unreviewed"})
    assert [finding["verdict"] for finding in after] == ["cleared"]


def test_writing_a_paper(tmp_path):
    photo_folder(tmp_path / "imagenet", ["n01440764", "n01443537"], per_class=1)
    smaller = [
        f"models=[{json.dumps(model_entry(2, id='resnet50'))}]",
        "explainers.rise.samples=16",
        "explainers.ig.steps=2",
    ]
    follow(ROOT / "docs/paper.md", *(f"--set={change}" for change in smaller))
    written = {file.name for file in Path("runs/paper/paper").iterdir()}
    assert written == {
        "scores.tex",
        "curves-resnet50.pdf",
        "maps-resnet50.pdf",
        "maps-resnet50-raster.png",
    }
    assert Path("figure-1.png").is_file()


def test_writing_a_plugin():
    smaller = (
        "--set",
        "dataset={use: synthetic, per_class: 5}",
        "--set",
        "models.0.train.epochs=1",
    )
    follow(ROOT / "docs/plugins.md", *smaller)
    assert len(xaibench.open_run("runs/demo").tables["confidence"]) == 1
    assert Path("my-methods/pyproject.toml").is_file()


def test_the_readmes_spec_and_plugin(tmp_path):
    photo_folder(tmp_path / "photos", ["Clean", "Dusty"], per_class=1)
    source = "from support import small_net\ndef build(): return small_net(2)\n"
    Path("net.py").write_text(source)
    exec(source, network := {})
    save_file(network["build"]().state_dict(), "net.safetensors")
    follow(ROOT / "README.md")
    assert {"removal-gap", "peak"} <= set(xaibench.open_run("runs/spec").scores["metric"])


def test_every_spec_in_the_docs_fits_the_schema():
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    specs = [
        yaml.safe_load(text)
        for page in PAGES
        for language, text in blocks(page)
        if language == "yaml"
    ]
    specs = [spec for spec in specs if isinstance(spec, dict) and "presets" not in spec]
    assert len(specs) > 2
    for spec in specs:
        validator.validate({"dataset": "synthetic", "models": []} | spec)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_reference_is_current():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.reference()


def test_the_python_reference_is_current():
    assert make_reference.PYTHON_PAGE.read_text("utf-8") == make_reference.python_reference()


def test_the_python_reference_has_every_public_name():
    """It is made from the source, so compare it with what an import really gives."""
    page = make_reference.python_reference()
    for name in xaibench.__all__:
        assert f"### `xaibench.{name}`" in page
    for name, value in vars(xaibench.contracts).items():
        if not (name.startswith("_") or inspect.ismodule(value)):
            assert f"### `xaibench.contracts.{name}`" in page
    for name in dir(xaibench.contracts.Run):
        assert name.startswith("_") or f"| `run.{name}" in page
    assert not re.findall(r"^\| `.*\) -> .*` \|  \|$", page, re.MULTILINE), (
        "methods need docstrings"
    )
