"""One class per photo."""

import math
from collections.abc import Callable, Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Reader
from xaibench_standard.tasks.reading import choose_reader


class Classification(xaibench.Task):
    """Each photo has one class, and the classes' probabilities sum to 1."""

    name = "classification"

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

    def quality(
        self,
        predictions: pd.DataFrame,
        outputs: Callable[[str], Tensor],
        photo: Callable[[str], xaibench.Photo],
    ) -> Iterator[Measure]:
        recalls = predictions["correct"].astype(float).groupby(predictions["label"]).mean()
        if len(recalls) > 1:
            yield Measure("balanced accuracy", float(recalls.mean()))
        # Every figure depends on it, so it is said also where nobody has set it.
        if len(predictions) and len(outputs(predictions["image"].iloc[0])) == 2:
            yield Measure("threshold", self.threshold or 0.5)


def _others(logits: Tensor, index: int) -> Tensor:
    return torch.cat([logits[:, :index], logits[:, index + 1 :]], dim=1)
