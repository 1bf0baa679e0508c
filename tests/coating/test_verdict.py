import math

import pandas as pd
import pytest
import timm
import torch
import yaml

import xaibench
from support import cli, livened, model_entry, photo_folder, save_image
from xaibench_coating.comparison import class_balanced, dominated_by

PAPER = ["gradient", "deconvnet", "guided-backprop"]
METRICS = ["feature-sensitivity", "noise-susceptibility", "speed"]
SMALL_MODEL = "{use: pooled-resnet, id: net, arch: test_resnet, pretrained: false, size: 64, "
SMALL = ["dataset.size=64", f"models=[{SMALL_MODEL}train: {{use: head, epochs: 2}}}}]"]


def score_rows(labels, values):
    place = {"model": "m", "explainer": "e", "metric": "x", "predicted": "a"}
    return pd.DataFrame({**place, "label": labels, "value": values})


def test_classes_count_equally_whatever_their_size():
    (row,) = class_balanced(score_rows([*"aaabb"], [1, 2, 3, 10, math.nan])).itertuples()
    assert (row.mean, row.n, row.left_out) == (pytest.approx(6), 4, 1)


def test_equal_classes_give_the_usual_interval():
    (row,) = class_balanced(score_rows([*"aabb"], [1, 2, 4, 9])).itertuples()
    assert (row.low, row.high) == pytest.approx(xaibench.stats.mean_interval([1, 2, 4, 9]))


def test_dominance_needs_a_clear_win_and_no_clear_loss():
    merits = pd.DataFrame(
        [[1, 0.7, 1], [0.02, 0.6, 0.8], [0, 0.9, 0.78], [0, 0.89, 0.8], [math.nan, 0, 0]],
        [*PAPER, "twin", "relevance"],
        METRICS,
    )
    assert dominated_by(merits, dict.fromkeys(METRICS, 0.05)) == {
        "gradient": [],
        "deconvnet": ["gradient", "guided-backprop", "twin"],
        "guided-backprop": [],
        "twin": [],
    }
    assert dominated_by(merits, dict.fromkeys(METRICS, 0))["deconvnet"] == ["gradient"]


def headline(run):
    (section,) = [one for one in run.index["sections"] if one["id"] == "inspection-verdict"]
    blocks = run.blocks(section)
    return " ".join(block["text"] for block in blocks if block.get("headline"))


@pytest.mark.usefixtures("all_bundles", "report_page")
def test_the_study_runs_on_synthetic_parts():
    parts = "dataset.source={use: synthetic-rings, per_class: 3, size: 192}"
    run = xaibench.run("coating", "run", overrides=[*SMALL, parts])
    assert not run.failures
    assert set(run.scores["label"]) == {"BLACK", "DAMAGE", "SCRATCH", "SILVER"}
    assert set(run.scores["status"]) == {"ok"}
    table = run.tables["verdict"].set_index("explainer")
    means = run.scores.groupby(["explainer", "metric"])["value"].mean().unstack().loc[PAPER]
    shown = [*METRICS, "model-randomisation"]
    assert table[shown].to_numpy(float) == pytest.approx(means[shown].to_numpy())
    assert table.loc["gradient", "feature-sensitivity"] == pytest.approx(1, abs=1e-3)
    assert list(table["published feature-sensitivity"]) == ["1.000", "-0.050", "0.000"]
    assert "4 synthetic photos: gradient is most correct" in headline(run)

    assert (run.tables["verdict-iou"]["low"] >= 0).all()
    overlaps = run.tables["verdict-iou-by-photo"]
    assert (overlaps["value"] <= overlaps["best"]).all()
    best = run.tables["verdict-iou"]["best possible"]
    assert list(best) == pytest.approx([overlaps["best"].mean()] * 3)
    assert {path.parent.name for path in run.folder.glob("figures/*/net.jpg")} == {
        "parts",
        "raw-parts",
    }


@pytest.mark.usefixtures("drawn_figures", "all_bundles")
def test_the_study_takes_own_rings_and_skips_a_photo_without_one(tmp_path):
    source = xaibench.resolve("dataset", {"use": "synthetic-rings", "per_class": 3, "size": 192})
    names = {"OK": "Good", "BLACK": "$soot_$"}
    for number, item in enumerate(source.items()):
        if item.label in names:
            folder = tmp_path / "photos" / item.split / names[item.label]
            save_image(folder / f"{number}.png", source.read(item).image)
    save_image(tmp_path / "photos/test/Good/empty.png", torch.full((3, 64, 64), 0.2))
    run = xaibench.run("coating-quick", "run", overrides=[*SMALL, "dataset.root=photos"])
    assert not run.failures
    skipped = run.images.dropna(subset="skipped")
    assert list(skipped["image"]) == ["test/Good/empty.png"]
    assert "no ring" in skipped["skipped"].item()
    assert set(run.scores["label"]) == {"$soot_$"}
    assert "synthetic" not in headline(run)
    assert "verdict-iou" not in run.tables


@pytest.mark.usefixtures("all_bundles")
def test_other_parts_need_unrolling_off(tmp_path):
    photo_folder(tmp_path / "photos", classes=("bent", "torn"), per_class=4)
    overrides = [*SMALL, "dataset.root=photos"]
    with pytest.raises(xaibench.InputError, match="unroll=false"):
        xaibench.run("coating", "run", overrides=overrides)
    run = xaibench.run("coating", "run", overrides=[*overrides, "dataset.unroll=false"])
    assert not run.failures
    assert list(run.tables["verdict"]["explainer"]) == PAPER


class Spoiled(xaibench.Explainer):
    """Noise that claims to be a gradient."""

    name = "spoiled"
    kind = "sensitivity"
    heat_rule = "absolute"

    def explain(self, case):
        return torch.randn(case.image.shape, generator=case.generator)


def folder_spec(tmp_path, **changes):
    return {
        "dataset": {"use": "folder", "root": photo_folder(tmp_path / "photos", per_class=1)},
        "models": [model_entry()],
        "explainers": [{"use": "gradient", "output": "probability"}, Spoiled(), "edges"],
        "metrics": [*METRICS, {"use": "model-randomisation", "id": "sanity", "steps": 1}],
        "analyses": [{"use": "inspection-verdict", "margins": {"speed": 1, "noise": 1}}],
    } | changes


def test_the_verdict_names_the_dominated_the_uncompared_and_the_model_blind(tmp_path):
    run = xaibench.run(folder_spec(tmp_path), "run")
    assert list(run.tables["verdict"]["dominated by"]) == ["none", "gradient", "not compared"]
    assert [finding["summary"] for finding in run.findings] == ["spoiled is dominated by gradient."]
    for claim in (
        "Rule out spoiled (beaten by gradient). Use gradient.",
        "for want of a score: edges.",
        "spoiled and edges stay similar",
    ):
        assert claim in headline(run)


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        (METRICS[:2], "needs the metrics speed"),
        ([*METRICS, {"use": "speed", "id": "again"}], "one speed, but got speed, again"),
    ],
)
def test_the_verdict_checks_its_metrics_first(tmp_path, metrics, cause):
    with pytest.raises(xaibench.InputError, match=cause):
        xaibench.run(folder_spec(tmp_path, metrics=metrics), "run")


def test_the_added_pooling_averages_windows_of_four():
    entry = {"use": "pooled-resnet", "arch": "test_resnet", "pretrained": False}
    network = xaibench.resolve("model", entry).build(["a", "b"])
    seen = []
    network.module.global_pool[0].register_forward_hook(lambda _, i, out: seen.extend([*i, out]))
    assert network.module(torch.rand(1, 3, *network.preprocessing.size)).shape == (1, 2)
    assert seen[0].shape[2:] == (28, 28)
    assert torch.allclose(seen[1], torch.nn.functional.avg_pool2d(seen[0], 4))
    with pytest.raises(xaibench.InputError, match="no ResNet"):
        xaibench.resolve("model", entry | {"arch": "test_convnext"}).build(["a", "b"])


@pytest.mark.parametrize("arch", ["test_resnet", "resnet10t", "seresnext26d_32x4d"])
def test_folding_and_pooling_leave_the_network_s_function(tmp_path, arch):
    usual = livened(timm.create_model(arch, num_classes=2))
    torch.save(usual.state_dict(), tmp_path / "weights.pt")
    entry = {"use": "pooled-resnet", "arch": arch, "weights": "weights.pt", "size": 224}
    images = torch.rand(1, 3, 224, 224)
    for train in ("head", "full"):
        module = xaibench.resolve("model", entry | {"train": train}).build(["a", "b"]).module
        assert torch.allclose(module.eval()(images), usual(images), atol=1e-4)
        assert any("running_var" in key for key in module.layer4.state_dict()) == (train == "full")


def test_the_quick_study_differs_in_size_alone():
    full, quick = (yaml.safe_load(cli("describe", n).stdout) for n in ("coating", "coating-quick"))
    sizes = [(spec["dataset"]["size"], spec["models"][0]["size"]) for spec in (full, quick)]
    assert sizes == [(896, 896), (448, 448)]
    assert {key for key in full if full[key] != quick[key]} == {"title", "dataset", "models"}
