"""Finding a few numbers per image in what a network returns, and undoing a last sigmoid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xaibench import InputError, Network
from xaibench.contracts import (
    FirstPass,
    LastSquash,
    Place,
    Reader,
    chosen_place,
    describe_outputs,
    named_outputs,
)

# How far float rounding can take a probability past 0 or 1, or a sum of them from 1.
ROUNDING = 1e-4


def only_place(
    network: Network,
    first_pass: FirstPass,
    fits: Callable[[Tensor], bool],
    what: str,
    usual: tuple[str, ...] = ("logits",),
) -> Place:
    """The output that the model's `output` names, or a `usual` one, or the only one that fits."""
    outputs, count = first_pass.outputs, first_pass.count
    places = list(outputs) if network.output is None else [chosen_place(outputs, network.output)]
    places = [
        place
        for place in places
        if outputs[place].is_floating_point() and outputs[place].shape[:1] == (count,)
        if fits(outputs[place])
    ]
    if preferred := [name for name in usual if name in places]:
        return preferred[0]
    if len(places) == 1:
        return places[0]
    returned = f"For {count} images it returned {describe_outputs(outputs)}."
    if places:
        message = f"Several of the network's outputs could hold {what}. {returned}"
        raise InputError(f"{message} Choose one, as in `output: {places[0]}`.", ("output",))
    raise InputError(
        f"None of the network's outputs holds {what}. {returned} Check `task`, or give the model "
        "a `postprocess` function that returns that."
    )


def is_row(output: Tensor) -> bool:
    """Whether it has one list of numbers per image, and no map."""
    return sum(side > 1 for side in output.shape[1:]) <= 1


def scores_in(first_pass: FirstPass) -> dict[Place, Tensor]:
    """The outputs that hold a list of numbers for each image, as N×values."""
    return {
        place: output.reshape(first_pass.count, -1)
        for place, output in first_pass.outputs.items()
        if output.is_floating_point() and output.shape[:1] == (first_pass.count,) and is_row(output)
        if "." not in str(place)
    }


def are_probabilities(network: Network, first_pass: FirstPass, place: Place) -> bool:
    """By the model's `returns`, or by the last step behind this output."""
    values, ending = first_pass.outputs[place], first_pass.endings[place]
    values = values[values.isfinite()]
    are_shares = bool(((values >= -ROUNDING) & (values <= 1 + ROUNDING)).all())
    if network.returns == "probabilities" and not are_shares:
        span = f"from {values.min():.3g} to {values.max():.3g}"
        raise InputError(f"The network's outputs run {span}: no probabilities.", ("returns",))
    if network.returns:
        return network.returns == "probabilities"
    if ending == "raw" or not are_shares:
        return False
    if ending == "squashed":
        return True
    raise InputError(
        "The network's outputs lie between 0 and 1, and could be probabilities or logits. Set "
        "`returns: probabilities` or `returns: logits` on the model.",
        ("returns",),
    )


def logits_of(probabilities: Tensor) -> Tensor:
    """What is no probability gives NaN, and so never passes unseen."""
    logits = probabilities.logit(torch.finfo(probabilities.dtype).eps)
    return logits.masked_fill((probabilities - 0.5).abs() > 0.5 + ROUNDING, torch.nan)


@dataclass(frozen=True)
class ScoreReader(Reader):
    """One output as N×values, and as logits if it holds probabilities."""

    are_probabilities: bool = False

    @property
    def watches_network(self) -> bool:
        return self.are_probabilities

    def __call__(self, run_network: Callable[[], Any], count: int) -> Tensor:
        if not self.are_probabilities:
            return self.read(named_outputs(run_network()), count)
        with LastSquash() as squash:
            values = named_outputs(run_network())[self.place]
        if squash.before is None or squash.after is None:
            return self.shaped(self.as_logits(values), count)
        is_last = squash.after.flatten().equal(values.flatten())
        logits = squash.before.reshape(values.shape) if is_last else self.as_logits(values)
        return self.shaped(logits, count)

    def read(self, tensors: dict[Place, Tensor], count: int) -> Tensor:
        return self.shaped(super().read(tensors, count), count)

    def as_logits(self, probabilities: Tensor) -> Tensor:
        return logits_of(probabilities)

    def shaped(self, values: Tensor, count: int) -> Tensor:
        return values.reshape(count, -1)
