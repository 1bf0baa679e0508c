"""Synthetic photos of a red and a green square, and a network for each task that finds them."""

import json

import numpy as np
import torch
from torch import nn

from support import save_image

SIDE, SQUARE, CLASSES = 32, 8, ["red", "green"]


def scene(red=None, green=None, strength=1.0, seed=0):
    """Each square is given by its top and left."""
    image = 0.2 + 0.05 * torch.rand(3, SIDE, SIDE, generator=torch.Generator().manual_seed(seed))
    for channel, place in enumerate([red, green]):
        if place is not None:
            image[channel][inside(place)] = 0.5 + strength / 2
    return image


def inside(place):
    mask = torch.zeros(SIDE, SIDE, dtype=torch.bool)
    mask[place[0] : place[0] + SQUARE, place[1] : place[1] + SQUARE] = True
    return mask


class Colours(nn.Module):
    """Two feature maps: how far red, and green, are above 0.5."""

    def __init__(self, probabilities=False):
        super().__init__()
        self.probabilities = probabilities
        self.conv, self.relu = nn.Conv2d(3, 2, 1), nn.ReLU()
        self.conv.weight.data = 2 * torch.eye(3)[:2, :, None, None]
        self.conv.bias.data.fill_(-1)

    def forward(self, images):
        return self.answer(self.relu(self.conv(images)))


class Tagger(Colours):
    def answer(self, features):
        logits = 8 * features.sum((2, 3)) / SQUARE**2 - 3
        return logits.sigmoid() if self.probabilities else logits


class Meter(Colours):
    def answer(self, features):
        return features.sum((2, 3))[:, 0]


class Scorer(Colours):
    def answer(self, features):
        return {
            "pred_score": features.sum((2, 3))[:, 0] / SQUARE**2,
            "anomaly_map": features[:, :1],
        }


class Segmenter(Colours):
    def answer(self, features):
        logits = torch.cat([torch.full_like(features[:, :1], 3), 8 * features], dim=1)
        return {"out": logits.softmax(1) if self.probabilities else logits}


class Detector(Colours):
    """One box for each colour, in the form that a library gives."""

    def __init__(self, form="torchvision"):
        super().__init__()
        self.form = form

    def answer(self, features):
        logits = 8 * features.sum((2, 3)) / SQUARE**2 - 3
        weights, axis = features.detach() + 1e-9, torch.arange(SIDE) + 0.5
        centres = torch.stack([weights.sum(2) @ axis, weights.sum(3) @ axis], 2)
        centres = centres / weights.sum((2, 3))[..., None]
        sized = torch.cat([centres, torch.full_like(centres, SQUARE)], 2)
        edges = torch.cat([centres - SQUARE / 2, centres + SQUARE / 2], 2)
        scores, labels = logits.sigmoid(), torch.arange(2)
        if self.form == "torchvision":
            return [
                {"boxes": box[kept], "scores": score[kept], "labels": labels[kept] + 1}
                for box, score, kept in zip(edges, scores, scores > 0.01, strict=True)
            ]
        if self.form == "detr":
            table = torch.where(torch.eye(2, dtype=torch.bool), logits[..., None], -30)
            return {"logits": nn.functional.pad(table, (0, 1)), "pred_boxes": sized / SIDE}
        if self.form == "yolo-final":
            return torch.cat([edges, scores[..., None], labels.expand_as(scores)[..., None]], 2)
        # Each box comes twice, the second time for suppression to remove.
        table = scores[..., None] * torch.eye(2)
        rows = torch.cat([torch.cat([sized, table * share], 2) for share in (1, 0.9)], 1)
        if self.form == "yolo-5":
            return torch.cat([rows[..., :4], torch.ones_like(rows[..., :1]), rows[..., 4:]], 2)
        return rows.transpose(1, 2)


def write_squares(folder, count=16):
    """Photos with a table, masks of class numbers, and COCO, VOC and YOLO files.

    Some squares are too faint for the networks, and the annotations are a little off.
    """
    random, truths = np.random.default_rng(0), []
    rows, images, annotations = ["image,red,green,tags,area,kind,camera"], [], []
    for kind in ("voc", "yolo"):
        (folder / kind).mkdir(parents=True)
    for number in range(count):
        places = [(int(random.integers(2, 22)), left) for left in (3, 19)]
        places = [place if number >> bit & 1 else None for bit, place in enumerate(places)]
        is_faint = number % 5 == 0 or (count > 16 and number % 5 == 2)
        strength = 0.3 if is_faint else random.uniform(0.6, 1)
        save_image(folder / f"photos/{number:02}.png", scene(*places, strength, number))
        segments, voc, yolo = np.zeros((SIDE, SIDE), np.uint8), "", ""
        for index, place in enumerate(places):
            if place is not None:
                top, left = place[0] + number % 3 % 2, place[1]
                segments[inside((top, left))] = index + 1
                entry = {"id": len(annotations) + 1, "image_id": number, "category_id": index + 1}
                box = {"bbox": [left, top, SQUARE, SQUARE], "area": SQUARE**2, "iscrowd": 0}
                annotations.append(entry | box)
                voc += (
                    f"<object><name>{CLASSES[index]}</name><bndbox><xmin>{left + 1}</xmin><ymin>"
                    f"{top + 1}</ymin><xmax>{left + 8}</xmax><ymax>{top + 8}</ymax></bndbox>"
                    "</object>"
                )
                yolo += f"{index} {(left + 4) / SIDE} {(top + 4) / SIDE} 0.25 0.25\n"
        save_image(folder / f"masks/{number:02}.png", segments)
        (folder / f"voc/{number:02}.xml").write_text(f"<annotation>{voc}</annotation>")
        if yolo:
            (folder / f"yolo/{number:02}.txt").write_text(yolo)
        images.append({"id": number, "file_name": f"{number:02}.png", "width": 32, "height": 32})
        red, green = (int(place is not None) for place in places)
        tags = ";".join(name for name, hot in zip(CLASSES, (red, green), strict=True) if hot)
        cells = [red, green, tags, 64 * red, "stain" if red else "ok", "ab"[is_faint]]
        rows.append(",".join(map(str, [f"photos/{number:02}.png", *cells])))
        truths.append(segments)
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "labels.csv").write_text("\n".join(rows))
    return np.stack(truths)


NETWORKS = {
    "multi-label": Tagger,
    "regression": Meter,
    "anomaly": Scorer,
    "segmentation": Segmenter,
    "detection": Detector,
}
_LABELS = {"multi-label": CLASSES, "regression": "area", "anomaly": "kind"}


def spec(folder, task, dataset=(), model=(), **sections):
    photos = {"use": "table", "file": folder / "labels.csv"}
    photos["columns"] = {"label": _LABELS.get(task, [])}
    photos["masks"] = folder / ("coco.json" if task == "detection" else "masks")
    network = {"use": "python", "id": "net", "factory": f"{__file__}:{NETWORKS[task].__name__}"}
    network |= {"task": task, "size": SIDE, "mean": 0, "std": 1}
    network |= {"threshold": 0.5} if task == "anomaly" else {}
    return {"dataset": photos | dict(dataset), "models": [network | dict(model)], **sections}
