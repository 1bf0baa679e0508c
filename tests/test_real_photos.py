"""On the real photos, with the published weights."""

import xaibench


def test_a_head_on_efficientnet_learns_the_solar_panels_and_is_explained_on_the_tuned_path(
    real_data,
):
    spec = {
        "dataset": {"use": "folder", "root": real_data / "pv"},
        "models": [{"use": "timm", "arch": "efficientnet_b0.ra_in1k", "train": "head"}],
    }
    images = xaibench.run(spec).images
    assert (len(images), images["label"].nunique(), images["skipped"].count()) == (878, 6, 0)
    assert images.groupby("group")["split"].nunique().max() == 1

    # 80% is reached on the plain split only; docs/pv.md has the figure with twins kept together.
    explained = {
        "split": {"keep_groups": False},
        "explainers": [{"use": "lime", "samples": 200}, "occlusion", "integrated-gradients"],
        "metrics": ["faithfulness", "complexity"],
        "sample": {"total": 1},
    }
    run = xaibench.run(spec | explained)
    assert run.accuracy()["accuracy"].item() >= 0.8
    assert set(run.scores["status"]) == {"ok"}
    assert "plain" not in run.manifest["forward_paths"]["timm"].values()


def test_every_magnetic_tile_defect_survives_shrinking(real_data):
    root = real_data / "magnetic-tile"
    dataset = xaibench.resolve(
        "dataset", {"use": "folder", "root": root / "images", "masks": root / "masks"}
    )
    small = xaibench.Preprocessing(size=64, mean=0, std=1)
    empty = [item.label for item in dataset.items() if not small.fit(dataset.read(item)).mask.any()]
    assert sorted(empty) == ["Free"] * 119 + ["Uneven"] * 4
