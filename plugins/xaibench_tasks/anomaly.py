"""A score for how unlike the good parts a photo is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import (
    Decision,
    FirstPass,
    Measure,
    Prediction,
    Question,
    Reader,
    named_outputs,
)
from xaibench.errors import listing
from xaibench.image import resize
from xaibench_tasks.measures import Bootstrap, divided, totals_by_score
from xaibench_tasks.outputs import ScoreReader, only_place, scores_in
from xaibench_tasks.values import ValueTask, as_text

GOOD, ANOMALY = "good", "anomaly"
_GOOD_NAMES = {
    *("good", "ok", "okay", "normal", "free", "defect-free", "defect_free", "no_defect"),
    *("no-defect", "pass", "clean", "healthy", "nominal", "intact", "negative", "0", "false"),
}


@dataclass(frozen=True)
class PeakReader(ScoreReader):
    """The score of a network that returns only a map: its highest value."""

    def shaped(self, values: Tensor, count: int) -> Tensor:
        return values.reshape(count, -1).amax(1, keepdim=True)


class Anomaly(ValueTask):
    """One score per photo, which is higher for a fault. Maps explain it on every photo.

    From `threshold` on, a photo is an anomaly. Without one, the model makes no decisions.
    """

    name = "anomaly"
    measures = {"AUROC": "higher", "escapes": "lower", "false rejects": "lower", "recall": "higher"}
    terms = {
        "AUROC": "The chance that a faulty part gets a higher score than a good one.",
        "escapes": "The share of the faulty parts that pass.",
        "false rejects": "The share of the good parts that are rejected.",
    }
    good: str | None = None
    """The label of the good parts. By default it is told from names such as good, ok and normal."""

    def is_good(self, label: str) -> bool:
        return label == self.good if self.good else label.casefold() in _GOOD_NAMES

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        names = sorted({item.label for item in items if item.label is not None})
        if names and not any(map(self.is_good, names)):
            raise xaibench.InputError(
                f"Which of {listing(names)} are the good parts? Say so on the model, as in "
                f"`task: {{use: anomaly, good: {names[0]}}}`."
            )
        return items

    def classes_in(self, label: str) -> tuple[str, ...]:
        kind = GOOD if label == GOOD or self.is_good(label) else ANOMALY
        return tuple(dict.fromkeys([label, kind]))

    def classes(self, items: Iterable[xaibench.Item]) -> list[str]:
        return [ANOMALY]

    def check_labels(self, labels: Sequence[str], classes: Sequence[str]) -> None:
        """Any label that isn't good is an anomaly."""

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        def is_score(output: Tensor) -> bool:
            return output[0].numel() == 1

        floats = (
            one for one in first_pass.outputs.values() if one.is_floating_point() and one.ndim
        )
        has_score = network.output is None and any(map(is_score, floats))
        place = only_place(
            network,
            first_pass,
            lambda output: is_score(output) or (is_map(output) and not has_score),
            "one score or one map per image",
            ("pred_score", "score", "anomaly_score", "anomaly_map"),
        )
        kind = ScoreReader if is_score(first_pass.outputs[place]) else PeakReader
        return kind(place, classes=(ANOMALY,))

    def recognises(self, first_pass: FirstPass, items: Sequence[xaibench.Item]) -> bool:
        if any("anomaly" in str(place) for place in first_pass.outputs):
            return True
        if {one.shape[1] for one in scores_in(first_pass).values()} != {1}:
            return False
        # One output and two classes is a classifier, unless it has only seen good parts.
        names = {item.label for item in items if item.label is not None}
        trained_on = {item.label for item in items if item.label and item.split == "train"}
        is_telling = len(names) > 2 or (trained_on and all(map(self.is_good, trained_on)))
        has_good = any(self.is_good(name) and not name.isdigit() for name in names)
        return any(map(is_map, first_pass.outputs.values())) or bool(is_telling and has_good)

    def questions(self, predictions: Sequence[Prediction]) -> Iterator[Question]:
        def truth(item: xaibench.Item, _: Callable[[], xaibench.Photo]) -> bool | None:
            return None if item.label is None else not self.is_good(item.label)

        if self.threshold is None:
            yield from super().questions(predictions)
        else:
            yield Question(0, (GOOD, ANOMALY), lambda outputs: self.margin(outputs, 0), truth, True)

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        """Its confidence is the score."""
        score = float(outputs[0])
        if self.threshold is None:
            return Decision(as_text(outputs), score, (0,))
        return Decision(ANOMALY if score >= self.threshold else GOOD, score, (0,))

    def is_correct(self, decision: Decision, item: xaibench.Item) -> bool | None:
        if item.label is None or self.threshold is None:
            return None
        return decision.predicted == (GOOD if self.is_good(item.label) else ANOMALY)

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        if self.threshold is None:
            return super().has_changed(before, after, classes)
        return (float(before[0]) >= self.threshold) != (float(after[0]) >= self.threshold)

    def margin(self, logits: Tensor, index: int) -> Tensor:
        return logits[:, index] - (self.threshold or 0)

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        if not (known := [one for one in predictions if one.item.label is not None]):
            return
        bootstrap = Bootstrap([one.group for one in known])
        labels = np.array([one.item.label for one in known])
        scores = np.array([float(one.outputs()[0]) for one in known])
        is_good = np.array(list(map(self.is_good, labels)))
        rarer = min(is_good, ~is_good, key=np.count_nonzero)
        yield bootstrap.measure("AUROC", _aurocs(scores, is_good, bootstrap.weights), used=rarer)
        if self.threshold is None:
            return
        is_right = (scores >= self.threshold) != is_good
        yield bootstrap.share("escapes", ~is_right & ~is_good, ~is_good)
        yield bootstrap.share("false rejects", ~is_right & is_good, is_good)
        yield Measure("threshold", self.threshold)
        for name in sorted(set(labels.tolist())):
            yield bootstrap.share("recall", is_right & (labels == name), labels == name, name)


def _aurocs(scores: np.ndarray, is_good: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Per row of weights: the share of pairs in which the faulty part outscores the good one."""
    good, faulty = (totals_by_score(scores, weights * kind) for kind in (is_good, ~is_good))
    outscoring = faulty.cumsum(1) - faulty / 2  # A tie counts half.
    return divided((good * outscoring).sum(1), good.sum(1) * faulty.sum(1))


class AnomalyMap(xaibench.Explainer):
    """The map that an anomaly model returns beside its score, less its lowest value."""

    name = "anomaly-map"
    output: int | str | None = None
    """Its position or key, where the network returns several maps."""

    def explain(self, case: xaibench.Case) -> Tensor:
        if not isinstance(case.model.task, Anomaly):
            raise xaibench.NotApplicable("it is for `task: anomaly`")
        module, image = case.model.module, case.image[None]
        with torch.no_grad():
            given = module.normalise(image.repeat(1 + module.needs_pairs, 1, 1, 1))
            outputs = named_outputs(module.network(given))
        maps = {
            str(place): output
            for place, output in outputs.items()
            if output.is_floating_point() and is_map(output)
        }
        wanted = "anomaly_map" if self.output is None else str(self.output)
        if wanted not in maps and (self.output is not None or len(maps) != 1):
            choice = f"several maps: choose its `output` from {listing(maps)}"
            raise xaibench.NotApplicable(f"the network returns {choice if maps else 'no map'}")
        values = maps.get(wanted, next(iter(maps.values())))[0].squeeze().float()
        values = resize(values, case.model.preprocessing.size)
        return values - values.min()

    def passes(self, size: tuple[int, int]) -> float:
        return 1


def is_map(output: Tensor) -> bool:
    """N×H×W or N×1×H×W."""
    has_one_plane = output.ndim == 3 or (output.ndim == 4 and output.shape[1] == 1)
    return has_one_plane and min(output.shape[-2:]) > 1
