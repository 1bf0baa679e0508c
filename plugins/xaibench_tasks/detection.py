"""Boxes around objects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL.Image import Image
from pydantic import Field
from torch import Tensor
from torch.nn.functional import logsigmoid

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Prediction, Reader, Target
from xaibench_tasks import drawing, labels
from xaibench_tasks.average_precision import average_precision
from xaibench_tasks.box_formats import ABSENT_LOGIT, box_reader
from xaibench_tasks.boxes import Boxes, match_counts, mismatch, overlaps
from xaibench_tasks.measures import Bootstrap
from xaibench_tasks.thresholded import Thresholded

_MOST_UNMATCHED = 0.25
"""The share of unmatched boxes over which a decision has changed: one new box beside one old one
is a change, and one lost of three is none."""
# An IoU this close to 1 is taken as 1. Another batch size moves a box by less, and that would
# lower a saturated logit.
_SAME_BOX = 1e-4


class Detection(Thresholded):
    """Boxes with classes. A map explains one detection, by default the most confident.

    On a changed photo its score is the highest IoU with it times probability of its class, as in
    D-RISE. Gradients follow the probability, and not the box.
    """

    name = "detection"
    is_spatial = True
    controls = ("own-box",)
    measures = dict.fromkeys(["mAP", "mAP50", "AP", "precision", "recall"], "higher")
    terms = {
        "AP": "A class's precision, averaged over all thresholds. 1 is best.",
        "mAP": "The classes' mean AP, averaged over how closely a box must fit, from 50% to 95%.",
        "mAP50": "The classes' mean AP, where a box must overlap the true one by half.",
    }
    error_name = "share of missed and false boxes"
    overlap: float = Field(0.7, gt=0, le=1)
    """For YOLO's raw outputs: the IoU with a likelier box of its class over which a box goes."""

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        return labels.with_marked_classes(items)

    def classes(self, items: Iterable[xaibench.Item]) -> list[str]:
        return labels.annotated_classes(items)

    def check_labels(self, labels: Sequence[str], classes: Sequence[str]) -> None:
        super().check_labels([name for name in labels if _index(name, classes) is None], classes)

    def true_classes(self, item: xaibench.Item, classes: Sequence[str]) -> tuple[int, ...]:
        indices = (_index(name, classes) for name in item.marked or ())
        return tuple(index for index in indices if index is not None)

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        return box_reader(network, first_pass, self.overlap)

    def recognises(self, first_pass: FirstPass, items: Sequence[xaibench.Item]) -> bool:
        """Boxes by that name; or one table, which unlike a map of a square image isn't square."""
        first, *others = first_pass.outputs.values()
        is_table = first.ndim == 3 and 1 < min(first.shape[1:]) < max(first.shape[1:])
        has_boxes = any(str(place).endswith("boxes") for place in first_pass.outputs)
        return has_boxes or (is_table and not others)

    def can_be_found(self, index: int, classes: Sequence[str]) -> bool:
        return not labels.is_background(classes[index])

    def presence(self, index: int, outputs: Tensor) -> Tensor:
        logits = outputs[..., 4:]
        own = logits.where(logits.argmax(2, keepdim=True) == index, ABSENT_LOGIT)
        return self.margin(own.amax(1), index)

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        """Its confidence is the highest score, or the chance that no box is right."""
        found, best = self._found(outputs), float(outputs[:, 4:].max().double().sigmoid())
        names = labels.joined(classes[index] for index in found.labels.tolist())
        return Decision(names, best if names else 1 - best, tuple(found.labels[:1]))

    def is_correct(self, decision: Decision, item: xaibench.Item) -> None:
        return None

    def targets(self, outputs: Tensor, classes: Sequence[int]) -> list[Target]:
        found = self._found(outputs)
        best = {index: found.edges[found.labels == index][:1].tolist() for index in classes}
        return [Target(index, edges[0]) for index, edges in best.items() if edges]

    def focus(self, outputs: Tensor, target: Target) -> Tensor:
        edges, logits = outputs[..., :4].detach(), outputs[..., 4:]
        overlap = overlaps(edges, edges.new_tensor(target.detail))[..., None]
        overlap = overlap.where(overlap < 1 - _SAME_BOX, 1).clamp(min=torch.finfo(edges.dtype).tiny)
        # The logit of IoU × p, in a form that is exact where p saturates.
        against = torch.logaddexp(torch.log1p(-overlap), overlap.log() + logsigmoid(-logits))
        return (overlap.log() + logsigmoid(logits) - against).amax(1).clamp(min=ABSENT_LOGIT)

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        counts = match_counts(self._found(before), self._found(after), len(classes))
        if has_moved:
            counts[0] = counts[1:].min(0)
        return mismatch(counts) > _MOST_UNMATCHED

    def error(self, prediction: Prediction) -> float | None:
        pair = _true_and_found(prediction)
        return None if pair is None else mismatch(self._counts(*pair, prediction.classes))

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        if not (
            known := [(one.group, *pair) for one in predictions if (pair := _true_and_found(one))]
        ):
            return
        groups, truths, detections = zip(*known, strict=True)
        classes, bootstrap = predictions[0].classes, Bootstrap(groups)
        yield from average_precision(truths, detections, classes, bootstrap)
        yield Measure("annotated photos", len(known))
        counts = np.stack([self._counts(true, said, classes) for _, true, said in known], axis=2)
        for index in np.flatnonzero(counts.any((0, 2))).tolist():
            matches, true, said = counts[:, index]
            yield bootstrap.share("precision", matches, said, classes[index])
            yield bootstrap.share("recall", matches, true, classes[index])
        yield Measure("threshold", self.least_probability)

    def draw(self, picture: Image, outputs: Tensor, classes: Sequence[str]) -> Image:
        found = self._found(outputs)
        rows = zip(found.labels.tolist(), found.scores.tolist(), found.edges.tolist(), strict=True)
        boxes = [(index, f"{classes[index]} {score:.2f}", edges) for index, score, edges in rows]
        return drawing.with_boxes(picture, boxes)

    def _found(self, outputs: Tensor) -> Boxes:
        boxes = _detections(outputs)
        return boxes[boxes.scores >= self.least_probability]

    def _counts(self, truth: Boxes, detections: Boxes, classes: Sequence[str]) -> np.ndarray:
        found = detections[detections.scores >= self.least_probability]
        return match_counts(truth, found, len(classes))


def _detections(outputs: Tensor) -> Boxes:
    """Each with its likeliest class."""
    rows = outputs.detach().cpu().double()
    logits, indices = rows[:, 4:].max(1)
    order = logits.argsort(descending=True, stable=True)[: int((logits > ABSENT_LOGIT).sum())]
    is_crowd = torch.zeros(len(rows), dtype=torch.bool)
    return Boxes(rows[:, :4], indices, logits.sigmoid(), is_crowd)[order]


def _index(label: str, classes: Sequence[str]) -> int | None:
    return labels.index_of(label, classes, first=int(labels.is_background(classes[0])))


def _true_and_found(prediction: Prediction) -> tuple[Boxes, Boxes] | None:
    """The true boxes and all detections, in fractions of the photo; None if it isn't annotated."""
    if prediction.item.marked is None:
        return None
    photo, found = prediction.photo(), _detections(prediction.outputs())
    boxes = photo.boxes or ()
    truth = Boxes(
        torch.tensor([box.edges for box in boxes], dtype=torch.float64).reshape(-1, 4),
        torch.tensor([_index(box.label, prediction.classes) for box in boxes], dtype=torch.long),
        torch.ones(len(boxes)),
        torch.tensor([box.is_crowd for box in boxes], dtype=torch.bool),
    )
    edges = prediction.preprocessing.unfit_boxes(found.edges, photo.image)
    return truth, replace(found, edges=edges)
