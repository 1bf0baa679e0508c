"""A one-logit detector on the ELPV solar cells, against plain scikit-learn.

python tests/benchmarks/bench_release.py FOLDER OUT

FOLDER holds labels.csv, with the columns image, label (defect or ok) and cell_type. The detector is
a logistic regression on frozen EfficientNet features. It is trained and tested once on all cells,
and once on a biased mix: defects of one cell type, and good cells of the other.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import stats
from scipy.ndimage import gaussian_filter
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torchvision import transforms

import xaibench
from xaibench.report.terminal import show_summary
from xaibench_standard.report.writer import StandardWriter

ARCH, SIDE, THRESHOLD, RECALL, CONFIDENCE = "efficientnet_b0.ra_in1k", 96, 0.18, 0.9, 0.9


def blurred(picture, sigma):
    """By σ pixels at the model's size."""
    width = sigma * picture.width / SIDE
    pixels = gaussian_filter(np.array(picture, float), width, axes=(0, 1))
    return Image.fromarray(pixels.round().astype(np.uint8))


def features_of(files, network, blur=0):
    prepare = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor()])
    images = torch.stack(
        [prepare(blurred(Image.open(file).convert("RGB"), blur)) for file in files]
    )
    with torch.no_grad():
        maps = map(network.forward_features, ((images - 0.5) / 0.25).split(32))
        return torch.cat([network.forward_head(one, pre_logits=True) for one in maps]).numpy()


def audit(name, table, features, network, root, out, *analyses):
    """The run, and the table with scikit-learn's own probabilities."""
    training = table[table["split"] == "train"]
    head = LogisticRegression(C=0.02, max_iter=500)
    head.fit(features[training.index], training["label"] == "defect")
    network.classifier.weight.data = torch.tensor(head.coef_).float()
    network.classifier.bias.data = torch.tensor(head.intercept_).float()
    save_file(network.state_dict(), out / f"{name}.safetensors")
    table.to_csv(out / f"{name}.csv", index=False)
    model = {"use": "python", "id": "detector", "factory": "timm:create_model", "size": SIDE}
    model |= {"args": {"model_name": ARCH, "num_classes": 1}, "mean": 0.5, "std": 0.25}
    model |= {"weights": out / f"{name}.safetensors", "classes": ["ok", "defect"]}
    spec = {
        "dataset": {"use": "table", "file": out / f"{name}.csv", "root": root},
        "models": [model | {"threshold": THRESHOLD}],
        "analyses": [{"use": "classification", "recall": RECALL}, "slices", *analyses],
        "require": [
            {"recall": 0.8, "class": "defect"},
            {"recall": 0.8, "class": "defect", "slice": "cell_type"},
            {"findings": "confounder"},
        ],
    }
    show_summary(run := xaibench.run(spec, out / name), StandardWriter())
    return run, table.assign(chance=head.predict_proba(features[table.index])[:, 1])


def check_figures(run, table):
    validation, test = (table[table["split"] == part] for part in ("val", "test"))
    truth, chance = test["label"] == "defect", test["chance"]
    _, recalls, limits = metrics.roc_curve(
        validation["label"] == "defect", validation["chance"], drop_intermediate=False
    )
    defects = (validation["label"] == "defect").sum()
    escapes = stats.binom.ppf(1 - CONFIDENCE, defects, 1 - RECALL) - 1
    in_use, proposed = run.tables["operating-point"].itertuples()
    pairs = {
        "ROC AUC": (in_use.roc_auc, metrics.roc_auc_score(truth, chance)),
        "AP": (in_use.average_precision, metrics.average_precision_score(truth, chance)),
        "Brier": (run.tables["calibration"]["brier"][0], metrics.brier_score_loss(truth, chance)),
        "threshold": (
            proposed.threshold,
            limits[np.argmax(recalls >= (defects - escapes) / defects)],
        ),
    }
    for row in (in_use, proposed):
        flagged = chance >= row.threshold
        (_, rejects), (escapes, _) = metrics.confusion_matrix(truth, flagged, normalize="true")
        pairs[f"escapes at {row.threshold}"] = (row.escapes, escapes)
        pairs[f"false rejects at {row.threshold}"] = (row.false_rejects, rejects)
        precision = metrics.precision_score(truth, flagged)
        pairs[f"precision at {row.threshold}"] = (row.precision, precision)
    slices = run.tables["slices"].set_index(["value", "class"])["accuracy"].to_dict()
    for cell_type, rows in test.groupby("cell_type"):
        said = np.where(rows["chance"] >= THRESHOLD, "defect", "ok")
        recalls = metrics.recall_score(rows["label"], said, average=None)
        for label, recall in zip(["defect", "ok"], recalls, strict=True):
            pairs[f"recall of {label} on {cell_type}"] = (slices[cell_type, label], recall)
    print(pd.DataFrame(pairs, ["xaibench", "scikit-learn"]).T.to_string(float_format="%.5f"))


def check_blur(run, table, network, root):
    good = table.query("split == 'test' and label == 'ok'")
    features = features_of([root / name for name in good["image"]], network, blur=1)
    with torch.no_grad():
        chance = network.classifier(torch.from_numpy(features)).sigmoid().numpy()
    print(run.tables["stress-by-class"].query("level == 1").to_string())
    rates = (good["chance"] >= THRESHOLD).mean(), (chance >= THRESHOLD).mean()
    print("Plainly, one pixel of blur takes the false rejects from {:.1%} to {:.1%}".format(*rates))


if __name__ == "__main__":
    root, out = (Path(argument).absolute() for argument in sys.argv[1:])
    out.mkdir(exist_ok=True)
    table = pd.read_csv(root / "labels.csv")
    parts = np.random.default_rng(0).choice(
        ["train", "val", "test"], len(table), p=[0.4, 0.15, 0.45]
    )
    table["split"] = parts
    network = timm.create_model(ARCH, pretrained=True, num_classes=1).eval()
    features = features_of([root / name for name in table["image"]], network)
    blur = {"use": "stress", "conditions": ["blur"]}
    results = audit("all", table, features, network, root, out, blur)
    check_figures(*results)
    check_blur(*results, network, root)
    is_usual = (table["label"] == "defect") == (table["cell_type"] == "mono")
    audit("biased", table[is_usual], features, network, root, out)
