"""Measuring which preprocessing a user's network was trained with, as a guess could be wrong."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import ValidationError
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

import xaibench

SIDES = (224, 256, 299, 128, 96, 64, 48, 32, 28, 160, 192, 384, 512)
"""Of the square sizes that networks usually take, the commonest first."""
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# Means and stds that are alike in all channels. The last gives values from 0 to 255.
_UNIFORM = [(0, 1), (0.5, 0.5), (0.5, 0.25), (0, round(1 / 255, 8))]
_USUAL_MARGIN = 256 / 224
_LARGEST_NATIVE_PIXELS = 1024 * 1024
# Photos of one size with sides up to this were probably made for the network.
_PREPARED_SIDE = 256
# Larger sides cost as much as all the others together, so they are tried only at need.
_LARGEST_CHEAP_SIDE = 299
# One setting beats another by this many standard errors of the loss, or by this much accuracy.
_STANDARD_ERRORS, _CLEAR_LEAD = 3, 0.25
# A mismatch says something only if it is small, as frozen batch norm remembers other photos; and
# far below another, as zooming in training or the choice of photos can double it.
_SMALL_MISMATCH, _CLEAR_RATIO = 0.1, 3


@dataclass(frozen=True)
class Trial:
    """How a network does with one preprocessing."""

    preprocessing: xaibench.Preprocessing
    logits: Tensor
    mismatch: float = math.inf
    """How far batch norm's inputs are from those that it saw in training."""
    accuracy: float = 0
    losses: Tensor = field(default_factory=lambda: torch.zeros(2))
    """One per photo."""

    @property
    def fits_batch_norm(self) -> bool:
        return self.mismatch < _SMALL_MISMATCH

    def graded(self, labels: list[int], order_is_open: bool) -> "Trial":
        """Against the labels; if the class order is open, in the one that suits this trial."""
        truth, scores = torch.tensor(labels), self.logits.nan_to_num().log_softmax(1)
        if order_is_open:
            by_class = scores.new_zeros(scores.shape[1], scores.shape[1])
            by_class.index_add_(0, truth, scores - scores.mean(0))
            scores = scores[:, linear_sum_assignment(by_class.numpy(), maximize=True)[1]]
        accuracy = float((scores.argmax(1) == truth).double().mean())
        losses = nn.functional.nll_loss(scores, truth, reduction="none")
        return replace(self, accuracy=accuracy, losses=losses)

    def clearly_beats(self, other: "Trial") -> bool:
        """On a few photos, the best of many settings is often best by luck."""
        closer, further = sorted([self.mismatch, other.mismatch])
        if closer < min(_SMALL_MISMATCH, further / _CLEAR_RATIO):
            return self.mismatch == closer
        lead, gains = self.accuracy - other.accuracy, other.losses - self.losses
        if abs(lead) >= _CLEAR_LEAD:
            return lead > 0
        return lead >= 0 and bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


@dataclass
class Search:
    """Tries the usual normalisations, sizes and fits in turn. The `known` settings are kept."""

    network: xaibench.Network
    photos: list[xaibench.Photo]
    labels: list[int]
    known: Collection[str]
    order_is_open: bool = False
    task: xaibench.Task | None = None
    trials: dict[xaibench.Preprocessing, Trial] = field(default_factory=dict)

    def without_labels(self) -> "Search":
        """One that goes by batch norm alone, and reuses the trials."""
        return replace(self, labels=[])

    def best(self) -> Trial:
        shapes = {(photo.image.shape[1], photo.image.shape[2]) for photo in self.photos}
        native = [s for s in shapes if len(shapes) == 1 and math.prod(s) <= _LARGEST_NATIVE_PIXELS]
        small = [size for size in native if max(size) <= _PREPARED_SIDE]
        commonest, *squares = ((side, side) for side in SIDES)
        sizes = [*small, commonest, *native, *squares]
        best = self._first_that_runs(sizes)
        if not self.labels and best.mismatch == math.inf:
            return best
        scalings: list[dict[str, Any]] = [{"mean": mean, "std": std} for mean, std in _UNIFORM]
        orders = ["grey"]
        if best.preprocessing.channels != "grey":
            scalings, orders = [*scalings, _IMAGENET], ["rgb", "bgr"]
        best = self._improve(best, scalings)
        if best.accuracy > 1 - _CLEAR_LEAD or best.fits_batch_norm:
            sizes = [size for size in sizes if max(size) <= _LARGEST_CHEAP_SIDE or size in native]
        best = self._improve(best, ({"size": size} for size in sizes))
        best = self._improve(best, (one | {"channels": c} for one in scalings for c in orders))
        short_side = round(min(best.preprocessing.size) * _USUAL_MARGIN)
        fits = [{"resize": "crop"}, {"resize": "letterbox"}]
        return self._improve(best, [*fits, {"resize": "crop", "short_side": short_side}])

    def sizes_as_good_as(self, best: Trial) -> list[tuple[int, int]]:
        """Of those that were tried. A network that pools does well on a range of sizes."""
        settings = dict(best.preprocessing)
        return [
            one.size
            for one in self.trials
            if one != best.preprocessing
            and dict(one) == settings | {"size": one.size}
            and not best.clearly_beats(self._try(dict(one)))
        ]

    def _try(self, settings: dict[str, Any]) -> Trial:
        fixed = {key: value for key, value in self.network.preprocessing if key in self.known}
        chosen = xaibench.Preprocessing(**settings | fixed)
        if chosen not in self.trials:
            network = replace(self.network, preprocessing=chosen)
            self.trials[chosen] = run_trial(network, self.photos, self.task)
        trial = self.trials[chosen]
        return trial.graded(self.labels, self.order_is_open) if self.labels else trial

    def _improve(self, best: Trial, changes: Iterable[dict[str, Any]]) -> Trial:
        found = []
        for change in changes:
            with suppress(xaibench.InputError, ValidationError):
                found.append(self._try(dict(best.preprocessing) | change))
        return min(
            (trial for trial in found if trial.clearly_beats(best)),
            key=lambda one: (
                min(one.mismatch, _SMALL_MISMATCH),
                -one.accuracy,
                float(one.losses.mean()),
            ),
            default=best,
        )

    def _first_that_runs(self, sizes: list[tuple[int, int]]) -> Trial:
        errors = []
        for size in sizes:
            for colours in (_IMAGENET, {"channels": "grey", "mean": 0, "std": 1}):
                try:
                    with suppress(ValidationError):  # at odds with a known setting
                        return self._try({"size": size, **colours})
                except xaibench.InputError as error:
                    errors.append(error)
        # An error without a cause is about the outputs, so the size was right; that one helps most.
        cause = next((error for error in errors if error.__cause__ is None), errors[0])
        raise xaibench.InputError(
            f"{cause}\nGive init a setting with --set size=160 or --set 'classes=[a, b]'."
        )


@torch.no_grad()
def run_trial(
    network: xaibench.Network, photos: list[xaibench.Photo], task: xaibench.Task | None = None
) -> Trial:
    model = xaibench.predictor(network, task=task, passes=0)
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def note_moments(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten(2)
        squares = torch.linalg.vector_norm(values, dim=2) ** 2 / values.shape[2]
        moments[layer].append(torch.stack([values.mean(2), squares], 1))

    for layer in model.module.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats:
            layer.register_forward_pre_hook(note_moments)
    images = torch.stack([network.preprocessing.fit(photo).image for photo in photos])
    outputs = (model.module(images[rows]) for rows in model.batches(len(images)))
    # Maps would fill the memory, and only a classifier's logits are graded.
    logits = torch.cat([part if part.ndim == 2 else part[:0].clone() for part in outputs]).cpu()
    apart = [_divergence(layer, *torch.cat(seen).mean(0)) for layer, seen in moments.items()]
    return Trial(network.preprocessing, logits, sum(apart) / len(apart) if apart else math.inf)


def _divergence(layer: Any, mean: Tensor, square: Tensor) -> float:
    """Kullback–Leibler, from the layer's running statistics, in its median channel."""
    variance = layer.running_var + layer.eps
    ratio = ((square - mean**2).clamp(min=0) + layer.eps) / variance
    shift = (mean - layer.running_mean) ** 2 / variance
    return float((shift + ratio - 1 - ratio.log()).median()) / 2
