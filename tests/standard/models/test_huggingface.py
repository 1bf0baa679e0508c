from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms.functional import normalize, to_pil_image, to_tensor

import xaibench
from support import photo_folder, smooth_images

transformers = pytest.importorskip("transformers")
SIZE = {"height": 24, "width": 24}


def saved(processor=None, head=True, labels=("c", "a", "b")):
    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        **shape, intermediate_size=8, image_size=24, patch_size=8, initializer_range=0.5
    )
    config.update({"id2label": dict(enumerate(labels))} if labels else {"num_labels": 3})
    net = transformers.ViTForImageClassification(config).eval()
    (net if head else net.vit).save_pretrained("net")
    processor = processor or transformers.ViTImageProcessor(size=SIZE, image_mean=[0.2, 0.4, 0.6])
    processor.save_pretrained("net")
    return net, processor


def built(classes=("a", "b", "c"), **entry):
    return xaibench.resolve("model", {"use": "huggingface", "folder": "net", **entry}).build(
        classes
    )


@pytest.mark.parametrize("kind", ["plain", "bgr without normalising"])
def test_predictions_match_the_processor_and_the_model(kind):
    options = {"size": {"shortest_edge": 24}, "crop_size": SIZE}
    net, processor = saved(
        None if kind == "plain" else transformers.MobileViTImageProcessor(**options)
    )
    photo_folder(Path("photos"), per_class=1)
    spec = {
        "dataset": {"use": "folder", "root": "photos"},
        "explainers": ["grad-cam", "attention-rollout"],
    }
    spec |= {"models": [{"use": "huggingface", "folder": "net"}]}
    run = xaibench.run(spec, out="out")
    for row in run.predictions.itertuples():
        inputs = processor(Image.open(Path("photos", row.image)), return_tensors="pt")
        confidence, index = net(**inputs).logits[0].softmax(0).max(0)
        assert (row.predicted, row.confidence) == (
            "cab"[index],
            pytest.approx(confidence.item(), abs=1e-4),
        )
    assert set(run.maps.status) == {"ok"}
    layer = run.attribution("huggingface", "grad-cam", "a/0.png").details["layer"]
    assert layer.endswith("1.layernorm_before")


def test_numbered_labels_take_the_datasets_classes():
    saved(labels=None)
    assert list(built().classes) == ["a", "b", "c"]


def test_a_backbone_is_refused_unless_it_is_trained():
    net, _ = saved(head=False)
    with pytest.raises(xaibench.InputError, match=r"classifier.*train: head"):
        built()
    module = built(("x", "y"), train="head").module
    assert module(smooth_images()).logits.shape == (2, 2)
    torch.testing.assert_close(module.vit.state_dict(), net.vit.state_dict())


def test_a_folder_without_a_processor_needs_its_values():
    saved()
    Path("net/preprocessor_config.json").unlink()
    with pytest.raises(xaibench.InputError, match="size, mean and std"):
        built()
    assert built(size=24, mean=0.5, std=0.25).preprocessing.std == (0.25,)


def test_it_takes_one_source():
    with pytest.raises(xaibench.InputError, match="either"):
        xaibench.resolve("model", "huggingface")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {"size": SIZE}),
        ("ConvNext", {"size": {"shortest_edge": 24}}),
        ("DeiT", {"size": {"height": 31, "width": 31}, "crop_size": SIZE}),
        ("Bit", {"size": {"shortest_edge": 27}, "crop_size": SIZE}),
        ("Levit", {"size": {"shortest_edge": 24}, "crop_size": SIZE}),
        ("PoolFormer", {"size": {"shortest_edge": 24}, "crop_size": SIZE}),
        ("EfficientNet", {"size": SIZE, "resample": 0}),
    ],
)
def test_the_same_pixels_as_the_processor(name, options):
    saved(getattr(transformers, f"{name}ImageProcessor")(**options))
    processor, given = transformers.AutoImageProcessor.from_pretrained("net"), built().preprocessing
    for shape in [(50, 77), (91, 40), (27, 31)]:
        picture = to_pil_image(torch.rand(3, *shape))
        fitted = normalize(
            given.fit(xaibench.Photo(to_tensor(picture))).image, given.mean, given.std
        )
        expected = processor(picture, return_tensors="pt")["pixel_values"][0]
        torch.testing.assert_close(fitted, expected, atol=1e-4, rtol=0)


def test_other_weights_under_either_keys_keep_the_classes():
    net, _ = saved()
    as_saved = {key: value.clone() for key, value in load_file("net/model.safetensors").items()}
    saved()
    for state in (net.state_dict(), as_saved):
        torch.save({"model": state}, "other.pt")
        network = built(weights="other.pt")
        assert list(network.classes) == ["c", "a", "b"]
        torch.testing.assert_close(network.module.state_dict(), net.state_dict())
    saved(labels=("x", "y"))
    assert list(built(weights="other.pt").classes) == ["a", "b", "c"]
    torch.save({k: v for k, v in as_saved.items() if "cls_token" not in k}, "other.pt")
    with pytest.raises(xaibench.InputError, match=r"lacks \S+cls_token"):
        built(weights="other.pt")


def test_a_processor_that_crops_before_resizing_needs_a_choice():
    saved(transformers.PerceiverImageProcessor(size=SIZE, crop_size={"height": 28, "width": 28}))
    with pytest.raises(xaibench.InputError, match=r"can't be reproduced.*`resize`"):
        built()
    assert built(resize="crop").preprocessing.size == (24, 24)
