import pytest
import torch
import yaml
from torch import nn

import xaibench
from support import cli, model_entry, save_image, small_net, smooth_images

ANALYSES = ["lime-summary", "lime-pictures", "occlusion-summary", "faithfulness-summary"]


def write_plates(root):
    plates = xaibench.resolve("dataset", {"use": "synthetic", "per_class": 6, "size": 48})
    for item in plates.items():
        if item.label in ("dent", "rust"):
            photo, name = plates.read(item), item.name.replace("rust", "$x_$ <b>")
            save_image(root / "photos" / name, photo.image)
            save_image(root / "masks" / name, photo.mask.numpy())


@pytest.mark.parametrize("study", ["pv", "pv-quick"])
@pytest.mark.usefixtures("all_bundles")
def test_without_a_root_a_study_says_where_to_get_the_photos(study):
    result = cli("run", study)
    assert result.exit_code == 2
    assert "kaggle.com" in result.output
    assert "--set dataset.root=" in result.output


@pytest.mark.usefixtures("drawn_figures", "all_bundles")
def test_the_protocol_runs_under_other_ids_and_labels_its_proxy(tmp_path):
    write_plates(tmp_path)
    models = "[{use: pv-baseline, id: mine, size: 32, train: {use: full, epochs: 2}}]"
    overrides = [
        "dataset.root=photos",
        f"models={models}",
        "explainers.lime.samples=40",
        "explainers.occlusion.patch=12",
    ]
    run = xaibench.run("pv-quick", overrides=overrides)
    assert not run.failures
    assert set(run.scores.query("metric == 'iou' and status == 'ok'")["note"]) == {
        "against the proxy mask"
    }
    gap = run.tables["faithfulness-gap"].set_index("explainer")
    assert gap.loc["integrated-gradients", "published_mean"] == 0.0106
    assert gap.loc["random", "mean"] == pytest.approx(
        run.scores.query("metric == 'faithfulness-gap' and explainer == 'random'")["value"].mean()
    )
    fit = run.tables["lime-fits"].iloc[0]
    details = run.attribution("mine", "lime", fit["image"]).details
    assert (fit["r2"], fit["superpixels"]) == (details["r2"], details["segments"].max() + 1)
    assert {path.parent.name for path in run.folder.glob("figures/lime/mine/*/*.jpg")} == {
        "dent",
        "$x_$ _b_",
    }
    assert "occlusion-iou-proxy" in run.tables


def test_real_masks_win_and_a_sweep_is_summarised_entry_by_entry(tmp_path):
    write_plates(tmp_path)
    run = xaibench.run(
        {
            "dataset": {"use": "folder", "root": "photos", "masks": "masks"},
            "models": [model_entry(2)],
            "explainers": [
                {"use": "occlusion", "id": "hide", "stride": 4, "sweep": {"patch": [6, 8]}}
            ],
            "metrics": [{"use": "iou", "id": "overlap", "against": "proxy"}, "iou"],
            "analyses": ["occlusion-summary"],
            "sample": {"per_class": 1},
        }
    )
    values = run.scores.pivot(index=["explainer", "image"], columns="metric", values="value")
    assert values["overlap"].tolist() == values["iou"].tolist()
    assert set(run.scores["note"]) == {""}
    table = run.tables["hide-patch=8-occlusion-overlap-real"]
    assert table["mean"].item() == pytest.approx(values.loc["hide-patch=8", "iou"].mean())


@pytest.mark.parametrize("analysis", ANALYSES)
def test_an_analysis_without_its_inputs_says_so_at_check(tmp_path, analysis):
    spec = {
        "dataset": "synthetic",
        "models": [model_entry(4)],
        "explainers": ["gradient"],
        "analyses": [analysis],
    }
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    result = cli("check", "spec.yaml")
    assert result.exit_code == 2
    assert f"'{analysis}' needs the explainer" in result.output


def test_the_proxy_marks_a_blot_and_nothing_on_a_blank():
    image, blot = torch.full((3, 224, 224), 0.3), torch.zeros(224, 224, dtype=torch.bool)
    proxy = xaibench.resolve("mask", "proxy")
    assert not proxy.marked(image).any()
    blot[30:54, 150:174] = True
    marked = proxy.marked(torch.where(blot, 0.9, image))
    assert (marked & blot).sum() / (marked | blot).sum() > 0.8


@pytest.mark.parametrize(
    ("arch", "side", "features"), [("vgg11", 224, 512), ("inception_v3.tv_in1k", 299, 2048)]
)
def test_transfer_networks_are_cut_before_their_dense_layers(arch, side, features):
    entry = {"use": "pv-transfer", "arch": arch, "pretrained": False, "train": "head"}
    network = xaibench.resolve("model", entry).build(list("abcdef"))
    dense = [layer for layer in network.module.modules() if isinstance(layer, nn.Linear)]
    assert [tuple(layer.weight.shape) for layer in dense] == [(256, features), (6, 256)]
    assert sum(weight.numel() for weight in network.module.parameters()) < 25e6
    assert network.preprocessing.size == (side, side)


def test_lime_metrics_do_not_apply_to_other_maps():
    (score,) = xaibench.score(small_net(), smooth_images(1), [torch.rand(24, 24)], "lime-r2")
    assert score.status == "not-applicable"
