"""The blind tests and the check of labels, on synthetic photos whose truth is known."""

import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

import xaibench
from support import model_entry, save_image
from xaibench_audit import encoders
from xaibench_audit.dataset import wrong_labels
from xaibench_audit.dataset.blind import blind_accuracy
from xaibench_audit.dataset.held_out import leave_group_out

Y, X = torch.meshgrid(*[torch.linspace(-1, 1, 48)] * 2, indexing="ij")


def part(shade=0.8, ground=0.3, radius=0.6):
    """A grey disc on a grainy ground."""
    image = torch.where(torch.hypot(X, Y) < radius, shade, ground) + 0.02 * torch.randn(())
    return (image + 0.04 * torch.randn(48, 48)).clamp(0, 1).expand(3, -1, -1)


def audit(folder, draw, count=16, dataset=None, require=(), **options):
    for label, make in draw.items():
        for number in range(count):
            if not (path := folder / f"photos/{label}/{number}.png").exists():
                save_image(path, make(number))
    spec = {
        "dataset": {"use": "folder", "root": "photos"} | (dataset or {}),
        "models": [model_entry(len(draw))],
        "analyses": [{"use": "dataset-audit", "encoder": "colour-texture"} | options],
        "require": [{"findings": kind} for kind in require],
    }
    run = xaibench.run(spec)
    assert not run.index["failures"]
    return run


def found(run, kind):
    return [finding for finding in run.findings if finding["kind"] == kind]


def test_leaving_groups_out_equals_fitting_without_each():
    points, targets, groups = torch.randn(12, 3), torch.randn(12), torch.arange(12) ** 2 // 25
    kernel = torch.exp(-torch.cdist(points, points))
    predicted = leave_group_out(kernel, groups, 0.3) @ targets
    for group in groups.unique():
        out = groups == group
        fitted = KernelRidge(alpha=0.3, kernel="precomputed")
        fitted.fit(kernel[~out][:, ~out].numpy(), targets[~out].numpy())
        expected = fitted.predict(kernel[out][:, ~out].numpy())
        assert predicted[out].numpy() == pytest.approx(expected, abs=1e-4)


def test_a_class_with_its_own_ground_is_a_bias(tmp_path):
    run = audit(tmp_path, {"bad": lambda _: part(ground=0.15), "good": lambda _: part()})
    verdicts = {one["class"]: one["verdict"] for one in found(run, "dataset-bias")}
    assert verdicts == {"bad": "suspected", "good": "suspected"}
    answers = (run.folder / "report.html").read_text().partition('id="analysis-')[0]
    figure = run.tables["blind-tests"].set_index("seen").loc["border", "balanced_accuracy"]
    assert figure > 0.9
    assert f"The border alone tells the classes with a balanced accuracy of {figure:.0%}" in answers


def test_a_faults_own_colour_and_outline_are_only_figures(tmp_path):
    draw = {"bad": lambda _: part(shade=0.6, radius=0.85), "good": lambda _: part()}
    run = audit(tmp_path, draw, require=["dataset-bias", "suspect-label"])
    figures = run.tables["blind-tests"].set_index("seen")["balanced_accuracy"]
    assert figures[["outline", "colour"]].min() > 0.9
    assert not run.failures


def test_a_fault_at_the_border_is_undecided_until_masks_leave_it_out(tmp_path):
    stained = X < -0.8
    draw = {"bad": lambda _: part(0.3).masked_fill(stained, 0.1), "good": lambda _: part(0.3)}
    run = audit(tmp_path, draw, require=["dataset-bias"])
    assert {one["verdict"] for one in found(run, "dataset-bias")} == {"inconclusive"}
    assert "`masks`" in run.failures[0]
    for number in range(16):
        save_image(tmp_path / f"masks/bad/{number}.png", stained.float().expand(3, -1, -1))
    run = audit(tmp_path, draw, dataset={"masks": "masks"})
    assert not found(run, "dataset-bias")


def test_a_view_without_information_is_at_chance_though_a_class_is_rare():
    photos = pd.DataFrame({"label": ["a"] * 50 + ["b"] * 10, "group": range(60)})
    telling = torch.tensor([0.0] * 50 + [1.0] * 10)[:, None] + 0.1 * torch.randn(60, 4)
    overall, _ = blind_accuracy({"blank": torch.zeros(60, 4), "telling": telling}, photos, 0)
    assert overall["balanced_accuracy"].tolist() == pytest.approx([0.5, 1], abs=0.03)
    assert overall["shuffled"].tolist() == pytest.approx([0.5, 0.5], abs=0.02)


def test_misfiled_photos_are_named_and_the_stand_in_is_said(tmp_path, monkeypatch):
    draw = {
        "dark": lambda number: part(0.9 if number == 3 else 0.6),
        "light": lambda number: part(0.6 if number == 7 else 0.9),
    }
    monkeypatch.setattr(encoders, "_has_weights", lambda arch: False)
    run = audit(tmp_path, draw, count=20, encoder=None)
    named = {one["images"][0]: one["details"]["suggested"] for one in found(run, "suspect-label")}
    assert named == {"dark/3.png": "light", "light/7.png": "dark"}
    assert "<code>colour-texture</code> stands in" in (run.folder / "report.html").read_text()
    audit_step = xaibench.resolve("analysis", "dataset-audit")
    offline = audit_step.fingerprint()
    monkeypatch.setattr(encoders, "_has_weights", lambda arch: True)
    assert audit_step.fingerprint() != offline


def test_labels_are_checked_in_batches_of_the_photos_that_are_not_stored(tmp_path, monkeypatch):
    batches, encode = [], encoders.ColourTexture.batch_patches

    def counted(encoder, images, model):
        batches.append(len(images))
        return encode(encoder, images, model)

    monkeypatch.setattr(encoders.ColourTexture, "batch_patches", counted)
    monkeypatch.setattr("xaibench_audit.dataset.analysis.blind_tests", lambda *_: [])
    draw = {"dark": lambda _: part(0.6), "light": lambda _: part(0.9)}
    audit(tmp_path, draw, label_photos=20)
    audit(tmp_path, draw, label_photos=30)
    assert batches == [8, 8, 4, 8, 2]


def test_unchecked_labels_miss_a_limit(tmp_path):
    draw = {"dark": lambda _: part(0.6), "light": lambda _: part(0.9)}
    run = audit(tmp_path, draw, require=["suspect-label"], label_photos=24, encoder="own-features")
    assert len(run.tables["label-check"]) == 24
    assert "`label_photos: 32`" in run.failures[0]


@pytest.mark.parametrize("most_at_once", [5000, 100])
def test_copies_do_not_vouch_for_their_wrong_label(most_at_once, monkeypatch):
    monkeypatch.setattr(wrong_labels, "_MOST_AT_ONCE", most_at_once)
    truth = torch.arange(200) // 2 % 3
    features = 3 * torch.eye(3).repeat(1, 4)[truth] + torch.randn(200, 12)
    features[:5], labels = features[0].clone(), truth.masked_fill(torch.arange(200) < 5, 1)
    photos = pd.DataFrame(
        {"image": range(200), "label": labels, "group": [0] * 5 + [*range(5, 200)]}
    )
    ranked = wrong_labels.ranked_labels(features, photos)
    assert set(ranked["image"][ranked["chance"] > 0.5]) == set(range(5))
    assert set(ranked["suggested"][:5]) == {0}


def test_the_potato_leaves_have_a_bias(real_data):
    spec = {"dataset": {"use": "folder", "root": str(real_data / "potato")}}
    spec |= {"models": [model_entry(3)], "analyses": [{"use": "dataset-audit", "label_photos": 0}]}
    verdicts = [one["verdict"] for one in found(xaibench.run(spec), "dataset-bias")]
    assert verdicts == ["suspected"] * 3
