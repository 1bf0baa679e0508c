import os
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

import xaibench
from xaibench.spec.registry import Registry, kind_of
from xaibench_standard.scaffold import xaibench_new_plugin as new_plugin


def test_the_package_builds_registers_and_passes_its_tests(tmp_path, monkeypatch):
    root = new_plugin("My-plugin", tmp_path)
    assert root == tmp_path / "My-plugin"
    (wheel,) = WheelBuilder(str(root)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    registry = Registry()
    del sys.modules["my_plugin"]
    assert registry.components[kind_of("explainer")]["my-plugin-brightness"].bundle == "my-plugin"
    assert "my-plugin-hot-area" in registry.components[kind_of("metric")]

    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=root, env=alone, capture_output=True, text=True
    )
    assert "3 passed" in tests.stdout
    assert tests.returncode == 0


@pytest.mark.parametrize("name", ["", "../up", "my plugin", "1st", "a-", "json", "torch", "class"])
def test_a_name_that_cannot_work_writes_nothing(tmp_path, name):
    with pytest.raises(xaibench.InputError, match="name"):
        new_plugin(name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(tmp_path):
    (new_plugin("mine", tmp_path) / "README.md").write_text("edited")
    with pytest.raises(xaibench.InputError, match="exists already"):
        new_plugin("mine", tmp_path)
    assert (tmp_path / "mine" / "README.md").read_text() == "edited"
