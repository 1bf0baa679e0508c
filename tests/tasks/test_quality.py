"""Quality figures equal scikit-learn's and pycocotools's, and limits hold a model to them."""

import numpy as np
import pandas as pd
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

import xaibench
from squares import CLASSES, NETWORKS, Detector, spec, write_squares
from support import save_image
from xaibench_tasks import anomaly, multi_label
from xaibench_tasks.average_precision import _as_coco, average_precision
from xaibench_tasks.boxes import Boxes
from xaibench_tasks.measures import Bootstrap


def outputs(folder, network):
    files = sorted((folder / "photos").iterdir())
    with torch.no_grad():
        return network(torch.stack([xaibench.read_photo(file).image for file in files]))


def figures(run):
    assert not [failure for failure in run.failures if not failure.startswith("Missed")]
    quality = run.quality.fillna({"label": ""})
    return {(row.name, row.label): row.value for row in quality.itertuples()}


def met(run):
    return [requirement["met"] for requirement in run.index["requirements"]]


@pytest.mark.parametrize("label", [CLASSES, "tags"], ids=["one-hot", "joined"])
def test_multi_label(folder, label):
    truth = pd.read_csv(folder / "labels.csv")[CLASSES].to_numpy()
    scores = outputs(folder, NETWORKS["multi-label"]()).sigmoid().numpy()
    recall = metrics.recall_score(truth, scores >= 0.9, average=None)
    limits = [{"recall": recall[0] + step, "class": "red"} for step in (-0.01, 0.01)]
    limits += [{"precision": 1}, {"quality": "mean AP", "min": 0.9}]
    model = {"threshold": 0.9, "classes": CLASSES}
    run = xaibench.run(
        spec(folder, "multi-label", {"columns": {"label": label}}, model, require=limits)
    )
    found = figures(run)
    assert [found["recall", name] for name in CLASSES] == pytest.approx(recall)
    assert found["mean AP", ""] == pytest.approx(metrics.average_precision_score(truth, scores))
    assert run.accuracy()["accuracy"][0] == metrics.accuracy_score(truth, scores >= 0.9)
    assert met(run) == [True, False, True, True]
    assert {"", "red", "green;red"} <= set(run.predictions["predicted"])


@pytest.mark.usefixtures("drawn_figures")
def test_regression(folder):
    truth, said = (
        pd.read_csv(folder / "labels.csv")["area"],
        outputs(folder, NETWORKS["regression"]()),
    )
    error = metrics.mean_absolute_error(truth, said)
    limits = [{"quality": "mae", "max": error + step} for step in (0.1, -0.1)]
    limits += [{"quality": "r2", "min": 0}, {"accuracy": 0}, {"recall": 0}]
    run = xaibench.run(spec(folder, "regression", require=limits, analyses=["residuals"], target=0))
    found = figures(run)
    assert found["MAE", ""] == pytest.approx(error)
    assert found["R²", ""] == pytest.approx(metrics.r2_score(truth, said.numpy()))
    assert run.tables["residuals"]["residual"].tolist() == pytest.approx(list(said.numpy() - truth))
    assert met(run) == [True, False, True, False, False]
    tolerant = spec(folder, "regression", model={"task": {"use": "regression", "tolerance": 20}})
    accuracy = xaibench.run(tolerant).accuracy()["accuracy"][0]
    assert accuracy == (np.abs(said.numpy() - truth) <= 20).mean() < 1


def test_anomaly(folder):
    is_bad = (pd.read_csv(folder / "labels.csv")["kind"] != "ok").to_numpy()
    scores = outputs(folder, NETWORKS["anomaly"]())["pred_score"].numpy()
    limits = [{"quality": "false rejects", "max": 0}, {"recall": 0.99, "class": "anomaly"}]
    run = xaibench.run(spec(folder, "anomaly", require=limits))
    found = figures(run)
    assert found["AUROC", ""] == metrics.roc_auc_score(is_bad, scores)
    assert found["escapes", ""] == (scores[is_bad] < 0.5).mean() == 0.25
    assert met(run) == [True, False]
    limits = [{"quality": "false rejects", "max": 1}, {"accuracy": 0}]
    undecided = spec(folder, "anomaly", model={"threshold": None}, require=limits)
    assert met(xaibench.run(undecided)) == [False, False]


@pytest.mark.parametrize("masks", ["masks", "coco.json", "yolo"])
def test_segmentation(squares, masks):
    folder, truth = squares
    said = outputs(folder, NETWORKS["segmentation"]())["out"].argmax(1).numpy()
    expected = metrics.jaccard_score(truth.ravel(), said.ravel(), average=None)
    limits = [{"quality": "IoU", "class": "red", "min": expected[1] + d} for d in (-0.01, 0.01)]
    model = {"classes": CLASSES}
    run = xaibench.run(
        spec(
            folder,
            "segmentation",
            {"masks": folder / masks},
            model,
            require=[*limits, {"accuracy": 0}],
        )
    )
    found = figures(run)
    assert [found["IoU", name] for name in ["background", *CLASSES]] == pytest.approx(expected)
    assert found["mean IoU", ""] == pytest.approx(expected.mean())
    assert met(run) == [True, False, False]


def test_in_mvtecs_layout_good_photos_need_no_masks(tmp_path, folder):
    photo = xaibench.read_photo(folder / "photos/01.png").image
    found = (photo[0] > 0.5).byte().numpy() * 255
    for name in ("test/good/0.png", "test/stain/0.png"):
        save_image(tmp_path / "part" / name, photo)
    save_image(tmp_path / "part/ground_truth/stain/0_mask.png", found)
    given = spec(folder, "segmentation", model={"classes": ["background", "stain", "green"]})
    run = xaibench.run(given | {"dataset": {"use": "folder", "root": "part"}})
    assert figures(run)["IoU", "stain"] == 0.5


@pytest.fixture(scope="module")
def coco_figures(squares):
    truth = COCO(squares[0] / "coco.json")
    results = [
        {"image_id": n, "category_id": label, "score": score, "bbox": [*box[:2], 8, 8]}
        for n, found in enumerate(outputs(squares[0], Detector()))
        for box, score, label in zip(*(one.tolist() for one in found.values()), strict=True)
    ]
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[:2]


@pytest.mark.parametrize(
    ("form", "masks", "classes"),
    [
        ("torchvision", "coco.json", None),
        ("torchvision", "yolo", ["background", *CLASSES]),
        ("detr", "voc", CLASSES),
        ("yolo-8", "yolo", CLASSES),
        ("yolo-5", "coco.json", None),
        ("yolo-final", "coco.json", None),
    ],
)
def test_detection(folder, coco_figures, form, masks, classes):
    model = {"args": {"form": form}, "classes": classes}
    limits = [{"recall": 0.75, "class": "red"}, {"recall": 0.76, "class": "red"}, {"accuracy": 0}]
    run = xaibench.run(spec(folder, "detection", {"masks": folder / masks}, model, require=limits))
    found = figures(run)
    assert [found["mAP", ""], found["mAP50", ""]] == pytest.approx(coco_figures)
    assert 0 < found["mAP", ""] < 1 == found["precision", "green"]
    assert met(run) == [True, False, False]


def test_a_yolo_export_with_a_letterbox(folder, coco_figures, tmp_path):
    class Wide(Detector):
        def forward(self, images):
            table = super().forward(images[..., 4:36])
            return table + torch.tensor([4.0, 0, 0, 0, 0, 0])[:, None]

    image = torch.rand(1, 3, 32, 40)
    with pytest.warns((DeprecationWarning, torch.jit.TracerWarning)):
        torch.onnx.export(Wide("yolo-8").eval(), (image,), "yolo.onnx", dynamo=False)
    model = {"use": "onnx", "file": "yolo.onnx", "task": "detection", "mean": 0, "std": 1}
    model |= {"size": [32, 40], "resize": "letterbox"}
    run = xaibench.run(spec(folder, "detection") | {"models": [model]})
    assert figures(run)["mAP", ""] == pytest.approx(coco_figures[0])


def test_a_changed_annotation_changes_the_quality(tmp_path):
    write_squares(tmp_path, count=4)
    given = spec(tmp_path, "detection", {"masks": tmp_path / "voc"}, {"classes": ["bg", *CLASSES]})
    before = figures(xaibench.run(given))
    file = tmp_path / "voc/03.xml"
    file.write_text(
        file.read_text().replace("red", "x").replace("green", "red").replace(">x<", ">green<")
    )
    assert figures(xaibench.run(given))["mAP", ""] < before["mAP", ""]


def test_resampled_areas_equal_scikit_learns_with_tied_scores():
    random, weights = np.random.default_rng(0), Bootstrap(list(map(str, range(40)))).weights[:4]
    scores, is_true = random.integers(8, size=40).astype(float), random.random(40) < 0.4
    for ours, theirs in (
        (anomaly._aurocs(scores, ~is_true, weights), metrics.roc_auc_score),
        (
            multi_label._average_precisions(scores, is_true, weights),
            metrics.average_precision_score,
        ),
    ):
        assert ours == pytest.approx([theirs(is_true, scores, sample_weight=w) for w in weights])


def test_a_resampled_map_is_that_of_the_photos_drawn():
    def boxes(edges, is_crowd):
        return Boxes(edges, torch.arange(4) % 2, torch.rand(4), is_crowd)

    edges = torch.rand(12, 4, 2).repeat(1, 1, 2) + torch.tensor([0, 0, 1, 1])
    truths = [boxes(one, torch.rand(4) < 0.2) for one in edges]
    found = [boxes(one + 0.3 * torch.rand(4, 4), torch.zeros(4)) for one in edges]
    bootstrap = Bootstrap(list(map(str, range(12))))
    drawn = np.repeat(range(12), bootstrap.weights[1].astype(int))
    scorer = COCOeval(
        *(_as_coco([one[n] for n in drawn], [0, 1]) for one in (truths, found)), "bbox"
    )
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    ours = list(average_precision(truths, found, "ab", bootstrap))[:2]
    assert [one.resamples[0] for one in ours] == pytest.approx(scorer.stats[:2], abs=1e-6)
