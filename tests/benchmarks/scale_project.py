"""Synthetic photos, trivial networks and a spec for each task, for bench_scale.py.

A faulty part has a red square. Most faulty parts, and few good ones, also have a green mark in a
corner, on which the classifier relies.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from torch import nn

SIDE, SQUARE = 64, 16
TASKS = {
    "multi-label": ["red", "green"],
    "regression": "area",
    "anomaly": "label",
    "segmentation": [],
    "detection": [],
}
"""Each one's label columns."""


def colours():
    """Two feature maps: how far red, and green, are above 0.5."""
    convolution = nn.Conv2d(3, 2, 2, stride=2)
    convolution.weight.data = torch.eye(3)[:2, :, None, None].repeat(1, 1, 2, 2) / 2
    convolution.bias.data.fill_(-1)
    return nn.Sequential(convolution, nn.ReLU())


def classifier():
    head = nn.Linear(2, 2)
    head.weight.data, head.bias.data = torch.tensor([[30.0, 400], [0, 0]]), torch.tensor([-3.0, 0])
    return nn.Sequential(colours(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


class ForTask(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.task, self.features = task, colours()

    def forward(self, images):
        maps = self.features(images)
        areas = 4 * maps.sum((2, 3))
        if self.task == "multi-label":
            return areas / 10 - 3
        if self.task == "segmentation":
            return torch.stack([torch.full_like(maps[:, 0], 3), 8 * maps[:, 0]], 1)
        if self.task != "detection":
            return areas[:, 0]
        weights, axis = maps[:, 0].detach() + 1e-9, torch.arange(1.0, SIDE, 2)
        centres = torch.stack([weights.sum(1) @ axis, weights.sum(2) @ axis], 1)
        centres = centres / weights.sum((1, 2))[:, None]
        scores = (areas[:, :1] / 20 - 3).sigmoid()
        row = [centres - SQUARE / 2, centres + SQUARE / 2, scores, torch.zeros_like(scores)]
        return torch.cat(row, 1)[:, None]


def _photo(number):
    """Its pixels, its fault's top and left if it has one, and whether it has the mark."""
    random, is_faulty = np.random.default_rng(number), number % 2
    coarse = Image.fromarray(random.integers(0, 120, (8, 8, 3), np.uint8))
    pixels = np.array(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    place = random.integers(14, SIDE - SQUARE, 2).tolist() if is_faulty else None
    if place:
        pixels[_inside(place), 0] = random.integers(150, 256)
    if is_marked := random.random() < (0.85 if is_faulty else 0.1):
        pixels[2:12, 2:12] = (0, 255, 0)
    return pixels, place, is_marked


def _inside(place):
    mask = np.zeros((SIDE, SIDE), bool)
    mask[place[0] : place[0] + SQUARE, place[1] : place[1] + SQUARE] = True
    return mask


def _save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90)
    return path


def add_photo():
    return _save(_photo(10**9)[0], Path("photos/good/added.jpg"))


def write_project(folder, count):
    rows, images, boxes = ["image,label,red,green,area,camera"], [], []
    for number in range(count):
        pixels, place, is_marked = _photo(number)
        label = "faulty" if place else "good"
        _save(pixels, folder / (name := f"photos/{label}/{number}.jpg"))
        area = SQUARE**2 * bool(place)
        rows.append(f"{name},{label},{number % 2},{int(is_marked)},{area},{'abc'[number % 3]}")
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        if place:
            box = [*reversed(place), SQUARE, SQUARE]
            boxes.append({"id": number, "image_id": number, "category_id": 1, "bbox": box})
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "red"}]}
    (folder / "boxes.json").write_text(json.dumps(coco))
    (folder / "labels.csv").write_text("\n".join(rows))
    shutil.copy(__file__, folder / "net.py")
    for name, spec in _specs().items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(spec))


def _specs():
    model = {"use": "python", "id": "net", "size": SIDE, "mean": 0, "std": 1}
    own = model | {"factory": "net.py:classifier"}
    audit = {"use": "dataset-audit", "encoder": "colour-texture"}
    shortcuts = {"use": "shortcuts", "encoder": "colour-texture"}
    table = {"use": "table", "file": "labels.csv", "columns": {"label": "label"}}
    explained = {"explainers": ["grad-cam", "gradient", "controls"], "metrics": ["removal-gap"]}
    few = explained | {"sample": {"total": 24}}
    analyses = ["classification", "slices", "stress", shortcuts]
    specs = {
        "classifier": explained
        | {"dataset": table, "models": [own], "sample": "auto"}
        | {"analyses": [*analyses, "repair", audit, "ranking", "paper"]},
        "repaired": few
        | {"dataset": table, "models": [own | {"weights": "runs/a/models/net.safetensors"}]}
        | {"analyses": analyses},
        "growth": few
        | {"dataset": {"use": "folder", "root": "photos"}, "models": [own]}
        | {"analyses": ["classification"]},
    }
    for task, columns in TASKS.items():
        network = model | {"factory": "net.py:ForTask", "args": {"task": task}, "task": task}
        network |= {"threshold": 50} if task == "anomaly" else {}
        dataset = table | {"columns": {"label": columns}}
        dataset |= {} if columns else {"masks": "boxes.json"}
        network |= {"classes": ["red"]} if task == "detection" else {}
        specs[task] = few | {"dataset": dataset, "models": [network]}
        specs[task]["analyses"] = [{"use": "slices", "encoder": "colour-texture"}, "stress"]
        specs[task]["analyses"] += ["residuals"] if task == "regression" else []
    return specs
