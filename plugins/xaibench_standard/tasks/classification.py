"""One class per photo."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Prediction, Reader
from xaibench.errors import listing
from xaibench_standard.tasks.reading import choose_reader


class Classification(xaibench.Task):
    """Each photo has one class, and the classes' probabilities sum to 1."""

    name = "classification"
    measures = {"balanced accuracy": "higher"}
    terms = {"balanced accuracy": "The mean of the classes' recalls."}

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        for item in items:
            names = (item.label or "").split(";")
            if item.listed and item.label == "":
                raise xaibench.InputError(
                    f"No class is marked for {item.name}. If a photo can have any number of "
                    "classes, set `task: multi-label` on the model. Otherwise give such photos a "
                    "class of their own, or empty cells if they are unlabelled."
                )
            if len(names) > 1 and set(names) <= set(item.listed):
                raise xaibench.InputError(
                    f"{item.name} has the labels {listing(names)}. Set `task: multi-label` on the "
                    "model, or choose one column with `columns: {label: NAME}`."
                )
        return items

    def training_target(self, item: xaibench.Item, classes: Sequence[str]) -> int | None:
        return self.label(item, classes)

    def loss(self, outputs: Tensor, targets: Tensor, balance: Tensor | None = None) -> Tensor:
        if outputs.shape[1] == 1:
            outputs = torch.cat([torch.zeros_like(outputs), outputs], dim=1)
        weight = None
        if balance is not None:
            weight = (1 / balance.bincount(minlength=outputs.shape[1]).clamp(min=1)).to(outputs)
        return torch.nn.functional.cross_entropy(outputs, targets, weight)

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        return choose_reader(network, first_pass)

    def check(self, classes: Sequence[str]) -> None:
        if self.threshold is not None and not (len(classes) == 2 and 0 < self.threshold < 1):
            raise xaibench.InputError(
                "A threshold is the least probability of the second of two classes, between 0 and "
                f"1. It is {self.threshold:g}, and the model has {len(classes)} classes.",
                ("threshold",),
            )

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        probabilities = outputs.double().softmax(0)
        index = int(probabilities.argmax())
        if self.threshold is not None:
            index = int(probabilities[1] >= self.threshold)
        return Decision(classes[index], float(probabilities[index]), (index,))

    def log_odds(self, logits: Tensor, index: int) -> Tensor:
        return logits[:, index] - _others(logits, index).logsumexp(1)

    def margin(self, logits: Tensor, index: int) -> Tensor:
        lead = logits[:, index] - _others(logits, index).amax(1)
        if self.threshold is None:
            return lead
        needed = math.log(self.threshold / (1 - self.threshold))
        return lead - needed if index == 1 else lead + needed

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        labels = pd.Series([one.item.label for one in predictions], dtype=object)
        said = [self.decide(one.outputs(), one.classes).predicted for one in predictions]
        recalls = (labels == said).groupby(labels).mean()
        if len(recalls) > 1:
            yield Measure("balanced accuracy", float(recalls.mean()))
        # Every figure depends on it, so it is said also where nobody has set it.
        if predictions and len(predictions[0].classes) == 2:
            yield Measure("threshold", self.threshold or 0.5)


def _others(logits: Tensor, index: int) -> Tensor:
    return torch.cat([logits[:, :index], logits[:, index + 1 :]], dim=1)
