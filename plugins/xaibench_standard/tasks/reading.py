"""Finding a classifier's logits in what it returns, or stopping where that isn't certain."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xaibench import InputError, Network
from xaibench.contracts import (
    Ending,
    FirstPass,
    LastSquash,
    Place,
    Reader,
    chosen_place,
    describe_outputs,
    named_outputs,
)
from xaibench.errors import listing

# How far from 1 probabilities may sum: by float rounding, and after being rounded to 8 bits.
_FLOAT_SLACK, _QUANTISED_SLACK = 1e-4, 0.05
# What probabilities are scaled to: shares, per cent, and the levels of a byte.
_TOTALS = (1, 100, 255)
# Beyond this logit, a probability is within 0.00005 of 0 or 1.
_SATURATED = 10
_CHOOSE = "Set `returns: probabilities` or `returns: logits` on the model."
_ONE_VALUE = "For a measurement, set `task: regression`; for an anomaly score, `task: anomaly`."


def _undone(squash: LastSquash, rows: Tensor, otherwise: Tensor) -> Tensor:
    """The input of a last softmax or sigmoid, for the rows that it made."""
    if squash.before is None or squash.after is None or squash.after.numel() != rows.numel():
        return otherwise
    if ("softmax" in squash.name) != (rows.shape[1] > 1):
        return otherwise
    unchanged = (squash.after.reshape(rows.shape).to(rows) == rows).all(1, keepdim=True)
    before = squash.before.reshape(rows.shape).to(rows)
    # Relevance rules can't pass a `where`, so it is used only if a rule did change some rows.
    return before if unchanged.all() else torch.where(unchanged, before, otherwise)


@dataclass(frozen=True)
class LogitReader(Reader):
    """Where a network's class scores are, and on which scale."""

    scale: str = "logits"
    """Or probabilities, or log-probabilities."""

    @property
    def watches_network(self) -> bool:
        return self.scale != "logits"

    def __call__(self, run_network: Callable[[], Any], count: int) -> Tensor:
        """N×classes logits, from one pass of the network over `count` images."""
        squash = LastSquash()
        with squash if self.watches_network else nullcontext():
            returned = run_network()
        return self.read(named_outputs(returned), count, squash)

    def read(
        self, tensors: dict[Place, Tensor], count: int, squash: LastSquash | None = None
    ) -> Tensor:
        rows = super().read(tensors, count).reshape(count, -1)
        rows = rows if rows.dtype == torch.float64 else rows.float()
        logits = _logarithm(rows) if self.scale == "probabilities" else rows
        logits = _undone(squash, rows, logits) if squash else logits
        # One output gives half to each side, so that both classes have a gradient.
        return logits if logits.shape[1] > 1 else torch.cat([-logits, logits], dim=1) / 2


def _logarithm(rows: Tensor) -> Tensor:
    """Logits for probabilities. What is no probability gives NaN, and so never passes unseen."""
    limits = torch.finfo(rows.dtype)
    if rows.shape[1] > 1:
        return rows.clamp(min=limits.tiny).log().masked_fill(rows < -_FLOAT_SLACK, torch.nan)
    return rows.logit(limits.eps).masked_fill((rows - 0.5).abs() > 0.5 + _FLOAT_SLACK, torch.nan)


def choose_reader(network: Network, first_pass: FirstPass) -> LogitReader:
    """From the outputs' values, and from what each last went through."""
    outputs, endings, count = first_pass.outputs, first_pass.endings, first_pass.count

    def reader(place: Place) -> LogitReader:
        rows = outputs[place].reshape(count, -1).cpu().double()
        rows = rows[rows.isfinite().all(1)]
        if first_pass.is_for_run and network.returns is None and network.classes is None:
            _refuse_regression(rows)
        return LogitReader(place, _scale(rows, endings[place], network.returns))

    if network.output is not None:
        place = chosen_place(outputs, network.output)
        return reader(_fitting({place: outputs[place]}, count, network.classes)[0])
    places = _fitting(outputs, count, network.classes)
    if len(places) == 1:
        return reader(places[0])
    if "logits" in places:
        # Other outputs of that width are features, unless they went through a softmax or sigmoid.
        places = [place for place in places if place == "logits" or endings[place] == "squashed"]
    readers = [reader(place) for place in places]
    first, *others = (one.read(outputs, count).softmax(1) for one in readers)
    if all(p.shape == first.shape and torch.allclose(p, first, atol=_FLOAT_SLACK) for p in others):
        return min(readers, key=lambda one: one.scale != "logits")
    raise InputError(
        f"Several of the network's outputs could be its class scores, and they disagree. For "
        f"{count} images it returned {describe_outputs(outputs)}. Choose one on the model, as in "
        f"`output: {places[0]}`.",
        ("output",),
    )


def _fitting(
    outputs: dict[Place, Tensor], count: int, classes: Sequence[str] | None
) -> list[Place]:
    """The outputs that have one score per image and class."""
    widths = {
        place: value.numel() // count
        for place, value in outputs.items()
        if value.is_floating_point() or value.dtype in (torch.uint8, torch.int8)
        if value.shape[:1] == (count,) and sum(length > 1 for length in value.shape[1:]) <= 1
    }
    fitting = [p for p, width in widths.items() if classes is None or max(width, 2) == len(classes)]
    if fitting:
        return fitting
    if classes is not None and len(outputs) == len(widths) == 1:
        (width,) = widths.values()
        advice = "List the network's own classes, in output order, under `classes`."
        if width == 1:
            advice += f" {_ONE_VALUE}"
        elif any(";" in name for name in classes):
            advice = "If a photo can have several classes, set `task: multi-label` on the model."
        raise InputError(
            f"The network has {width} outputs, but the classes are {listing(classes)} "
            f"({len(classes)} in all). {advice}"
        )
    wanted = "class scores" if classes is None else f"scores of the {len(classes)} classes"
    raise InputError(
        f"None of the network's outputs holds the {wanted}. "
        f"For {count} images it returned {describe_outputs(outputs)}. If it is no classifier, set "
        "`task: segmentation`, `task: detection` or `task: anomaly` on the model."
    )


def _scale(rows: Tensor, ending: Ending, declared: str | None) -> str:
    if not len(rows):
        return "logits"  # all are NaN, which the predictions report
    low, high, several = float(rows.min()), float(rows.max()), rows.shape[1] > 1
    span = f"from {low:.3g} to {high:.3g}"
    are_shares = low >= -_FLOAT_SLACK and high <= 1 + _FLOAT_SLACK
    if declared == "probabilities" and not (are_shares or (several and low >= 0)):
        raise InputError(
            f"The network's outputs run {span}: they are no probabilities.", ("returns",)
        )
    if declared:
        return declared
    if several and low >= 0 and _sum_to_a_whole(rows.sum(1), ending):
        return "probabilities"
    if several and (rows.logsumexp(1).abs() < _FLOAT_SLACK).all():
        return "log-probabilities"
    if ending == "raw" or (ending == "unknown" and not are_shares):
        return "logits"
    if ending == "squashed" and are_shares and not several:
        return "probabilities"
    if several and are_shares:
        raise InputError(
            "The network's outputs lie between 0 and 1 but don't sum to 1, as a multi-label "
            "model's sigmoids do. For such a model, set `task: multi-label`. If each photo has "
            "exactly one class, set `returns: probabilities` to have them scaled to sum to 1, or "
            "`returns: logits` if that is what they are.",
            ("returns",),
        )
    if are_shares:
        message = f"The network's output runs {span}, and could be a probability or a logit."
        raise InputError(f"{message} {_CHOOSE}", ("returns",))
    raise InputError(
        f"The network rescales a softmax or sigmoid: its outputs run {span}, as a regression's "
        "may. For a measurement, set `task: regression`. Otherwise have it return the "
        "probabilities themselves, or set `returns: logits` if these are its logits.",
        ("returns",),
    )


def _sum_to_a_whole(sums: Tensor, ending: Ending) -> bool:
    if ending == "raw":
        return bool(((sums - 1).abs() < _FLOAT_SLACK).all())
    if ending == "squashed" and sums.min() > 1 and sums.std() < _FLOAT_SLACK:
        # An ensemble may add its members' probabilities without dividing them.
        return bool(((sums - sums.round()).abs() < _FLOAT_SLACK).all())
    return any(bool(((sums / total - 1).abs() < _QUANTISED_SLACK).all()) for total in _TOTALS)


def _refuse_regression(rows: Tensor) -> None:
    if len(rows) and (rows.min() > _SATURATED or rows.max() < -_SATURATED):
        raise InputError(
            f"The network's outputs run from {rows.min():.3g} to {rows.max():.3g}, and it has no "
            f"classes. {_ONE_VALUE} If these are saturated logits, name the `classes` or set "
            "`returns: logits`.",
            ("returns",),
        )
