import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import xaibench
from support import cli, write_plugin, write_spec

ROOT = Path(__file__).parents[3]
EXAMPLE = {"explainers": [{"use": "brightness", "power": 2}], "metrics": ["peak"]}


def pip_install(source, target):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


def python_with(site, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_peaks_are_squared_pixels(run):
    assert len(run.scores) == 6
    for row in run.scores.itertuples():
        image = xaibench.read_photo(Path("photos", row.image)).image
        assert row.value == pytest.approx(float(image.max()) ** 2)


def test_the_example_plugin_works_installed_beside_the_built_wheel(tmp_path):
    site = tmp_path / "site"
    pip_install(ROOT, site)
    pip_install(ROOT / "plugins/example", site)
    assert not list(site.rglob("example"))
    write_spec(
        tmp_path,
        **EXAMPLE
        | {
            "explainers": [*EXAMPLE["explainers"], "controls"],
            "metrics": [{"use": "peak", "for": "brightness"}],
        },
    )
    script = "import xaibench; xaibench.run('spec.yaml', 'out'); print(BUILT_IN)"
    script = f"from xaibench.spec.catalogue import BUILT_IN; {script}"
    assert python_with(site, "-c", script).startswith(str(site))
    assert_peaks_are_squared_pixels(xaibench.open_run("out"))


def test_the_example_plugin_works_as_a_file(tmp_path):
    spec = write_spec(tmp_path, **EXAMPLE, plugins=[str(ROOT / "plugins/example/my_plugin.py")])
    assert_peaks_are_squared_pixels(xaibench.run(spec))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import missing_library", "No module named 'missing_library'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("@xaibench.hookimpl\ndef xaibench_metric(): return []", "Did you mean 'xaibench_metrics'"),
        (
            "class M(xaibench.Metric):\n name = 'm'\n def score(*_): pass\n"
            "@xaibench.hookimpl\ndef xaibench_metrics(): return [M]",
            "must declare better",
        ),
        pytest.param(
            "class M(xaibench.Metric):\n name = 'm'\n entry: int = 1\n"
            "@xaibench.hookimpl\ndef xaibench_metrics(): return [M]",
            "parameter 'entry' hides a method",
            marks=pytest.mark.filterwarnings("ignore:Field name"),
        ),
    ],
)
def test_a_broken_plugin_is_reported_and_the_others_load(tmp_path, source, cause):
    plugins = [
        write_plugin(tmp_path / "bad.py", source),
        str(ROOT / "plugins/example/my_plugin.py"),
    ]
    result = cli("run", write_spec(tmp_path, **EXAMPLE, plugins=plugins))
    assert result.exit_code == 0
    assert "'bad.py' failed to load" in result.output
    assert cause in result.output


def test_a_broken_entry_point_is_reported_and_a_repeated_name_still_loads(tmp_path, monkeypatch):
    (info := tmp_path / "site/other-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[xaibench]\naaa = a_missing_module\nstandard = my_plugin\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(ROOT / "plugins/example")
    result = cli("list", "explainers", "--json")
    del sys.modules["my_plugin"]
    assert "'aaa' failed to load" in result.stderr
    assert {"brightness", "gradient"} <= {row["name"] for row in json.loads(result.stdout)}


@pytest.mark.parametrize(
    ("name", "other"), [("lime", "Lime from 'standard'"), ("controls", "a preset in")]
)
def test_two_components_with_one_name_are_an_error_that_names_both(tmp_path, name, other):
    source = f"class Mine(xaibench.Explainer):\n name = '{name}'\n def explain(self, case): pass"
    spec = write_spec(tmp_path, plugins=[write_plugin(tmp_path / "mine.py", source, "Mine")])
    with pytest.raises(xaibench.InputError, match=f"{other}.* and Mine from 'mine.py'"):
        xaibench.run(spec)


def test_a_registry_beside_the_spec_adds_presets_and_switches_a_bundle_off(tmp_path):
    (tmp_path / "registry.yaml").write_text(
        "bundles: {zennit: {enabled: false}}\n"
        "presets:\n  explainers:\n    fine: {use: occlusion, patch: 6}\n"
        "    ours: [fine, controls]\n"
    )
    entries = xaibench.run(write_spec(tmp_path, explainers=["ours"])).manifest["spec"]["explainers"]
    assert [(entry["id"], entry.get("patch")) for entry in entries] == [
        ("fine", 6),
        ("random", None),
        ("edges", None),
        ("centre", None),
        ("blurred-edges", None),
    ]
    with pytest.raises(xaibench.InputError, match="'zennit' is switched off"):
        xaibench.run(write_spec(tmp_path, explainers=["deconvnet"]))


def test_a_plugin_file_without_a_hook_says_what_to_add(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", "class Share(xaibench.Metric): name = 'share'")
    spec = write_spec(tmp_path, explainers=["edges"], metrics=["share"], plugins=[plugin])
    with pytest.raises(xaibench.InputError, match=r"xaibench_metrics\(\): return \[Share\]"):
        xaibench.run(spec)


def test_the_host_names_no_component():
    names = {
        row["name"] for row in json.loads(cli("list", "--json").stdout) if row["bundle"] != "preset"
    }
    # These are also plain words, kinds of component, or keys of the stored format.
    names -= {"table", "python", "synthetic", "folder", "head", "full", "cue"}
    for file in (ROOT / "xaibench").rglob("*.py"):
        assert not [name for name in names if f'"{name}"' in file.read_text()], file


def test_a_run_inside_a_clone_does_not_load_our_registry_twice(tmp_path):
    (tmp_path / "registry.yaml").write_bytes((ROOT / "registry.yaml").read_bytes())
    run = xaibench.run(write_spec(tmp_path, explainers=["controls"]))
    assert set(run.maps["explainer"]) == {"random", "edges", "centre", "blurred-edges"}
