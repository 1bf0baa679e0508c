"""Measuring which preprocessing a user's network was trained with, as a guess could be wrong."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from xaibench.contracts.model import Network
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import InputError
from xaibench.forward.classifier import Classifier
from xaibench.forward.devices import choose_device
from xaibench.imaging.images import Photo

_SIDES = (256, 299, 128, 96, 64, 48, 32, 28, 160, 192, 384, 512)
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_UNIFORM = [(0, 1), (0.5, 0.5), (0.5, 0.25), (0, round(1 / 255, 8))]
_LARGEST_NATIVE_PIXELS = 1024 * 1024
_STANDARD_ERRORS, _CLEAR_LEAD = 3, 0.25
# A mismatch says something only if it is small, as frozen batch norm remembers other photos; and
# far below another, as zooming in training or the choice of photos can double it.
_FAMILIAR, _CLEAR_RATIO = 0.1, 3


@dataclass(frozen=True)
class Trial:
    preprocessing: Preprocessing
    accuracy: float
    losses: Tensor
    """One per photo."""
    mismatch: float = math.inf
    """How far batch norm's inputs are from those that it saw in training."""

    def clearly_beats(self, other: "Trial") -> bool:
        """On a few photos, the best of many settings is often best by luck."""
        lead = self.accuracy - other.accuracy
        if abs(lead) >= _CLEAR_LEAD:
            return lead > 0
        closer, further = sorted([self.mismatch, other.mismatch])
        if closer < min(_FAMILIAR, further / _CLEAR_RATIO):
            return self.mismatch == closer
        gains = other.losses - self.losses
        return lead >= 0 and bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def best_preprocessing(
    network: Network, photos: list[Photo], labels: list[int], known: Iterable[str]
) -> Trial:
    """Try the usual normalisations, sizes and fits in turn. The `known` settings are kept."""
    fixed = {key: value for key, value in network.preprocessing if key in known}
    shapes = {(photo.image.shape[1], photo.image.shape[2]) for photo in photos}
    native = [s for s in shapes if len(shapes) == 1 and math.prod(s) <= _LARGEST_NATIVE_PIXELS]
    sizes = [*(s for s in native if max(s) <= 256), (224, 224), *native, *((s, s) for s in _SIDES)]
    measured = cache(lambda chosen: _trial(replace(network, preprocessing=chosen), photos, labels))

    def tried(settings: dict[str, Any]) -> Trial:
        return measured(Preprocessing(**settings | fixed))

    def improved(best: Trial, changes: Iterable[dict[str, Any]]) -> Trial:
        found = []
        for change in changes:
            with suppress(InputError, ValidationError):
                found.append(tried(dict(best.preprocessing) | change))
        return min(
            (trial for trial in found if trial.clearly_beats(best)),
            key=lambda one: (min(one.mismatch, _FAMILIAR), -one.accuracy, float(one.losses.mean())),
            default=best,
        )

    first = _first_that_runs(tried, sizes)
    if not labels and first.mismatch == math.inf:
        return first
    grey = first.preprocessing.channels == "grey"
    scalings = [{"mean": mean, "std": std} for mean, std in _UNIFORM] + [_IMAGENET] * (not grey)
    orders = [{"channels": order} for order in (["grey"] if grey else ["rgb", "bgr"])]
    best = improved(first, scalings)
    # The largest sizes cost as much as all the others, so a good result isn't held against them.
    most = math.inf if best.accuracy <= 1 - _CLEAR_LEAD else 299**2
    best = improved(best, ({"size": s} for s in sizes if math.prod(s) <= most or s in native))
    best = improved(best, (scaling | order for scaling in scalings for order in orders))
    return improved(best, ({"resize": fit} for fit in ("crop", "letterbox")))


def _first_that_runs(
    tried: Callable[[dict[str, Any]], Trial], sizes: list[tuple[int, int]]
) -> Trial:
    errors = []
    for size in sizes:
        for colours in (_IMAGENET, {"channels": "grey", "mean": 0, "std": 1}):
            try:
                with suppress(ValidationError):  # at odds with a known setting
                    return tried({"size": size, **colours})
            except InputError as error:
                errors.append(error)
    # An error without a cause is about the outputs, so the size was right; that one helps most.
    cause = next((error for error in errors if error.__cause__ is None), errors[0])
    raise InputError(f"{cause}\nGive init a setting with --set size=160 or --set 'classes=[a, b]'.")


@torch.no_grad()
def _trial(network: Network, photos: list[Photo], labels: list[int]) -> Trial:
    model = Classifier(network, choose_device(None), False)
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten(2)
        squares = torch.linalg.vector_norm(values, dim=2) ** 2 / values.shape[2]
        moments[layer].append(torch.stack([values.mean(2), squares], 1))

    for layer in model.module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats:
            layer.register_forward_pre_hook(note)
    images = torch.stack([network.preprocessing.fit(photo).image for photo in photos])
    logits = torch.cat([model.module(images[rows]) for rows in model.batches(len(images))]).cpu()
    apart = [_divergence(layer, *torch.cat(seen).mean(0)) for layer, seen in moments.items()]
    mismatch = sum(apart) / len(apart) if apart else math.inf
    if not labels:
        return Trial(network.preprocessing, 0, torch.zeros(2), mismatch)
    truth = torch.tensor(labels)
    losses = nn.functional.cross_entropy(logits, truth, reduction="none")
    accuracy = float((logits.argmax(1) == truth).double().mean())
    return Trial(network.preprocessing, accuracy, losses, mismatch)


def _divergence(layer: Any, mean: Tensor, square: Tensor) -> float:
    """Kullback–Leibler, from the layer's remembered Gaussian, in its median channel."""
    variance = layer.running_var + layer.eps
    ratio = ((square - mean**2).clamp(min=0) + layer.eps) / variance
    return (
        float(((mean - layer.running_mean) ** 2 / variance + ratio - 1 - ratio.log()).median()) / 2
    )
