"""One or more measurements per photo."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

import xaibench
from xaibench.contracts import Decision, FirstPass, Measure, Prediction, Reader
from xaibench_tasks.measures import Bootstrap, divided
from xaibench_tasks.outputs import ScoreReader, is_row, only_place, scores_in
from xaibench_tasks.values import ValueTask, as_text

_STRATA = 4
"""Splits and samples draw evenly from this many ranges of the labels."""


class Regression(ValueTask):
    """Each output is a measurement, and gets its own maps."""

    name = "regression"
    measures = {"MAE": "lower", "RMSE": "lower", "R²": "higher", "mean residual": "neither"}
    terms = {
        "MAE": "The mean absolute error, in the units of the labels.",
        "RMSE": "The root of the mean squared error, in which large errors weigh more.",
        "R²": "1 for a perfect model, and 0 for one that always gives the mean.",
        "residual": "A predicted value less the true one.",
    }
    error_name = "error, in standard deviations of the labels,"
    tolerance: PositiveFloat | None = None
    """How far off a value may be, in the labels' unit. Without it there is no accuracy."""

    def labelled(self, items: Sequence[xaibench.Item]) -> Sequence[xaibench.Item]:
        values = {item.name: _numbers(item) for item in items if item.label is not None}
        if len({len(numbers) for numbers in values.values()}) > 1:
            raise xaibench.InputError("Some labels hold more numbers than others.")
        first = np.sort([numbers[0] for numbers in values.values()])
        # Equal values get one rank, and so one stratum.
        parts = np.searchsorted(first, first) * _STRATA // max(1, len(first))
        ranges = {
            part: f"{first[parts == part][0]:g} to {first[parts == part][-1]:g}"
            for part in {*parts}
        }
        strata = dict(zip(first.tolist(), map(ranges.get, parts), strict=True))
        return [
            replace(item, label=";".join(map(repr, own)), stratum=strata[own[0]])
            if (own := values.get(item.name))
            else item
            for item in items
        ]

    def classes_in(self, label: str) -> tuple[str, ...]:
        return ()

    def classes(self, items: Iterable[xaibench.Item]) -> list[str]:
        """A name for each value of a label."""
        if (item := next((item for item in items if item.label is not None), None)) is None:
            return []
        if len(item.listed) == (count := len(_numbers(item))):
            return list(item.listed)
        return ["value"] if count == 1 else list(map(str, range(count)))

    def training_target(self, item: xaibench.Item, classes: Sequence[str]) -> list[float]:
        return _numbers(item)

    def loss(self, outputs: Tensor, targets: Tensor, balance: Tensor | None = None) -> Tensor:
        return torch.nn.functional.mse_loss(outputs, targets.to(outputs))

    def reader(self, network: xaibench.Network, first_pass: FirstPass) -> Reader:
        place = only_place(network, first_pass, is_row, "a few values per image")
        width = first_pass.outputs[place][0].numel()
        if network.classes and width != len(network.classes):
            raise xaibench.InputError(
                f"The network gives {width} value(s) per photo, and its labels or `classes` have "
                f"{len(network.classes)}. Give each a column: `columns: {{label: [a, b]}}`."
            )
        return ScoreReader(place)

    def recognises(self, first_pass: FirstPass, items: Sequence[xaibench.Item]) -> bool:
        widths = {one.shape[1] for one in scores_in(first_pass).values()}
        distinct = {item.label for item in items if item.label is not None}
        # A classifier's classes may be numbers too, but then it has an output for each.
        return are_values(items) and len(distinct) > 2 and len(self.classes(items)) in widths

    def true_values(self, item: xaibench.Item) -> list[float] | None:
        return None if item.label is None else _numbers(item)

    def check(self, classes: Sequence[str]) -> None:
        if self.threshold is not None:
            advice = "For the error that is allowed, set `task: {use: regression, tolerance: 1}`."
            raise xaibench.InputError(f"A regression has no threshold. {advice}", ("threshold",))

    def decide(self, outputs: Tensor, classes: Sequence[str]) -> Decision:
        return Decision(as_text(outputs), classes=tuple(range(len(outputs))))

    def is_correct(self, decision: Decision, item: xaibench.Item) -> bool | None:
        if item.label is None or self.tolerance is None:
            return None
        said = np.array((decision.predicted or "nan").split(";"), float)
        return bool((np.abs(said - _numbers(item)) <= self.tolerance).all())

    def usual_values(self, predictions: Sequence[Prediction]) -> Tensor:
        truths = [_numbers(one.item) for one in predictions if one.item.label is not None]
        is_varied = len(set(map(tuple, truths))) > 1
        return torch.tensor(truths) if is_varied else super().usual_values(predictions)

    def error(self, prediction: Prediction) -> float | None:
        if prediction.item.label is None or not all(self._spread):
            return None
        residuals = prediction.outputs() - torch.tensor(_numbers(prediction.item))
        return float((residuals.abs() / torch.tensor(self._spread)).mean())

    def has_changed(
        self, before: Tensor, after: Tensor, classes: Sequence[str], has_moved: bool = False
    ) -> bool:
        if self.tolerance is None:
            return super().has_changed(before, after, classes)
        return bool((after - before).abs().max() > self.tolerance)

    def quality(self, predictions: Sequence[Prediction]) -> Iterator[Measure]:
        if known := [one for one in predictions if one.item.label is not None]:
            names, bootstrap = known[0].classes, Bootstrap([one.group for one in known])
            for name, truth, said in zip(names, *labels_and_values(known), strict=True):
                label = name if len(names) > 1 else None
                yield from _measures(truth, said - truth, bootstrap, label)


def labels_and_values(labelled: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
    """Both as outputs × photos."""
    truths = np.array([_numbers(one.item) for one in labelled]).T
    said = torch.stack([one.outputs() for one in labelled]).double().numpy().T
    if truths.shape != said.shape:
        raise xaibench.InputError(f"it gives {len(said)} values, and a label has {len(truths)}")
    return truths, said


def _measures(
    truth: np.ndarray, residuals: np.ndarray, bootstrap: Bootstrap, label: str | None
) -> Iterator[Measure]:
    squared_errors = bootstrap.means(residuals**2)
    deviations = truth - bootstrap.means(truth)[:, None]
    variances = divided((bootstrap.weights * deviations**2).sum(1), bootstrap.weights.sum(1))
    # Rounding would give equal labels a tiny variance, and so a huge R².
    variances[[len(set(truth[row > 0])) < 2 for row in bootstrap.weights]] = 0
    yield bootstrap.mean("MAE", np.abs(residuals), label, bounds=(0, None))
    yield bootstrap.measure("RMSE", np.sqrt(squared_errors), label)
    yield bootstrap.measure("R²", 1 - divided(squared_errors, variances), label)
    yield bootstrap.mean("mean residual", residuals, label)


def are_values(items: Sequence[xaibench.Item]) -> bool:
    """Whether all labels are as many numbers."""
    try:
        return len({len(_numbers(item)) for item in items if item.label is not None}) == 1
    except xaibench.InputError:
        return False


def _numbers(item: xaibench.Item) -> list[float]:
    try:
        numbers = [float(part.replace(",", ".")) for part in str(item.label).split(";")]
        if all(map(math.isfinite, numbers)):
            return numbers
    except ValueError:
        pass
    raise xaibench.InputError(
        f"A regression's labels are numbers, and that of {item.name} is {item.label!r}. In a "
        "`table`, choose the column with `columns: {label: NAME}`, and leave unknown values empty."
    )
