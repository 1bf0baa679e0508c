"""Showing a model photos under changed conditions, and recording its decisions."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench import Preprocessing
from xaibench.contracts import Decision, Predictor
from xaibench.image import resize
from xaibench.keys import seed_from
from xaibench_release.stress.conditions import CONDITIONS, Original

Level = tuple[str, float]
"""A condition's name and an amount."""
# At full size, changing a large photo takes far longer than the model does. Where that alters
# nothing, it is first reduced: to this longer side, or to this multiple of the model's scale.
_KEPT_SIDE, _LEAST_OVERSAMPLING = 512, 2
# These resize without averaging, so the model sees single pixels of the original.
_SKIPPING_PIXELS = ("nearest", "opencv-linear", "opencv-cubic")


class Trial:
    """One model's decisions under changed conditions. Its outputs are stored for each photo."""

    def __init__(self, evidence: xaibench.Evidence, model: str, full_size: bool) -> None:
        self._photos, self._name, self._model = evidence.photos, model, evidence.models[model]
        self._seed, self._full_size = evidence.seed, full_size
        self._task = self._model.task
        if not self._task.has_probabilities:
            self._task = self._task.scaled_to(evidence.predictions_of(model))

    def decisions(self, photos: pd.DataFrame, levels: Sequence[Level]) -> pd.DataFrame:
        """A row per photo and level. `photos` has image, group and class.

        A photo that can't be judged counts as right while its decision stays as it was.
        """
        by_size: dict[bool, list[Level]] = {True: [], False: []}
        for level in levels:
            by_size[self._needs_full_size(level)].append(level)
        rows = []
        for done, photo in enumerate(photos[["image", "group", "class"]].to_dict("records"), 1):
            outcomes: dict[Level, dict[str, bool]] = {}
            for full_size, alike in by_size.items():
                outcomes |= self._outcomes(photo["image"], alike, full_size) if alike else {}
            rows += [photo | {"condition": c, "level": n} | outcomes[c, n] for c, n in levels]
            self._photos.progress(f"{self._name}: stress", done, len(photos))
        return pd.DataFrame(rows)

    def _needs_full_size(self, level: Level) -> bool:
        interpolation = self._model.preprocessing.interpolation
        skips_pixels = any(name in interpolation for name in _SKIPPING_PIXELS)
        return self._full_size or skips_pixels or CONDITIONS[level[0]].is_per_pixel

    def _outcomes(
        self, name: str, levels: list[Level], full_size: bool
    ) -> dict[Level, dict[str, bool]]:
        """Each level's decision on one photo, against that on the unchanged photo of that size."""
        task, item = self._task, self._photos.items[name]
        seed = seed_from(self._seed, self._photos.facts[name].pixels)
        work = functools.partial(_outputs, self._model, tuple(levels), full_size, seed)
        stored = self._photos.cached(name, work)
        before, *after = stored.get("judged") or _judged(
            task, self._model.classes, [None, *levels], stored["outputs"]
        )
        was_right, outcomes = task.is_correct(Decision(before["predicted"]), item), {}
        for level, result in zip(levels, after, strict=True):
            is_right = result["is_same"]
            if was_right is not None:
                is_right = task.is_correct(Decision(result["predicted"]), item)
            outcomes[level] = {
                "was_right": was_right is not False,
                "is_right": bool(is_right and result["is_finite"]),
                "changed": not result["is_same"],
                "is_labelled": was_right is not None,
                "is_grey": stored["is_grey"],
            }
        return outcomes


def _outputs(
    model: Predictor, levels: tuple[Level, ...], full_size: bool, seed: int, photo: xaibench.Photo
) -> dict[str, object]:
    """The outputs for the unchanged photo, and then for each level."""
    preprocessing = model.preprocessing
    # An 8-bit camera rounds, and the model's resizing treats such a photo as its library does.
    is_eight_bit = torch.equal(_round_in_place(photo.image.clone()), photo.image)
    original = _original(photo.image, preprocessing, full_size, seed)

    def seen(level: Level | None) -> Tensor:
        image = CONDITIONS[level[0]].change(original, level[1]) if level else original.image
        image = image.clamp(0, 1).contiguous()
        image = _round_in_place(image) if is_eight_bit else image
        return preprocessing.fit(xaibench.Photo(image)).image

    def batch(rows: slice) -> Tensor:
        return torch.stack([seen(level) for level in wanted[rows]])

    wanted, facts = [None, *levels], {"is_grey": original.is_grey}
    if model.task.is_spatial:  # Its outputs for all levels would fill the disk.
        outputs = (row for rows in model.batches(len(wanted)) for row in model(batch(rows)))
        return facts | {"judged": list(_judged(model.task, model.classes, wanted, outputs))}
    return facts | {"outputs": model.predict(len(wanted), batch)}


def _judged(
    task: xaibench.Task,
    classes: Sequence[str],
    levels: Sequence[Level | None],
    outputs: Iterable[Tensor],
) -> Iterator[dict[str, Any]]:
    """Each level's decision, and whether it is that of the first."""
    first = None
    for level, row in zip(levels, outputs, strict=True):
        is_finite, kept = bool(row.amax().isfinite()), task.condensed(row)
        predicted = task.decide(kept, classes).predicted
        first = kept if first is None else first
        has_moved = level is not None and CONDITIONS[level[0]].moves
        is_same = not task.has_changed(first, kept, classes, has_moved)
        yield {"predicted": predicted, "is_same": is_same and is_finite, "is_finite": is_finite}


def _original(image: Tensor, preprocessing: Preprocessing, full_size: bool, seed: int) -> Original:
    height, width = image.shape[1:]
    rows, columns = preprocessing.scaled_size(image)
    needed = _LEAST_OVERSAMPLING * max(rows / height, columns / width)
    factor = 1 if full_size else min(1, max(needed, _KEPT_SIDE / max(height, width)))
    size = (max(1, round(height * factor)), max(1, round(width * factor)))
    oversampling = max(1, math.sqrt(math.prod(size) / (rows * columns)))
    return Original(resize(image, size), oversampling, seed)


def _round_in_place(image: Tensor) -> Tensor:
    """To 8 bits."""
    return image.mul_(255).round_().div_(255)
