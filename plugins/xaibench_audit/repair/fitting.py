"""Training a network to give a photo's label whatever is done to the cue."""

import copy
import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

import xaibench
from xaibench.contracts import Predictor, Progress
from xaibench_audit.repair.variants import Variants

# The weight of keeping an edited photo's logits at the original's, beside the cross-entropy.
# A look is never imitated exactly, so little but this weight carries over to the real one.
_PAIRING, _PAIRING_OF_LOOKS = 1.0, 8.0
_RIDGES = (0.003, 0.03, 0.3)
_PAIRS_PER_STEP = 16
# A network with fewer weights was most likely trained from scratch, and can take larger steps.
_SMALL = 1_000_000
_SCHEDULES = {True: (12, 3e-3), False: (3, 1e-4)}
"""By whether the network is small: the epochs and the learning rate."""


@dataclass(frozen=True)
class Fitted:
    """A repaired network, and its logits for the variants before it saw the validation photos."""

    network: nn.Module
    logits: Tensor
    depth: str


def loss(
    logits: Tensor, originals: Tensor, labels: Tensor, weights: Tensor, pairing: float
) -> Tensor:
    """`originals` are the logits of each row's unedited photo."""
    shifts = logits - originals
    drift = functional.huber_loss(shifts, shifts.mean(1, True).expand_as(shifts), reduction="none")
    each = functional.cross_entropy(logits, labels, reduction="none") + pairing * drift.sum(1)
    return each @ weights / weights.sum()


def _two_sided(outputs: Tensor) -> Tensor:
    return outputs if outputs.shape[1] > 1 else torch.cat([-outputs, outputs], 1) / 2


def last_layer(
    model: Predictor, data: Variants, is_validation: Tensor, own: slice
) -> Fitted | None:
    """None if the network doesn't end in a linear layer. Only its `own` outputs change."""
    network = copy.deepcopy(model.network.module).cpu()
    linear = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    try:
        features = data.outputs(model.backbone(linear[-1]))
    except (IndexError, RuntimeError, xaibench.NotApplicable, xaibench.InputError):
        return None
    head = network.get_submodule(linear[-1]).requires_grad_(False)
    assert isinstance(head, nn.Linear)
    expected = _two_sided(model(data.images(slice(4)))[:, own]).log_softmax(1)
    found = (
        _two_sided(head(features[:4])[:, own]) if features.shape[1] == head.in_features else None
    )
    if (
        found is None
        or found.shape != expected.shape
        or not torch.allclose(found.log_softmax(1), expected, 1e-2, 1e-2)
    ):
        return None
    # Standardised, so that one range of ridges suits every backbone.
    centre = features.mean(0) if head.bias is not None else torch.zeros(features.shape[1])
    spread = features.std(0) + 0.1 * features.std(0).mean() + 1e-9
    inputs = (features - centre) / spread
    labels, weights, originals = (data.column(name) for name in ("label", "weight", "original"))
    pairing = _PAIRING_OF_LOOKS if data.is_varied else _PAIRING

    def logits(weight: Tensor, bias: Tensor) -> Tensor:
        return _two_sided(inputs @ weight.T + (bias if head.bias is not None else 0 * bias))

    def fit(ridge: float, anchor: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = anchor.clone().requires_grad_(), torch.zeros(len(anchor), requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe"
        )

        def closure() -> Tensor:
            optimiser.zero_grad()
            given = logits(weight, bias)
            total = loss(given, given[originals], labels, weights * used, pairing)
            (total := total + ridge * (weight - anchor).square().sum()).backward()
            return total

        optimiser.step(closure)
        return weight.detach(), bias.detach()

    def validated(setting: tuple[float, Tensor]) -> tuple[float, Tensor]:
        given = logits(*fit(*setting, ~is_validation))
        return float(loss(given, given[originals], labels, weights * is_validation, pairing)), given

    # Staying near the old weights keeps what they learned from photos that aren't here.
    settings = list(itertools.product(_RIDGES, (0 * head.weight[own], head.weight[own] * spread)))
    (_, held_out), best = min(((validated(one), one) for one in settings), key=lambda x: x[0][0])
    weight, bias = fit(*best, torch.ones_like(is_validation))
    head.weight[own].copy_(weight / spread)
    if head.bias is not None:
        head.bias[own].copy_(bias - head.weight[own] @ centre)
    return Fitted(network, held_out, "its last layer")


def all_layers(
    model: Predictor,
    start: nn.Module | None,
    data: Variants,
    is_validation: Tensor,
    progress: Progress,
    own: slice,
) -> Fitted:
    """In eval mode, so that batch norm keeps its statistics and a pair differs only by its edit.

    Outputs besides its `own` are held at their old values.
    """
    module = copy.deepcopy(model.module).requires_grad_()
    if start is not None:
        module.network.load_state_dict(start.state_dict())
    epochs, rate = _SCHEDULES[sum(one.numel() for one in module.parameters()) < _SMALL]
    labels, weights, originals = (data.column(name) for name in ("label", "weight", "original"))
    usable = (~is_validation).nonzero()[:, 0]
    steps = epochs * math.ceil(len(usable) / (2 * _PAIRS_PER_STEP))
    old = None if own == slice(None) else data.outputs(model)
    optimiser = torch.optim.AdamW(module.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, max(steps, 20), pct_start=0.15)
    for step in range(steps):
        progress("Repairing all layers", step + 1, steps)
        rows = usable[weights[usable].multinomial(_PAIRS_PER_STEP, replacement=True)]
        both = torch.cat([rows, originals[rows]])
        outputs = module(data.images(both))
        given, unedited = _two_sided(outputs[:, own]).chunk(2)
        total = loss(given, unedited, labels[rows], torch.ones(len(rows)), _PAIRING)
        if old is not None:
            drift = functional.huber_loss(outputs, old[both], reduction="none")
            total = total + (drift.sum(1) - drift[:, own].sum(1)).mean()
        optimiser.zero_grad()
        total.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimiser.step()
        schedule.step()
    logits = _two_sided(data.outputs(model.with_module(module).plain)[:, own])
    return Fitted(module.network.cpu(), logits, "all its layers")


def is_trainable(model: Predictor, image: Tensor) -> bool:
    return any(True for _ in model.module.parameters()) and model.module(image[None]).requires_grad
