"""COCO's average precision. pycocotools matches the boxes once, for all resamples of the photos."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xaibench.contracts import Measure
from xaibench_tasks.boxes import Boxes
from xaibench_tasks.measures import Bootstrap, class_mean

# COCO's settings: the recalls at which precision is read, and the most detections per photo.
_RECALLS = np.linspace(0, 1, 101)
_MOST_DETECTIONS = 100


def average_precision(
    truths: Sequence[Boxes],
    detections: Sequence[Boxes],
    classes: Sequence[str],
    bootstrap: Bootstrap,
) -> Iterator[Measure]:
    """Overall, and for each class that has an object."""
    present = sorted({label for truth in truths for label in truth.labels.tolist()})
    if not present:
        return
    matches = _matches(truths, detections, present)
    areas = {index: _areas(matches[index], bootstrap.weights) for index in present}
    has_objects = np.array([len(truth.labels) > 0 for truth in truths])
    means = {
        "mAP": class_mean([area.mean(0) for area in areas.values()]),
        "mAP50": class_mean([area[0] for area in areas.values()]),
    }
    for name, values in means.items():
        if not np.isnan(values[0]):  # as it is where all objects are crowds
            yield bootstrap.measure(name, values, used=has_objects)
    for index, area in areas.items():
        has_class = np.array([index in truth.labels for truth in truths])
        yield bootstrap.measure("AP", area.mean(0), classes[index], used=has_class)


def _matches(
    truths: Sequence[Boxes], detections: Sequence[Boxes], present: list[int]
) -> dict[int, list[dict[str, Any]]]:
    """By class: pycocotools's record of each photo that has an object or a detection of it."""
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(_as_coco(truths, present), _as_coco(detections, present), "bbox")
        scorer.params.areaRng, scorer.params.maxDets = [[0, math.inf]], [_MOST_DETECTIONS]
        scorer.evaluate()
    by_class: dict[int, list[dict[str, Any]]] = {index: [] for index in present}
    for record in filter(None, scorer.evalImgs):
        by_class[record["category_id"]].append(record)
    return by_class


def _areas(records: list[dict[str, Any]], weights: np.ndarray) -> np.ndarray:
    """IoU thresholds × samples: the area under one class's precision-recall curve."""
    order = np.argsort(-np.concatenate([one["dtScores"] for one in records]), kind="stable")
    is_matched, is_ignored = (
        np.hstack([one[key] for one in records]).astype(bool)[:, order]
        for key in ("dtMatches", "dtIgnore")
    )
    photos = [one["image_id"] for one in records]
    objects = [np.count_nonzero(one["gtIgnore"] == 0) for one in records]
    detected_on = np.repeat(photos, [len(one["dtScores"]) for one in records])[order]
    areas = []
    for sample in weights:
        tries, total = sample[detected_on] * ~is_ignored, sample[photos] @ objects
        hits = (tries * is_matched).cumsum(1)
        precisions = hits / tries.cumsum(1).clip(min=1)
        areas.append([_area(*curve, total) for curve in zip(hits, precisions, strict=True)])
    return np.transpose(areas)


def _area(hits: np.ndarray, precisions: np.ndarray, objects: float) -> float:
    """At each of COCO's recalls, the best precision that reaches it; 0 if none does."""
    if not objects:
        return math.nan
    best = np.maximum.accumulate(np.append(precisions, 0)[::-1])[::-1]
    return float(best[np.searchsorted(hits / objects, _RECALLS)].mean())


def _as_coco(photos: Sequence[Boxes], categories: list[int]) -> Any:
    from pycocotools.coco import COCO

    entries: list[dict[str, Any]] = []
    for image, boxes in enumerate(photos):
        fields = (boxes.edges, boxes.labels, boxes.scores, boxes.is_crowd)
        for edges, label, score, is_crowd in zip(*(one.tolist() for one in fields), strict=True):
            width, height = max(0, edges[2] - edges[0]), max(0, edges[3] - edges[1])
            entry = {"id": len(entries) + 1, "image_id": image, "category_id": label}
            entry |= {"bbox": [*edges[:2], width, height], "area": width * height}
            entries.append(entry | {"score": score, "iscrowd": int(is_crowd)})
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(photos))],
        "categories": [{"id": label} for label in categories],
        "annotations": entries,
    }
    coco.createIndex()
    return coco
