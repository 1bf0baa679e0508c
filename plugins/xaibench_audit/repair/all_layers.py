"""Training all layers of a network to give a photo's label whatever the cue."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor, nn
from torch.nn import functional

from xaibench.contracts import Predictor
from xaibench_audit.repair.last_layer import two_sided
from xaibench_audit.repair.shortcut import Shortcut
from xaibench_audit.repair.variants import editable, training_pair

_PAIRS_PER_STEP = 8
# In this share of the pairs, the second image is the unedited photo. It only has to agree with the
# first, and adds no cross-entropy, as in it the cue gives the label away.
_UNEDITED = 0.25
_SMALL_NETWORK_WEIGHTS = 1_000_000


@dataclass(frozen=True)
class _Schedule:
    steps: int
    learning_rate: float


_FROM_SCRATCH, _PRETRAINED = _Schedule(400, 3e-3), _Schedule(160, 1e-4)


def is_trainable(model: Predictor, image: Tensor) -> bool:
    return any(True for _ in model.module.parameters()) and model.module(image[None]).requires_grad


def is_small(model: Predictor) -> bool:
    """Such a network was most likely trained from scratch, and can take larger steps."""
    return sum(one.numel() for one in model.module.parameters()) < _SMALL_NETWORK_WEIGHTS


def trained(
    model: Predictor, start: nn.Module, shortcuts: Sequence[Shortcut], photos: list[int], own: slice
) -> nn.Module:
    """A copy of the network, trained from the weights of `start` on ever new edits.

    It stays in eval mode, so that batch norm keeps its statistics and a pair differs only by its
    edits. Outputs besides its `own` are held at their old values.
    """
    pool, schedule = shortcuts[0].pool, _FROM_SCRATCH if is_small(model) else _PRETRAINED
    module = copy.deepcopy(model.module).requires_grad_()
    module.network.load_state_dict(start.state_dict())
    optimiser = torch.optim.AdamW(module.parameters(), schedule.learning_rate)
    rates = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, schedule.learning_rate, schedule.steps, pct_start=0.15
    )
    photos = _usable(shortcuts, photos)
    sizes, random = Counter(pool.owners[index] for index in photos), Random(pool.evidence.seed)
    balance = [1 / sizes[pool.owners[index]] for index in photos]
    for step in range(schedule.steps):
        pool.evidence.photos.progress("Repairing all layers", step + 1, schedule.steps)
        batch = random.choices(photos, balance, k=_PAIRS_PER_STEP)
        pairs = [training_pair(shortcuts, index, random) for index in batch]
        is_edited = [random.random() >= _UNEDITED for _ in batch]
        seconds = [
            second.make() if edited else pool.image(second.photo)
            for (_, second), edited in zip(pairs, is_edited, strict=True)
        ]
        images = torch.stack([first.make() for first, _ in pairs] + seconds)
        outputs = module(images)
        labels = torch.tensor([pool.owners[index] for index in batch])
        loss = _loss(two_sided(outputs[:, own]), labels, torch.tensor(is_edited))
        if own != slice(None):
            old = model.predict(len(images), images.__getitem__)
            drift = functional.huber_loss(outputs, old, reduction="none")
            loss = loss + (drift.sum(1) - drift[:, own].sum(1)).mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimiser.step()
        rates.step()
    return module.network.cpu()


def _usable(shortcuts: Sequence[Shortcut], photos: list[int]) -> list[int]:
    """Those that can be edited, and all of a class in which none can."""
    owners, edited = shortcuts[0].pool.owners, editable(shortcuts, photos)
    classes = {owners[index] for index in edited}
    return edited + [index for index in photos if owners[index] not in classes]


def _loss(logits: Tensor, labels: Tensor, is_edited: Tensor) -> Tensor:
    """The cross-entropy, and the distance between the logits of each pair."""
    first, second = logits.chunk(2)
    shifts = first - second
    distance = functional.huber_loss(
        shifts, shifts.mean(1, True).expand_as(shifts), reduction="sum"
    )
    edited, their_labels = (
        torch.cat([first, second[is_edited]]),
        torch.cat([labels, labels[is_edited]]),
    )
    return functional.cross_entropy(edited, their_labels) + distance / len(labels)
