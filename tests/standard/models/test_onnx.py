import os
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

import xaibench
from explaining import Then
from support import model_entry, photo_folder, small_net, smooth_images
from xaibench.spec.registry import Registry, kind_of

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
ENTRY = {"use": "onnx", "file": "net.onnx", "size": 24, "mean": 0.5, "std": 0.25}
IMAGES = smooth_images(3)


def export(net, example=IMAGES[:1], dynamic=True):
    axes = {"images": {0: "batch"}} if dynamic else None
    torch.onnx.export(
        net.eval(), (example,), "net.onnx", input_names=["images"], dynamic_axes=axes, dynamo=False
    )


def classifier(classes="abc", **changes):
    network = xaibench.resolve("model", ENTRY | changes).build(list(classes))
    return xaibench.predictor(network, torch.device("cpu"))


@pytest.mark.parametrize(("batch", "dynamic"), [(1, True), (1, False), (2, False)])
def test_any_batch_size(batch, dynamic, monkeypatch):
    export(small_net(), IMAGES[:batch], dynamic)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    torch.testing.assert_close(classifier()(IMAGES), small_net()((IMAGES - 0.5) / 0.25))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_saturated_softmax_and_a_sigmoid_give_their_logits():
    steep = nn.Sequential(small_net(), Then(lambda logits: logits * 500))
    export(nn.Sequential(steep, nn.Softmax(1)))
    torch.testing.assert_close(
        classifier(mean=0, std=1)(IMAGES), steep(IMAGES), rtol=1e-4, atol=0.01
    )
    export(nn.Sequential(small_net(1), nn.Sigmoid(), nn.Flatten(0)))
    torch.testing.assert_close(classifier("ab", mean=0, std=1)(IMAGES).diff(), small_net(1)(IMAGES))


def test_what_follows_the_last_layer_decides_the_reading():
    averaged = nn.Sequential(small_net(2), Then(lambda z: z.sigmoid().mean(1, keepdim=True)))
    export(averaged)
    found = classifier("ab", mean=0, std=1)(IMAGES).softmax(1)
    torch.testing.assert_close(found[:, 1:], averaged(IMAGES))
    small = nn.Sequential(small_net(1), Then(lambda z: 0.5 + z / 1000))
    export(small)
    torch.testing.assert_close(classifier("ab", mean=0, std=1)(IMAGES).diff(), small(IMAGES))
    export(nn.Sequential(small_net(), nn.Sigmoid()))
    with pytest.raises(xaibench.InputError, match="multi-label"):
        classifier()


def test_classes_come_from_the_files_metadata():
    export(small_net())
    model = onnx.load("net.onnx")
    onnx.helper.set_model_props(model, {"names": "{0: 'c', 1: 'a', 2: 'b'}", "task": "classify"})
    onnx.save(model, "net.onnx")
    assert classifier().classes == ["c", "a", "b"]


def test_whole_numbers_with_channels_last():
    net = nn.Sequential(Then(lambda pixels: pixels.permute(0, 3, 1, 2).float() / 255), small_net())
    pixels = (IMAGES * 255).round()
    export(net, pixels.byte().permute(0, 2, 3, 1))
    found = classifier(mean=0, std=0.00392157)(pixels / 255)
    torch.testing.assert_close(found, small_net()(pixels / 255))
    with pytest.raises(xaibench.InputError, match="0 to 255"):
        classifier()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "channels: grey"),
        ({"channels": "grey", "size": 32}, r"size \[24, 24\]"),
        ({"train": "head"}, "can't be trained"),
        ({"file": __file__}, "can't be read as ONNX"),
    ],
)
def test_a_misfit_is_named(changes, message):
    export(small_net(channels=1), IMAGES[:1, :1])
    with pytest.raises(xaibench.InputError, match=message):
        classifier(**changes)


def test_external_weights_are_part_of_the_key():
    def digest(seed):
        export(small_net(seed=seed))
        Path("weights").unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(onnx.load("net.onnx"), "net.onnx", **options)
        return classifier().network.module.state_dict()["digest"].tolist()

    assert digest(0) == digest(0) != digest(1)


def test_each_explainer_gives_the_torch_networks_map_or_is_not_applicable():
    export(small_net())
    photo_folder(Path("photos"), per_class=1)
    explainers = [
        {"use": name} | {key: 100 for key in ["samples"] if key in one.cls.model_fields}
        for name, one in Registry().components[kind_of("explainer")].items()
        if one.cls.live and (one.bundle != "captum" or pytest.importorskip("captum"))
    ]
    spec = {"dataset": {"use": "folder", "root": "photos"}, "sample": {"images": ["a/0.png"]}}
    spec |= {"models": [ENTRY, model_entry()], "explainers": explainers, "metrics": ["hoyer"]}
    run = xaibench.run(spec, out="out")
    rows = run.scores[run.scores.model == "onnx"]
    mapped = set(rows.explainer[~rows.note.str.startswith("no map")])
    assert set(rows.status[~rows.explainer.isin(mapped)]) == {"not-applicable"}
    assert mapped == {
        *("occlusion", "lime", "rise", "random", "edges"),
        *("kernel-shap", "shapley-sampling", "feature-ablation"),
        *("sobol", "centre", "blurred-edges"),
    }
    for name in mapped:
        found, expected = (
            run.attribution(model, name, "a/0.png").values for model in ("onnx", "net")
        )
        assert (found - expected).norm() <= 0.01 * expected.norm() + 1e-6


def test_it_can_be_sent_to_a_worker():
    export(small_net())
    sent = pickle.loads(pickle.dumps(classifier().network))
    found = xaibench.predictor(sent, torch.device("cpu"))(IMAGES)
    torch.testing.assert_close(found, small_net()((IMAGES - 0.5) / 0.25))
