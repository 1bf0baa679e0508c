"""Every component on the stand-in accelerator, against the CPU. Run by test_accelerator.py."""

import functools
import warnings
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from matplotlib.figure import Figure

import xaibench
from accelerator import stand_in
from accelerator.stand_in import DEVICE
from explaining import NEED_ATTENTION
from support import model_entry, photo_folder, small_net, smooth_images
from xaibench.spec.registry import Registry, kind_of

stand_in.install()
DEVICES = ("cpu", stand_in.NAME)
SIZE = (16, 20)
FEWER = {"samples": 12, "steps": 3, "segments": 6, "orders": 1, "maps": 4, "patch": 8, "stride": 8}
FEWER |= {"runs": 6, "regions": 4, "grid": 3, "repeats": 1}
CLOSE = {"rtol": 1e-2, "atol": 1e-3}
# As a decoded photo is, with its channels last in memory.
IMAGE = smooth_images(1, SIZE).contiguous(memory_format=torch.channels_last)


@functools.cache
def installed(kind):
    return {name: one.cls for name, one in Registry().components[kind_of(kind)].items()}


FOR_CLASSIFIERS = [
    name
    for name, cls in installed("explainer").items()
    if cls.live and not cls.__module__.startswith("xaibench_tasks")
]


def cheap(kind, name):
    fields = installed(kind)[name].model_fields
    fewer = {key: n for key, n in FEWER.items() if key in fields and (fields[key].default or 0) > n}
    return {"use": name} | fewer


def assert_close(found, expected):
    assert (found - expected).norm() <= 2e-3 * expected.norm()


@pytest.fixture(autouse=True)
def _no_backward_pass_in_channels_last():
    DEVICE.largest_batch, DEVICE.convolutions, DEVICE.refused_batches = float("inf"), 0, 0
    DEVICE.channels_last_backward.clear()
    yield
    assert not DEVICE.channels_last_backward


def network(explainer=None):
    if explainer in NEED_ATTENTION:
        return timm.models.VisionTransformer(
            SIZE, 4, num_classes=3, embed_dim=8, depth=1, num_heads=2
        )
    net = small_net().to(memory_format=torch.channels_last)
    net[-1].weight.data[1] += 1  # or class activation maps are empty
    return net


def test_the_stand_in_refuses_what_accelerators_refuse():
    there = torch.ones(2).to(stand_in.NAME)
    for mistake in (there.double, there.numpy, lambda: there + torch.ones(2)):
        with pytest.raises((TypeError, RuntimeError)):
            mistake()


@pytest.mark.parametrize("name", FOR_CLASSIFIERS)
def test_explainers_with_little_memory(name):
    DEVICE.largest_batch = 3
    net, entry = network(name), cheap("explainer", name)
    expected, found = (xaibench.explain(net, IMAGE, entry, target=1, device=d)[0] for d in DEVICES)
    assert expected.values.any()
    assert_close(found.values, expected.values)
    assert DEVICE.convolutions


@pytest.mark.parametrize("name", installed("metric"))
def test_metrics_with_little_memory(name):
    DEVICE.largest_batch = 3
    images = smooth_images(2, SIZE) if name == "mosaic" else IMAGE  # It needs another photo.
    net, masks = network(), torch.zeros(len(images), *SIZE, dtype=torch.bool)
    masks[:, 4:8, 5:15] = True
    explainer = cheap("explainer", "lime") if name.startswith("lime-") else "gradient"
    maps = xaibench.explain(net, images, explainer, target=1, device="cpu")
    expected, found = (
        xaibench.score(net, images, maps, cheap("metric", name), masks=masks, device=device)[0]
        for device in DEVICES
    )
    assert (found.status, expected.status) == ("ok", "ok")
    if not installed("metric")[name].timing:
        assert found == pytest.approx(expected, rel=1e-2, abs=1e-3)


def test_the_tuned_path_shrinks_its_batches():
    DEVICE.largest_batch = 3
    built = xaibench.Network(network(), xaibench.Preprocessing(size=SIZE, mean=0.5, std=0.25))
    images = smooth_images(8, SIZE)
    cpu = xaibench.predictor(built, torch.device("cpu"))
    model = xaibench.predictor(built, torch.device(stand_in.NAME))
    assert_close(model.gradient(images, 1), cpu.gradient(images, 1))
    assert_close(model(images), cpu(images))
    assert DEVICE.refused_batches
    assert model.fast_path.names == {"forward": "folded", "gradients": "folded"}


def waits_and_batches(net, images, entry):
    """Of a call on a network that is known already."""
    for _ in range(2):
        DEVICE.waits, DEVICE.batches = 0, []
        xaibench.explain(net, images, entry, device=stand_in.NAME)
    return DEVICE.waits, DEVICE.batches


@pytest.mark.parametrize(
    ("name", "setting", "few", "many"),
    [
        ("occlusion", "stride", 8, 2),
        ("lime", "samples", 12, 40),
        ("integrated-gradients", "steps", 2, 12),
    ],
)
def test_more_windows_or_samples_make_larger_batches_and_no_more_waits(name, setting, few, many):
    net, entry = network(), cheap("explainer", name)
    (waits, small), (later_waits, large) = (
        waits_and_batches(net, IMAGE, entry | {setting: count}) for count in (few, many)
    )
    assert 0 < waits == later_waits
    assert len(large) == len(small)
    assert max(large) > 3 * max(small)


@pytest.mark.parametrize(
    ("name", "passes"),
    [("gradient", 1), ("grad-cam", 1), ("guided-backprop", 1), ("deeplift", 2), ("lrp", 2)],
)
def test_photos_go_to_the_device_together(name, passes):
    net = network()
    (waits, _), (later_waits, batches) = (
        waits_and_batches(net, smooth_images(count, SIZE), name) for count in (2, 6)
    )
    assert waits == later_waits
    # One image shows that the network is unchanged. The prediction takes no pass of its own.
    assert batches == [1, *[6] * passes]


def onnx_file():
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(small_net(), (smooth_images(1, SIZE),), "net.onnx", dynamo=False)
    return {"file": "net.onnx", "size": SIZE, "mean": 0.5, "std": 0.25}


def huggingface_folder():
    import transformers

    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.ViTConfig(**shape, intermediate_size=8, image_size=16, num_labels=3)
    transformers.ViTForImageClassification(config).save_pretrained("net")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("net")
    return {"folder": "net"}


UNTRAINED = {"pretrained": False, "size": 32}
THREE = {"args": {"num_classes": 3}}
MODELS = {
    "python": lambda: {key: value for key, value in model_entry().items() if key != "id"},
    "onnx": onnx_file,
    "huggingface": huggingface_folder,
    "timm": lambda: UNTRAINED | THREE | {"arch": "test_resnet"},
    "torchvision": lambda: UNTRAINED | THREE | {"arch": "squeezenet1_1"},
    "pooled-resnet": lambda: UNTRAINED | {"arch": "test_resnet", "size": 128, "train": "head"},
    "pv-baseline": lambda: {"size": 32, "train": "full"},
    "pv-transfer": lambda: UNTRAINED | {"arch": "test_resnet", "train": "head"},
}


@pytest.mark.parametrize("name", installed("model"))
def test_models(name):
    built = xaibench.resolve("model", {"use": name} | MODELS[name]()).build(list("abc"))
    images = smooth_images(2, built.preprocessing.size)
    cpu, model = (xaibench.predictor(built, torch.device(device)) for device in DEVICES)
    assert_close(model(images), cpu(images))
    if name != "onnx":  # which has no gradient
        assert_close(model.gradient(images, 1), cpu.gradient(images, 1))


def run_on_both(trainer, **sections):
    plates = {"use": "synthetic", "per_class": 6, "size": 32}
    train = {"use": trainer, "epochs": 3, "learning_rate": 0.05}
    factory = f"{Path(__file__).with_name('trainable.py')}:trainable"
    spec = {
        "dataset": {"use": "planted", "source": plates, "cue": "sticker", "class": "scratch"},
        "models": [model_entry(size=(32, 32), factory=factory, args={}, train=train)],
    }
    expected, found = (xaibench.run(spec | sections, name, device=name) for name in DEVICES)
    assert not found.failures
    assert DEVICE.convolutions
    pd.testing.assert_frame_equal(found.predictions, expected.predictions, **CLOSE)
    return found, expected


@pytest.mark.parametrize("name", installed("trainer"))
def test_trainers(name):
    found, _ = run_on_both(name, analyses=[])
    assert found.predictions["confidence"].std() > 1e-3


def test_features_are_taken_in_batches_and_only_where_they_are_missing():
    class Features(xaibench.Analysis):
        name = "features"

        def analyse(self, evidence):
            backbone, names = evidence.models["net"].backbone().plain, list(evidence.photos)
            for some in (names[1::3], names):
                DEVICE.batches = []
                found = evidence.photos.only(some).features(backbone)
                seen.append([count for count in DEVICE.batches if count > 1])
            alone = [backbone(evidence.photos.batch([n], backbone.preprocessing)) for n in names]
            torch.testing.assert_close(found, torch.cat(alone))
            return []

    seen, dataset = [], {"use": "folder", "root": photo_folder(Path("photos"), per_class=3)}
    spec = {"dataset": dataset, "models": [model_entry()], "analyses": [Features()]}
    assert not xaibench.run(spec, "run", device=stand_in.NAME).failures
    assert seen == [[3], [6]]


def test_analyses(monkeypatch):
    # Drawing takes most of the time, and comes after all that a device does.
    monkeypatch.setattr(Figure, "draw", lambda *_: None)
    options = {"shortcuts": {"classes": ["scratch"]}}
    found, expected = run_on_both(
        "full",
        explainers=[
            *(cheap("explainer", name) for name in ("lime", "occlusion", "integrated-gradients")),
            "gradient",
        ],
        metrics=[
            *({"use": name, "for": ["lime"]} for name in ("lime-r2", "lime-mse")),
            *(cheap("metric", name) for name in ("deletion", "insertion", "speed")),
            *("faithfulness-gap", "iou", "entropy", "hoyer"),
            *("feature-sensitivity", "noise-susceptibility"),
        ],
        analyses=[{"use": name} | options.get(name, {}) for name in installed("analysis")],
        sample={"per_class": 1, "skip_classes": ["clean", "rust"]},
    )
    assert set(found.tables) == set(expected.tables)
    for name in found.tables:
        if not name.startswith(("verdict", "ranking")):  # they hold times
            pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], **CLOSE)
