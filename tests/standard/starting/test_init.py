import json
import re
from pathlib import Path

import jsonschema
import pytest
import torch
import yaml
from safetensors.torch import save_file
from torch import nn

import xaibench
from support import cli, photo_folder, save_image
from xaibench_standard.starting.preprocessing import Search, Trial

NET = """
from torch import nn
def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
"""


def test_init_measures_an_own_models_preprocessing_and_its_spec_runs(tmp_path):
    # The network wants 32 px, BGR and values from 0 to 255: it says "01" if blue is below 100.
    Path("net.py").write_text(NET)
    weight = torch.zeros(2, 3, 32, 32)
    weight[1, 0] = 1 / 1024
    save_file(
        {"1.weight": weight.flatten(1), "1.bias": torch.tensor([100.0, 0])}, "net.safetensors"
    )
    for label, blue in (("01", 0.1), ("NO", 0.5)):
        for number in range(4):
            image = 0.2 * torch.rand(3, 40, 50) + torch.tensor([number / 5, 0.3, blue]).view(
                3, 1, 1
            )
            save_image(tmp_path / "data/my images" / label / f"{number}.png", image)
            save_image(
                tmp_path / "data/masks" / label / f"{number}.png",
                image[0].numpy() > number / 5 + 0.1,
            )
    result = cli("init", "data", "--model", "net.py:build", "--weights", "net.safetensors")
    assert result.exit_code == 0, result.output
    spec = yaml.safe_load(Path("spec.yaml").read_text())
    assert spec["dataset"] == {"use": "folder", "root": "data/my images", "masks": "data/masks"}
    (model,) = spec["models"]
    assert (model["size"], model["channels"], model["classes"]) == ([32, 32], "bgr", ["01", "NO"])
    assert model["std"] == pytest.approx([1 / 255])
    assert {"dataset-audit", "shortcuts", "slices", "stress"} <= set(spec["analyses"])
    jsonschema.validate(spec, json.loads(Path("xaibench.schema.json").read_text()))
    run = xaibench.run("spec.yaml")
    assert not run.failures
    assert run.accuracy()["accuracy"].item() == 1

    text = Path("spec.yaml").read_text()
    assert "can't be told from" not in text
    review = "  - use: shortcuts\n    irrelevant:\n      - background\n"
    reviewed = re.sub(r"  - shortcuts.*\n", review, text).replace("# - repair", "- repair")
    pasted = [{"use": "shortcuts", "irrelevant": ["background"]}, "repair"]
    assert yaml.safe_load(reviewed)["analyses"][3:5] == pasted
    assert cli("init", "data").exit_code == 2
    assert Path("spec.yaml").read_text() == text


def test_init_names_a_wrong_class_count_and_writes_nothing(tmp_path):
    Path("net.py").write_text(NET)
    result = cli("init", photo_folder(tmp_path / "photos"), "--model", "net.py:build")
    assert result.exit_code == 2
    assert "2 outputs, but the classes are a, b, c" in result.output
    assert "--set 'classes=" in result.output
    assert not Path("spec.yaml").exists()


def test_init_keeps_what_the_user_knows(tmp_path):
    Path("net.py").write_text(NET)
    photos = photo_folder(tmp_path / "photos", ["a"])
    known = ["--set", "classes=[b, a]", "--set", "mean=0.3", "--set", "std=0.7"]
    result = cli("init", photos, "--model", "net.py:build", *known)
    assert "Check its size, resize, channels against" in result.output
    (model,) = yaml.safe_load(Path("spec.yaml").read_text())["models"]
    assert [model[key] for key in ("classes", "mean", "std", "size")] == [
        ["b", "a"],
        0.3,
        0.7,
        [32, 32],
    ]
    Path("spec.yaml").unlink()
    assert cli("init", photos, "--model", "net.py:build", "--set", "sise=3").exit_code == 2


def test_batch_norm_gives_the_normalisation_away_even_without_labels():
    images = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=1), nn.AdaptiveAvgPool2d(1)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 2))
    module((images - 0.5) / 0.5)
    network = xaibench.Network(module, xaibench.Preprocessing(size=32, mean=0, std=1), None)
    found = Search(network, [*map(xaibench.Photo, images)], [], ["size"]).best()
    assert (found.preprocessing.mean, found.preprocessing.std) == ((0.5,), (0.5,))
    assert found.mismatch == pytest.approx(0, abs=1e-5)


def test_the_schema_accepts_the_studies_and_rejects_mistakes():
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    studies = [row["name"] for row in json.loads(cli("list", "studies", "--json").stdout)]
    specs = {name: yaml.safe_load(cli("describe", name).stdout) for name in studies}
    for spec in specs.values():
        validator.validate(spec)
    for mistake in ["oclusion", {"use": "occlusion", "pach": 3}, {"use": "occlusion", "patch": 0}]:
        assert not validator.is_valid(specs["demo"] | {"explainers": [mistake]})


def test_a_lucky_setting_does_not_replace_the_usual_one():
    def trial(accuracy, losses):
        return Trial(None, None, accuracy=accuracy, losses=losses)

    usual = trial(0.75, torch.tensor([0.1, 0.2, 0.1, 2.0] * 6))
    assert not trial(0.83, torch.tensor([0.3, 0.4, 0.3, 1.0] * 6)).clearly_beats(usual)
    assert trial(0.75, usual.losses - 0.05).clearly_beats(usual)
    assert trial(1, usual.losses).clearly_beats(usual)


DETECTOR = """
from torch import nn
class Detector(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
    def forward(self, x):
        return self.gain * (x[:, 1].mean((1, 2)) - 0.1)
"""


def init_a_detector(gain):
    """Green, above about 0.48 before ImageNet's normalisation, means `flawed`."""
    Path("net.py").write_text(DETECTOR)
    rows = ["image,label"]
    for number in range(20):
        label, green = [("good", 0.4), ("flawed", 0.5)][number % 2]
        save_image(Path(f"cells/all/{number}.png"), green + 0.05 * torch.rand(3, 16, 16))
        rows.append(f"all/{number}.png,{label}")
    Path("cells/labels.csv").write_text("\n".join(rows))
    result = cli("init", "cells", "--model", "net.py:Detector", "--set", f"args.gain={gain}")
    assert result.exit_code == 0, result.output
    return yaml.safe_load(Path("spec.yaml").read_text())


def test_init_finds_the_label_table_and_a_detectors_class_order():
    spec = init_a_detector(gain=30)
    assert spec["dataset"] == {"use": "table", "file": "cells/labels.csv"}
    (model,) = spec["models"]
    assert (model["classes"], model["std"]) == (["good", "flawed"], [0.229, 0.224, 0.225])
    (line,) = (line for line in Path("spec.yaml").read_text().splitlines() if "threshold" in line)
    assert line.startswith("    # threshold: 0.5")
    assert 'probability of "flawed"' in line
    # It takes the mean of all pixels, so every size does as well.
    assert "size: [16, 16]  # can't be told from [28, 28], " in Path("spec.yaml").read_text()


def test_init_says_how_to_give_the_factory_its_argument(tmp_path):
    Path("net.py").write_text(DETECTOR)
    result = cli("init", photo_folder(tmp_path / "photos"), "--model", "net.py:Detector")
    assert result.exit_code == 2
    assert "--set args.gain=VALUE" in result.output


def test_init_marks_what_it_could_not_verify():
    (model,) = init_a_detector(gain=0)["models"]
    assert "classes" not in model
    assert (model["channels"], model["std"]) == ("rgb", [0.229, 0.224, 0.225])
    assert "Unverified" in Path("spec.yaml").read_text()
