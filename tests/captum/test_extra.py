import sys
from pathlib import Path

import pytest
from yaml import safe_dump

from support import cli, model_entry, photo_folder

ONNX = {"use": "onnx", "file": "spec.yaml", "size": 24, "mean": 0, "std": 1}


@pytest.mark.parametrize(
    ("extra", "module", "name", "section"),
    [
        ("captum", "captum", "gradient-shap", {"explainers": ["gradient-shap"]}),
        ("captum", "captum", "kernel-shap", {"explainers": ["kernel-shap"]}),
        (
            "huggingface",
            "transformers",
            "huggingface",
            {"models": [{"use": "huggingface", "folder": "."}]},
        ),
        ("onnx", "onnxruntime", "onnx", {"models": [ONNX]}),
    ],
)
def test_a_missing_extra_is_named_at_check(extra, module, name, section, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    photo_folder(Path("photos"))
    spec = {"dataset": {"use": "folder", "root": "photos"}, "models": [model_entry()]} | section
    Path("spec.yaml").write_text(safe_dump(spec))
    result = cli("check", "spec.yaml")
    assert result.exit_code == 2
    assert f'pip install ".[{extra}]"' in " ".join(result.output.split())
    assert f'"{name}"' in cli("list", "--json").output
    assert cli("describe", name).exit_code == 0
