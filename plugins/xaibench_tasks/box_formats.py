"""Reading detectors' outputs as N×detections×(4 + classes): edges in fractions, then logits."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import FirstPass, Place, Reader, describe_outputs
from xaibench.errors import listing
from xaibench_tasks.labels import is_background
from xaibench_tasks.outputs import ROUNDING, logits_of, only_place

ABSENT_LOGIT = -16.0
"""The logit of what isn't there: just under that of float32's least probability."""
_MOST_DETECTIONS, _MOST_CANDIDATES = 300, 3000
"""Detections per image, as most libraries keep; and the rows that suppression looks at."""
# A network that numbers its classes without naming them gets as many as COCO's ids need.
_UNNAMED_CLASSES = 91
# Boxes may reach past the image, but a value beyond this is in pixels.
_LARGEST_FRACTION = 2
_KEYS = ("boxes", "scores", "labels")

Layout = Literal["classes", "objectness", "final"]
"""What follows a row's box: each class's probability, those after an objectness, or one score
and its class."""


@dataclass(frozen=True)
class ListReader(Reader):
    """torchvision's: for each image, boxes in pixels with their scores and labels."""

    size: tuple[int, int] = (1, 1)

    def read(self, tensors: dict[Place, Tensor], count: int) -> Tensor:
        rows = []
        for image in range(count):
            boxes, scores, labels = (
                tensors[key][image] if key in tensors else tensors[f"{image}.{key}"]
                for key in _KEYS
            )
            edges = boxes.reshape(-1, 4) / boxes.new_tensor(self.size[::-1] * 2)
            rows.append(_best(_rows(edges, scores, labels, len(self.classes))))
        return torch.stack(rows)


@dataclass(frozen=True)
class QueryReader(Reader):
    """Hugging Face's: each query's logits, and its box as centre and size in fractions."""

    has_no_object: bool = True
    """Whether a softmax runs over the classes and a last output for no object, as in DETR."""

    def read(self, tensors: dict[Place, Tensor], count: int) -> Tensor:
        logits = tensors[self.place]
        if self.has_no_object:
            # log p − log(1 − p), where the likeliest class's 1 − p is summed from the others.
            logs = logits.log_softmax(2)
            is_top = torch.zeros_like(logs, dtype=torch.bool).scatter(2, logs.argmax(2, True), True)
            others = logs.masked_fill(is_top, -torch.inf)
            rest = others.logsumexp(2, True).where(is_top, torch.log1p(-others.exp()))
            logits = (logs - rest)[..., :-1]
        return torch.cat([_edges(tensors["pred_boxes"]), logits], dim=2)


@dataclass(frozen=True)
class YoloReader(Reader):
    """A row or column for each candidate: its box, and then probabilities."""

    layout: Layout = "classes"
    is_transposed: bool = False
    scale: tuple[int, int] = (1, 1)
    """The height and width in the boxes' unit."""
    overlap: float = 1

    def read(self, tensors: dict[Place, Tensor], count: int) -> Tensor:
        table = tensors[self.place].mT if self.is_transposed else tensors[self.place]
        boxes, rest = table[..., :4] / table.new_tensor(self.scale[::-1] * 2), table[..., 4:]
        if self.layout == "final":
            images = zip(boxes, rest[..., 0], rest[..., 1], strict=True)
            return torch.stack([_best(_rows(*image, len(self.classes))) for image in images])
        probabilities = rest[..., :1] * rest[..., 1:] if self.layout == "objectness" else rest
        return torch.stack(list(map(self._suppressed, _edges(boxes), probabilities)))

    def _suppressed(self, edges: Tensor, probabilities: Tensor) -> Tensor:
        from torchvision.ops import batched_nms

        scores, labels = probabilities.detach().cpu().float().max(1)
        top = scores.argsort(descending=True, stable=True)[:_MOST_CANDIDATES]
        boxes = edges.detach().cpu().float()[top]
        kept = top[batched_nms(boxes, scores[top], labels[top], self.overlap)][:_MOST_DETECTIONS]
        return _best(torch.cat([edges[kept], logits_of(probabilities[kept])], dim=1))


def _edges(boxes: Tensor) -> Tensor:
    centres, sides = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)


def _rows(edges: Tensor, scores: Tensor, labels: Tensor, classes: int) -> Tensor:
    if len(labels) and labels.max() >= classes:
        raise xaibench.InputError(
            f"The network gives the label {int(labels.max())}, and has {classes} classes. List all "
            "under `classes`, each at its label's position: torchvision's 0 is the background.",
            ("classes",),
        )
    is_own = labels[:, None] == torch.arange(classes, device=labels.device)
    return torch.cat([edges, logits_of(scores)[:, None].where(is_own, ABSENT_LOGIT)], dim=1)


def _best(rows: Tensor) -> Tensor:
    """A fixed number of them, the most confident first."""
    rows = rows[rows[:, 4:].amax(1).argsort(descending=True, stable=True)[:_MOST_DETECTIONS]]
    empty = rows.new_full((_MOST_DETECTIONS - len(rows), rows.shape[1]), ABSENT_LOGIT)
    empty[:, :4] = 0
    return torch.cat([rows, empty])


def box_reader(network: xaibench.Network, first_pass: FirstPass, overlap: float) -> Reader:
    outputs, names = first_pass.outputs, list(network.classes or ())
    if any(all(f"{start}{key}" in outputs for key in _KEYS) for start in ("0.", "")):
        names = _list_classes(network, names)
        return ListReader(None, network.preprocessing.size, classes=tuple(names))
    place: Place = next((key for key in ("logits", "pred_logits") if key in outputs), None)
    if place and "pred_boxes" in outputs:
        width = outputs[place].shape[2]
        # A model from transformers knows; other ones are taken for a DETR, unless the names say.
        own = [name for name in names if not is_background(name)]
        count = getattr(getattr(network.module, "config", None), "num_labels", None)
        count = count or (width if len(own) == width else width - 1)
        return QueryReader(place, width > count, classes=_names(names, count))
    place = only_place(
        network, first_pass, lambda one: one.ndim == 3, "boxes with scores", ("output0",)
    )
    return _yolo_reader(network, first_pass, place, overlap)


def _list_classes(network: xaibench.Network, names: list[str]) -> list[str]:
    """torchvision's detectors count a background, which people often leave out of the names."""
    layers = dict(network.module.named_modules())
    count = getattr(layers.get("head.classification_head"), "num_classes", None)
    count = getattr(layers.get("roi_heads.box_predictor.cls_score"), "out_features", count)
    if count and len(names) == count - 1 and not (names and is_background(names[0])):
        return ["background", *names]
    return names or list(map(str, range(count or _UNNAMED_CLASSES)))


def _names(given: list[str], count: int) -> tuple[str, ...]:
    if len(given) == count + 1 and is_background(given[0]):
        return tuple(given[1:])
    if given and len(given) != count:
        raise xaibench.InputError(
            f"The network has {count} classes, but the classes are {listing(given)}. List its own, "
            "in output order, under `classes`.",
            ("classes",),
        )
    return tuple(given or map(str, range(count)))


def _yolo_reader(
    network: xaibench.Network, first_pass: FirstPass, place: Place, overlap: float
) -> YoloReader:
    table, names = first_pass.outputs[place], list(network.classes or ())
    own = len([name for name in names if not is_background(name)])

    def has_scores(rows: Tensor) -> bool:
        return rows.shape[2] > 4 and not ((rows[..., 4:] - 0.5).abs() > 0.5 + ROUNDING).any()

    last = table[..., -1]
    is_final = table.shape[2] == 6 and table.shape[1] <= _MOST_DETECTIONS and not (last % 1).any()
    layout: Layout = "classes"
    is_transposed = has_scores(table.mT) and (table.shape[1] == own + 4 or not has_scores(table))
    rows = table.mT if is_transposed else table
    if is_final and not is_transposed and has_scores(table[..., :5]):
        layout, count = "final", own or _UNNAMED_CLASSES
    elif not has_scores(rows):
        raise xaibench.InputError(
            f"The network's output is in no known form for boxes. It returned "
            f"{describe_outputs(first_pass.outputs)}. Give the model a `postprocess` function that "
            "returns, for each image, a dict of boxes, scores and labels."
        )
    elif is_transposed or rows.shape[2] in (own + 4, 5):
        count = rows.shape[2] - 4
    else:
        layout, count = "objectness", rows.shape[2] - 5
    in_pixels = rows[..., :4].max() > _LARGEST_FRACTION or layout == "final"
    scale = network.preprocessing.size if in_pixels else (1, 1)
    return YoloReader(place, layout, is_transposed, scale, overlap, classes=_names(names, count))
