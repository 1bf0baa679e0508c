import csv
import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import xaibench
from support import cli, model_entry, photo_folder, write_spec

SPEC = """\
dataset: {use: folder, root: photos}
models:
  - use: python
    factory: support:small_net
    size: [24, 24]
    mean: 0.5
    std: 0.25
explainers:
  - gradient
  - {use: occlusion, patch: 8}
metrics:
  - {use: hoyer, for: [gradient]}
sample: {per_class: 1}
"""


@pytest.fixture(autouse=True)
def _project(tmp_path):
    photo_folder(tmp_path / "photos")
    Path("spec.yaml").write_text(SPEC)
    Path("junk.pt").write_text("not weights")


def test_a_run_writes_the_output_folder():
    result = cli("run", "spec.yaml")
    assert result.exit_code == 0
    assert "hoyer" in result.stdout
    out = Path("runs/spec")
    scores, predictions = (pd.read_csv(out / f"{name}.csv") for name in ("scores", "predictions"))
    assert (
        ",".join(scores)
        == "model,explainer,metric,image,label,predicted,confidence,value,status,note"
    )
    assert ",".join(predictions) == "model,image,label,predicted,confidence"
    assert (len(scores), len(predictions)) == (3, 6)
    assert json.loads((out / "findings.json").read_text()) == []
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["complete"], manifest["format_version"]) == (True, 2)
    assert {"torch", "xaibench", "python"} <= manifest["versions"].keys()

    Path("again.yaml").write_text(yaml.safe_dump(manifest["spec"]))
    assert "Computed 0 maps" in cli("run", "again.yaml", "--out", out).stdout


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("explainers:", "explainer:", ["line 8", "Did you mean 'explainers'"]),
        ("patch:", "pach:", ["line 10", "Did you mean 'patch'"]),
        ("- gradient", "- gradeint", ["line 9", "Did you mean 'gradient'"]),
        ("- gradient", "- hoyer", ["line 9", "It is among the metrics"]),
        ("patch: 8", "patch: -1", ["line 10", "greater than 0"]),
        ("patch: 8", "patch: yes", ["line 10", "integer"]),
        ("patch: 8", "sweep: {pach: [8]}", ["line 10", "Did you mean 'patch'"]),
        ("patch: 8", "id: gradient", ["line 10", "id 'gradient'"]),
        ("[gradient]", "[gradiant]", ["line 12", "Did you mean 'gradient'"]),
        ("root: photos", "root: fotos", ["line 1", "does not exist", "Did you mean 'photos'"]),
        ("per_class", "perclass", ["line 13", "Did you mean 'per_class'"]),
        ("per_class: 1", "classes: [A]", ["line 13", "Did you mean 'a'"]),
        ("    mean: 0.5\n", "", ["line 3", "'mean' is required"]),
        ("std: 0.25", "std: 0.25\n    std: 1", ["line 8", "given twice, first on line 7"]),
        (
            "std: 0.25",
            "std: 0.25\n    args: {classes: 5}",
            ["line 3", "5 outputs", "classes are a, b, c (3 in all)"],
        ),
        ("std: 0.25", "std: 0.25\n    classes: [a, b, d]", ["line 8", "(a, b, c)", "(a, b, d)"]),
        ("std: 0.25", "std: 0.25\n    args: {channels: 1}", ["line 3", "channels: grey"]),
        ("std: 0.25", "std: 0.25\n    weights: junk.pt", ["line 8", "junk.pt", "can't be read"]),
        ("std: 0.25", "std: 0.25\n    train: haed", ["line 8", "Did you mean 'head'"]),
        ("small_net", "smal_net", ["line 4", "Did you mean 'small_net'"]),
        ("support:", "net.py:", ["line 4", "net.py does not exist"]),
        ("  - gradient", "\t- gradient", ["line 9", "not valid YAML", "not tabs"]),
        ("  - gradient", "  [edges,\n  - gradient]", ["line 10", "can't go inside [ ]"]),
        ("dataset: ", "dataset:\xa0", ["line 1", "no-break space"]),
        ("sample:", "plugins: [mine.py]\nsample:", ["line 13", "mine.py does not exist"]),
    ],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_bad_input_gives_exit_2_and_one_message_before_any_work(command, old, new, expected):
    Path("spec.yaml").write_text(SPEC.replace(old, new, 1), "utf-8")
    result = cli(command, "spec.yaml")
    assert result.exit_code == 2
    assert len(result.output.splitlines()) == 1
    assert not [part for part in ["spec.yaml", *expected] if part not in result.output], (
        result.output
    )
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "dmeo"], "Did you mean 'demo'"),
        (["run", "spce.yaml"], "Did you mean 'spec.yaml'"),
        (["run", "spec.yaml", "--device", "abacus"], "'abacus' can't be used"),
        (["run", "spec.yaml", "--set", "seed"], "expected KEY=VALUE"),
        (["run", "spec.yaml", "--set", "dataset.rot=x"], "--set dataset.rot=x"),
        (["run", "spec.yaml", "--set", "explainers.oclusion.patch=4"], "Did you mean 'occlusion'"),
        (["describe", "oclusion"], "Did you mean 'occlusion'"),
        (["list", "metrix"], "Did you mean 'metrics'"),
        (["report", "photos"], "not a run folder"),
    ],
)
def test_bad_arguments(arguments, expected):
    result = cli(*arguments)
    assert result.exit_code == 2
    assert expected in result.output


def test_a_foreign_folder_is_never_overwritten():
    Path("mine").mkdir()
    Path("mine/manifest.json").write_text('{"format_version": 1}')
    assert cli("run", "spec.yaml", "--out", "mine").exit_code == 2
    assert cli("run", "spec.yaml", "--out", "mine/manifest.json").exit_code == 2
    assert [path.read_text() for path in Path("mine").iterdir()] == ['{"format_version": 1}']


def test_list_describe_and_check():
    rows = json.loads(cli("list", "metrics", "--json").stdout)
    assert {"name": "iou", "kind": "metric", "bundle": "standard"}.items() <= next(
        r for r in rows if r["name"] == "iou"
    ).items()
    assert all(row["summary"] for row in json.loads(cli("list", "--json").stdout))
    assert "stride" in cli("describe", "occlusion").stdout
    assert "dataset" in yaml.safe_load(cli("describe", "demo").stdout)
    result = cli("check", "spec.yaml")
    assert result.exit_code == 0
    assert "6 evaluated" in result.stdout
    assert not Path("runs").exists()


def test_the_version_is_shown():
    assert cli("--version").stdout.split() == ["xaibench", importlib.metadata.version("xaibench")]


def test_the_report_is_written_again_after_a_move_and_without_photos():
    cli("run", "spec.yaml", "--out", "out")
    page = Path("out/report.html").read_text()
    shutil.rmtree("photos")
    Path("out/report.html").unlink()
    assert cli("report", Path("out").rename("moved")).exit_code == 0
    assert Path("moved/report.html").read_text() == page


def test_users_text_stays_text(tmp_path):
    names = ["<b>x", "[red]", "$x_$", "=1+1"]
    photo_folder(tmp_path / "odd", names)
    models = [model_entry(4, id="[bold]m")]
    dataset = {"use": "folder", "root": "odd"}
    result = cli(
        "run",
        write_spec(
            tmp_path,
            dataset=dataset,
            models=models,
            explainers=["edges"],
            metrics=["hoyer"],
            analyses=["classification"],
        ),
    )
    assert result.exit_code == 0
    assert "[bold]m" in result.stdout
    page = Path("runs/spec/report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    assert "<!-- $x_$ -->" in Path("runs/spec/figures/confusion.svg").read_text()
    for file in Path("runs/spec").rglob("*.csv"):
        assert not [
            c for row in csv.reader(file.read_text().splitlines()) for c in row if c.startswith("=")
        ]
    assert "'=1+1" in set(pd.read_csv("runs/spec/scores.csv")["label"])
    assert "=1+1" in set(xaibench.open_run("runs/spec").scores["label"])


@pytest.mark.parametrize(
    ("limit", "missed"),
    [
        ({"accuracy": 0.1}, None),
        ({"accuracy": 0.99}, "the accuracy of net must be at least 0.99"),
        ({"metric": "hoyer", "max": 1}, None),
        (
            {"metric": "hoyer", "explainer": "gradient", "min": 0.99},
            "hoyer of gradient on net must be at least 0.99",
        ),
        ({"metric": "iou", "min": 0}, "could not be measured"),
    ],
)
def test_a_missed_requirement_gives_exit_1_and_names_the_limit(tmp_path, limit, missed):
    result = cli(
        "run",
        write_spec(tmp_path, explainers=["gradient"], metrics=["hoyer", "iou"], require=[limit]),
    )
    assert result.exit_code == (missed is not None)
    assert (missed or "Computed") in result.stdout


def test_help_does_not_import_torch():
    script = "import sys, xaibench.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
