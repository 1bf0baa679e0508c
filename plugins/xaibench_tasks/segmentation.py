"""A class for each pixel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL.Image import Image
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Prediction, Reader, Target
from xaibench_tasks import drawing, labels
from xaibench_tasks.measures import Bootstrap, class_mean
from xaibench_tasks.outputs import scores_in
from xaibench_tasks.segment_maps import map_reader, true_segments
from xaibench_tasks.thresholded import Thresholded

_SAME_REGION = 0.5
"""The IoU from which two regions count as one, as in Pascal VOC and panoptic quality."""
_SPECK = 0.001
"""The share of an image below which pixels come and go with any noise: 7×7 of 224×224."""
_PROBABILITY_SCALE = 10_000
"""Probabilities are stored as whole numbers up to this."""


class Segmentation(Thresholded):
    """Each pixel has one class. A map explains a class's mean logit over its predicted region."""

    name = "segmentation"
    is_spatial = True
    controls = ("own-region",)
    measures = dict.fromkeys(["foreground IoU", "mean IoU", "IoU", "precision", "recall"], "higher")
    terms = {
        "IoU": "The overlap of the predicted and the true region, as a share of their union.",
    }
    error_name = "1 − IoU"
    background: NonNegativeInt | None = 0
    """The index of the class that is no finding, and isn't explained by default."""
    least_pixels: PositiveInt = 1
    """How many pixels a class needs, at the model's size, to count as found on a photo."""

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        if any(item.marked is not None for item in items):
            return labels.with_marked_classes(items)
        # As in MVTec's layout, the class of the good parts needs no masks.
        masked = {item.label for item in items if item.mask}
        return [
            replace(item, marked=()) if masked and item.label not in {*masked, None} else item
            for item in items
        ]

    def classes(self, items: Iterable[xaibench.Item]) -> list[str]:
        return labels.annotated_classes(items)

    def check_labels(self, labels: Sequence[str], classes: Sequence[str]) -> None:
        """Folders needn't be classes of the model, as the masks are its labels."""

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        return map_reader(network, first_pass)

    def recognises(self, first_pass: FirstPass, items: Sequence[xaibench.Item]) -> bool:
        def is_map(output: Tensor) -> bool:
            """The first pass is on a square image."""
            return output.ndim in (3, 4) and output.shape[-1] == output.shape[-2] > 1

        return any(map(is_map, first_pass.outputs.values())) and not scores_in(first_pass)

    def check(self, classes: Sequence[str]) -> None:
        super().check(classes)
        if self.threshold is not None and len(classes) != 2:
            message = (
                f"A threshold is for one class and its background, not {len(classes)} classes."
            )
            raise xaibench.InputError(message, ("threshold",))

    def condensed(self, outputs: Tensor) -> Tensor:
        """2×H×W whole numbers: each pixel's class, and its probability times 10,000."""
        if not outputs.is_floating_point():
            return outputs
        probabilities = outputs.detach().cpu().softmax(0)
        chosen = probabilities.max(0).indices
        if self.threshold is not None:
            chosen = (probabilities[1] >= self.threshold).long()
        certainty = probabilities.gather(0, chosen[None])[0] * _PROBABILITY_SCALE
        return torch.stack([chosen, certainty.round()]).short()

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        """Its confidence is the mean probability over what it found, or else over the photo."""
        segments, certainty = self.condensed(outputs)
        areas = segments.flatten().bincount()
        found = [int(index) for index in areas.argsort(descending=True, stable=True)]
        found = [n for n in found if areas[n] >= self.least_pixels and n != self.background]
        inside = certainty[torch.isin(segments, segments.new_tensor(found))] if found else certainty
        names = labels.joined(classes[index] for index in found)
        return Decision(names, float(inside.double().mean()) / _PROBABILITY_SCALE, tuple(found))

    def is_correct(self, decision: Decision, item: xaibench.Item) -> None:
        return None

    def targets(self, outputs: Tensor, classes: Sequence[int]) -> list[Target]:
        segments = self.condensed(outputs)[0]
        return [Target(index, segments == index) for index in classes if (segments == index).any()]

    def focus(self, outputs: Tensor, target: Target) -> Tensor:
        region = target.detail.to(outputs.device).flatten().nonzero()[:, 0]
        return outputs.flatten(2).index_select(2, region).mean(2)

    def log_odds(self, logits: Tensor, index: int) -> Tensor:
        return logits[:, index] - _other_classes(logits, index).logsumexp(1)

    def margin(self, logits: Tensor, index: int) -> Tensor:
        needed = self.least_logit if index == 1 else -self.least_logit
        return logits[:, index] - _other_classes(logits, index).amax(1) - needed

    def can_be_found(self, index: int, classes: Sequence[str]) -> bool:
        return index != self.background

    def presence(self, index: int, outputs: Tensor) -> Tensor:
        margins = self.margin(outputs, index).flatten(1)
        return margins.topk(min(self.least_pixels, margins.shape[1])).values[:, -1]

    def shows(
        self,
        index: int,
        classes: Sequence[str],
        item: xaibench.Item,
        photo: Callable[[], xaibench.Photo],
    ) -> bool | None:
        truth = true_segments(item, photo(), classes)
        return None if truth is None else bool((truth == index).any())

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        first, second = (self.condensed(outputs)[0].long() for outputs in (before, after))
        counts = _counts(first, second, len(classes))
        if has_moved:
            counts[0] = counts[1:].min(0)
        shared, either = counts[0], counts[1] + counts[2] - counts[0]
        is_different = either - shared >= max(self.least_pixels, _SPECK * first.numel())
        is_different &= shared < _SAME_REGION * either
        return any(index != self.background for index in np.flatnonzero(is_different))

    def error(self, prediction: Prediction) -> float | None:
        counts = self._against_truth(prediction)
        return None if counts is None else 1 - self._overlap(counts)

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        pairs = [(one.group, self._against_truth(one)) for one in predictions]
        if not (known := [(group, counts) for group, counts in pairs if counts is not None]):
            return
        bootstrap = Bootstrap([group for group, _ in known])
        shared, true, said = np.stack([counts for _, counts in known], axis=2)
        either = true + said - shared
        occurring = np.flatnonzero(either.any(1)).tolist()
        overlaps = {index: bootstrap.ratios(shared[index], either[index]) for index in occurring}
        yield bootstrap.measure("mean IoU", class_mean(list(overlaps.values())))
        if self.background is not None:  # whose IoU is nearly 1 wherever faults are small
            others = [index for index in occurring if index != self.background]
            foreground = class_mean([overlaps[index] for index in others])
            yield bootstrap.measure("foreground IoU", foreground, used=either[others].any(0))
        yield Measure("photos with masks", len(known))
        for index in occurring:
            for name, whole in {"IoU": either, "precision": said, "recall": true}.items():
                values = bootstrap.ratios(shared[index], whole[index])
                label = predictions[0].classes[index]
                yield bootstrap.measure(name, values, label, used=whole[index] > 0)

    def draw(self, picture: Image, outputs: Tensor, classes: Sequence[str]) -> Image:
        targets = self.targets(outputs, self.decide(outputs, classes).classes)
        captions = classes if len(classes) > 2 else ["", ""]
        return drawing.with_regions(
            picture, [(t.index, captions[t.index], t.detail) for t in targets]
        )

    def _against_truth(self, prediction: Prediction) -> np.ndarray | None:
        """At the photo's own size, where what a crop hid from the model counts as class 0."""
        truth = true_segments(prediction.item, prediction.photo(), prediction.classes)
        if truth is None:
            return None
        segments = self.condensed(prediction.outputs())[0]
        said, best = torch.zeros_like(truth), torch.zeros(truth.shape)
        for index in segments.unique().tolist():
            cover = prediction.preprocessing.unfit_map((segments == index).float(), truth)
            said, best = said.masked_fill(cover > best, index), best.maximum(cover)
        return _counts(truth[truth >= 0], said[truth >= 0], len(prediction.classes))

    def _overlap(self, counts: np.ndarray) -> float:
        """The IoU of all classes but the background together; 1 where neither side has any."""
        kept = counts if self.background is None else np.delete(counts, self.background, axis=1)
        shared, first, second = kept.sum(1)
        return float(shared / (first + second - shared)) if first + second else 1.0


def _other_classes(logits: Tensor, index: int) -> Tensor:
    return torch.cat([logits[:, :index], logits[:, index + 1 :]], dim=1)


def _counts(first: Tensor, second: Tensor, classes: int) -> np.ndarray:
    """3×classes: the pixels that both give a class, and those that each does."""
    parts = (first[first == second], first, second)
    return torch.stack([part.flatten().bincount(minlength=classes) for part in parts]).numpy()
