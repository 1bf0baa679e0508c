"""Measuring which preprocessing a user's network was trained with, as a guess could be wrong."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from xaibench.contracts.model import Network
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.errors import InputError
from xaibench.forward.classifier import Classifier
from xaibench.forward.devices import choose_device
from xaibench.images import Photo

_SIDES = (224, 256, 299, 128, 96, 64, 48, 32, 28, 160, 192, 384, 512)
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_UNIFORM = [(0, 1), (0.5, 0.5), (0.5, 0.25), (0, round(1 / 255, 8))]
_LARGEST_NATIVE_PIXELS = 1024 * 1024
_STANDARD_ERRORS, _CLEAR_LEAD = 3, 0.25


@dataclass(frozen=True)
class Trial:
    preprocessing: Preprocessing
    accuracy: float
    losses: torch.Tensor
    """One per photo."""

    def clearly_beats(self, other: "Trial") -> bool:
        """On a few photos, the best of many settings is often best by luck."""
        gains = other.losses - self.losses
        steady = gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5
        lead = self.accuracy - other.accuracy
        return lead >= _CLEAR_LEAD or (bool(steady) and lead >= 0)


def best_preprocessing(network: Network, photos: list[Photo], labels: list[int]) -> Trial:
    """Try the usual normalisations, sizes and fits in turn. Without labels, the first that runs."""
    shapes = {(photo.image.shape[1], photo.image.shape[2]) for photo in photos}
    native = [
        shape for shape in shapes if len(shapes) == 1 and math.prod(shape) <= _LARGEST_NATIVE_PIXELS
    ]
    sizes = list(
        dict.fromkeys(
            [*(s for s in native if max(s) <= 256), (224, 224), *native, *((s, s) for s in _SIDES)]
        )
    )
    trials: dict[Preprocessing, Trial] = {}

    def tried(preprocessing: Preprocessing) -> Trial:
        if preprocessing not in trials:
            model = Classifier(
                replace(network, preprocessing=preprocessing), choose_device(None), False
            )
            logits = model(torch.stack([preprocessing.fit(photo).image for photo in photos]))
            truth = torch.tensor(labels) if labels else logits.argmax(1)
            loss = torch.nn.functional.cross_entropy(logits, truth, reduction="none")
            trials[preprocessing] = Trial(
                preprocessing, float((logits.argmax(1) == truth).double().mean()), loss
            )
        return trials[preprocessing]

    def improved(best: Trial, changes: Iterable[dict[str, Any]]) -> Trial:
        found = []
        for change in changes:
            with suppress(InputError):
                found.append(tried(Preprocessing(**dict(best.preprocessing) | change)))
        better = [trial for trial in found if trial.clearly_beats(best)]
        return min(better, key=lambda one: (-one.accuracy, float(one.losses.mean())), default=best)

    first = _first_that_runs(tried, sizes)
    if not labels:
        return first
    grey = first.preprocessing.channels == "grey"
    scalings = [{"mean": mean, "std": std} for mean, std in _UNIFORM] + [_IMAGENET] * (not grey)
    orders = [{"channels": order} for order in (["grey"] if grey else ["rgb", "bgr"])]
    best = improved(first, scalings)
    best = improved(best, ({"size": size} for size in sizes))
    best = improved(best, (scaling | order for scaling in scalings for order in orders))
    return improved(best, ({"resize": fit} for fit in ("crop", "letterbox")))


def _first_that_runs(tried: Any, sizes: list[tuple[int, int]]) -> Trial:
    errors = []
    for size in sizes:
        for colours in (_IMAGENET, {"channels": "grey", "mean": 0, "std": 1}):
            try:
                return tried(Preprocessing.model_validate({"size": size, **colours}))
            except InputError as error:
                errors.append(error)
    # An error without a cause is about the outputs, so the size was right; that one helps most.
    raise next((error for error in errors if error.__cause__ is None), errors[0])
