"""Any number of classes per photo."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Prediction, Reader
from xaibench_tasks import labels
from xaibench_tasks.measures import Bootstrap, class_mean, divided, totals_by_score
from xaibench_tasks.outputs import (
    ROUNDING,
    ScoreReader,
    are_probabilities,
    is_row,
    only_place,
    scores_in,
)
from xaibench_tasks.regression import are_values
from xaibench_tasks.thresholded import Thresholded


class MultiLabel(Thresholded):
    """A photo has any number of classes, and each has a sigmoid of its own.

    Each predicted label gets its own maps. A photo counts as right if all its labels are.
    """

    name = "multi-label"
    measures = dict.fromkeys(["mean AP", "AP", "precision", "recall"], "higher")
    terms = {
        "AP": "A class's precision, averaged over all thresholds. 1 is best.",
    }

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        # One column has no other way to say "none" than an empty cell. One-hot columns do.
        labelled_splits = {item.split for item in items if item.label is not None}

        def classes(item: xaibench.Item) -> tuple[str, ...] | None:
            if item.label is not None:
                return labels.split(item.label)
            if item.marked is None and not item.listed and item.split in labelled_splits:
                return ()
            return item.marked

        return labels.with_classes(items, list(map(classes, items)))

    def classes(self, items: Iterable[xaibench.Item]) -> list[str]:
        items = list(items)
        named, listed = super().classes(items), list(items[0].listed if items else ())
        are_columns = set(named) <= set(listed) and "0" not in listed[:1]
        return listed if are_columns else named

    def training_target(self, item: xaibench.Item, classes: Sequence[str]) -> list[float]:
        present = self.true_classes(item, classes)
        return [float(index in present) for index in range(len(classes))]

    def loss(self, outputs: Tensor, targets: Tensor, balance: Tensor | None = None) -> Tensor:
        weight = None
        if balance is not None:
            weight = ((1 - balance).sum(0).clamp(min=1) / balance.sum(0).clamp(min=1)).to(outputs)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            outputs, targets.to(outputs), pos_weight=weight
        )

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        place = only_place(network, first_pass, is_row, "a score for each label")
        return ScoreReader(place, are_probabilities(network, first_pass, place))

    def recognises(self, first_pass: FirstPass, items: Sequence[xaibench.Item]) -> bool:
        rows = {place: one for place, one in scores_in(first_pass).items() if one.shape[1] > 1}
        names = [labels.split(item.label) for item in items if item.label is not None]
        has_several = any(len(own) != 1 for own in names) and not are_values(items)
        return (bool(rows) and has_several) or any(
            first_pass.endings[place] == "squashed"
            and one.max() <= 1
            and one.sum(1).std() > ROUNDING
            for place, one in rows.items()
        )

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        """Its confidence is that of the least certain yes or no."""
        probabilities = outputs.double().sigmoid()
        is_present = probabilities >= self.least_probability
        present = sorted(is_present.nonzero()[:, 0].tolist(), key=lambda index: -outputs[index])
        confidence = float(probabilities.where(is_present, 1 - probabilities).min())
        names = labels.joined(classes[index] for index in present)
        return Decision(names, confidence, tuple(present))

    def is_correct(self, decision: Decision, item: xaibench.Item) -> bool | None:
        if item.label is None:
            return None
        return set(labels.split(decision.predicted)) == set(labels.split(item.label))

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        if not (known := [one for one in predictions if one.item.label is not None]):
            return
        classes, bootstrap = known[0].classes, Bootstrap([one.group for one in known])
        logits = torch.stack([one.outputs() for one in known]).double()
        said = (logits.sigmoid() >= self.least_probability).numpy()
        truth = np.array([self.training_target(one.item, classes) for one in known], bool)
        scores, by_class = logits.nan_to_num().numpy(), []
        for name, true, found, score in zip(classes, truth.T, said.T, scores.T, strict=True):
            by_class.append(_average_precisions(score, true, bootstrap.weights))
            yield bootstrap.share("precision", true & found, found, name)
            yield bootstrap.share("recall", true & found, true, name)
            yield bootstrap.measure("AP", by_class[-1], name, used=true)
        yield bootstrap.measure("mean AP", class_mean(by_class), used=truth.sum(1) > 0)
        yield Measure("threshold", self.least_probability)


def _average_precisions(scores: np.ndarray, is_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Per row of weights: the mean precision at the scores of the true photos."""
    true, everything = (totals_by_score(scores, one) for one in (weights * is_true, weights))
    precisions = divided(true.cumsum(1), everything.cumsum(1))
    return divided(np.nansum(true * precisions, axis=1), true.sum(1))
