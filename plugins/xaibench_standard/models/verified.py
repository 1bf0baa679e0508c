"""Checks of a model's settings against the labels and against the user's own predictions."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import xaibench
from xaibench.contracts import Factory
from xaibench_standard.models.class_order import Confusion, better_label_order
from xaibench_standard.models.expected import compare_with_expected

# Another order stops a run only if it is far better, and good. A weak model is no error.
_LEAST_GAIN, _LEAST_RECALL, _MOST_CHANCE = 0.3, 0.5, 0.01


class VerifiedModel(xaibench.Model):
    """A model that was trained elsewhere, so that its settings here could differ from there."""

    not_in_key = (*xaibench.Model.not_in_key, "expect")
    classes: list[str] | None = None
    """In output order. By default those in the model's files, else the dataset's, sorted."""
    expect: Path | None = None
    """A CSV file from your own pipeline, with the columns image, predicted and optionally
    confidence. The run stops if its predictions differ."""
    postprocess: Factory | None = None
    """A function, as file.py:name, from what the network returns to a form that its task reads."""

    @property
    def task_name(self) -> str:
        return self.task.name if self.task else "classification"

    def built(self, classes: Sequence[str]) -> xaibench.Network:
        network = super().built(classes)
        if self.postprocess is None:
            return network
        # A hook, as a wrapper would rename the layers.
        network.module.register_forward_hook(partial(_postprocessed, self.postprocess.load()))
        return replace(network, endings={})

    def verify(self, predictions: pd.DataFrame, classes: Sequence[str]) -> Iterator[str]:
        if self.expect:
            yield compare_with_expected(self.expect, predictions, classes, self.task)
        elif not (self.classes or self.train):
            rows = predictions.dropna(subset=["label", "predicted"])
            if self.task_name == "multi-label":
                _check_label_order(rows, classes)
            elif self.task_name == "classification":
                _check_order(rows, classes)


def _postprocessed(function: Callable[[Any], Any], module: Any, given: Any, returned: Any) -> Any:
    return function(returned)


def _check_label_order(rows: pd.DataFrame, classes: Sequence[str]) -> None:
    labels, predicted = (
        [[name in cell.split(";") for name in classes] for cell in cells]
        for _, cells in rows.drop_duplicates("group")[["label", "predicted"]].items()
    )
    if order := better_label_order(labels, predicted):
        raise xaibench.InputError(
            "The class order seems wrong: some outputs follow another label far better than their "
            f"own. {_advice(classes, order)}",
            ("classes",),
        )


def _check_order(rows: pd.DataFrame, classes: Sequence[str]) -> None:
    if rows["label"].nunique() < 2 or not set(rows["label"]) <= set(classes):
        return
    index = {name: position for position, name in enumerate(classes)}
    labels, predicted = (rows[column].map(index).tolist() for column in ("label", "predicted"))
    confusion = Confusion(labels, predicted, len(classes), rows["group"].tolist())
    given, order = list(range(len(classes))), confusion.better_order(_LEAST_GAIN, _LEAST_RECALL)
    if order != given and confusion.chance() <= _MOST_CHANCE:
        raise xaibench.InputError(
            f"The class order seems wrong. Read as {_written(classes, given)}, the network's "
            f"balanced accuracy is {confusion.balanced_accuracy(given):.0%}; in another order it "
            f"is {confusion.balanced_accuracy(order):.0%}. {_advice(classes, order)}",
            ("classes",),
        )


def _advice(classes: Sequence[str], order: list[int]) -> str:
    return (
        "Look the order up in your training script, and state it on the model, probably as "
        f"`classes: {_written(classes, order)}`."
    )


def _written(classes: Sequence[str], order: list[int]) -> str:
    return json.dumps([classes[position] for position in order], ensure_ascii=False)
