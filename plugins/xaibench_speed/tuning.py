"""Finding the fastest form of a network that gives the plain module's results."""

import copy
import warnings
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from xaibench.contracts import LogitModule, Traits
from xaibench.devices import Precision, allows_channels_last
from xaibench_speed.checking import (
    is_slower,
    logits_of,
    relative_error,
    same_logits,
    serves_gradients,
    timed,
)
from xaibench_speed.forms import Reduced, forms_to_try
from xaibench_speed.steps import watch


def tune(
    plain: LogitModule, traits: Traits, precision: Precision, gradients: bool = False
) -> tuple[LogitModule, str]:
    """The fastest form with the plain module's logits, and gradients if asked; and its name."""
    probe, device = traits.probe, plain.mean.device
    # The structure shows on one image, if the network takes one.
    watched = plain.normalise(probe if plain.needs_pairs else probe[:1])
    for name, rewrite in forms_to_try(probe, device, precision).items():
        # Whatever stops a rewrite, the next form or the plain module serves.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            # Weights are shared, not copied: no rewrite changes one in place.
            weights = {id(tensor): nn.Parameter(tensor, False) for tensor in plain.parameters()}
            form = copy.deepcopy(plain, weights)
            form.network = rewrite(form.network, watched).eval().requires_grad_(False)
            ours, theirs = (partial(logits_of, module, probe) for module in (form, plain))
            logits, seconds = timed(ours)
            if not _are_plain(logits, len(probe), plain, traits):
                continue
            if gradients and not serves_gradients(form, plain, probe[:1]):
                continue
            if precision != "float32":
                form.network = Reduced(form.network, getattr(torch, precision))
                error = relative_error(ours(), logits)
                return form, f"{name}, {precision} (logits off by {error:.2%} on a probe)"
            first_round = (seconds, len(probe) * traits.seconds)
            if device.type != "cpu" or not is_slower(ours, theirs, *first_round):
                return form, name
    return plain, "plain"


def fed_channels_last(plain: LogitModule, traits: Traits) -> LogitModule:
    """The plain module, fed in a faster layout if it allows that. For forward passes only."""
    if allows_channels_last(plain.mean.device):
        form = copy.copy(plain)
        form.layout = torch.channels_last
        with suppress(Exception):
            steps = watch(form, traits.probe[:1])
            if not steps.relies_on_layout and _are_plain(steps.result, 1, plain, traits):
                return form
    return plain


def _are_plain(logits: Tensor, count: int, plain: LogitModule, traits: Traits) -> bool:
    """Whether the plain module gives these logits for the probe's first `count` images."""
    # The known outputs save a pass, unless the weights or a detector's target have changed since.
    return same_logits(logits, traits.outputs[:count]) or same_logits(
        logits, logits_of(plain, traits.probe[:count])
    )
