from pathlib import Path

import pytest
import torch
from yaml import safe_dump

import xaibench
from support import cli, model_entry, photo_folder, small_net


def spec(**changes):
    photo_folder(Path("photos"))
    return {"dataset": {"use": "folder", "root": "photos"}, "models": [model_entry() | changes]}


def test_predictions_are_the_networks_own_with_its_weights_and_class_order():
    net, classes = small_net(seed=4), ["c", "a", "b"]
    torch.save({"state_dict": net.state_dict()}, "net.pt")
    run = xaibench.run(spec(weights="net.pt", classes=classes, channels="bgr"), out="out")
    for row in run.predictions.itertuples():
        image = xaibench.read_photo(Path("photos", row.image)).image
        confidence, index = net((image.flip(0)[None] - 0.5) / 0.25).softmax(1)[0].max(0)
        assert row.predicted == classes[index]
        assert row.confidence == pytest.approx(confidence.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"factory": "builtins:dict"}, ["dict, not a torch.nn.Module"]),
        ({"args": {"classes": 5}}, ["5 outputs", "a, b, c (3 in all)"]),
        ({"args": {"channels": 1}}, ["channels: grey"]),
        ({"args": {"depth": 1}}, ["depth"]),
    ],
)
def test_check_names_what_is_wrong(changes, words):
    Path("spec.yaml").write_text(safe_dump(spec(**changes)))
    result = cli("check", "spec.yaml")
    assert result.exit_code == 2
    assert all(word in " ".join(result.output.split()) for word in words), result.output
