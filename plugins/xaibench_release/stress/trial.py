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
from xaibench_release.stress.conditions import CONDITIONS, Shot

Level = tuple[str, float]
"""A condition's name and an amount."""
_KEPT_SIDE, _OVERSAMPLING = 512, 2
"""A large photo is first reduced, but not below this longer side or this multiple of the scale at
which the model sees it. At full size the changes would take far longer than the model."""
_MOVING = ("shift", "rotation", "scale")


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
        rows, task = [], self._task
        for done, photo in enumerate(photos[["image", "group", "class"]].to_dict("records"), 1):
            name, item = photo["image"], self._photos.items[photo["image"]]
            seed = seed_from(self._seed, self._photos.facts[name].pixels)
            work = functools.partial(_outputs, self._model, tuple(levels), self._full_size, seed)
            stored = self._photos.cached(name, work)
            before, *after = stored.get("judged") or _judged(
                task, self._model.classes, [None, *levels], stored["outputs"]
            )
            was_right = task.is_correct(Decision(before["predicted"]), item)
            for (condition, level), result in zip(levels, after, strict=True):
                is_same, is_right = result["is_same"], result["is_same"]
                if was_right is not None:
                    is_right = task.is_correct(Decision(result["predicted"]), item)
                outcome = {
                    "was_right": was_right is not False,
                    "is_right": bool(is_right and result["is_finite"]),
                    "changed": not is_same,
                    "is_labelled": was_right is not None,
                    "is_grey": stored["is_grey"],
                    "side": stored["side"],
                }
                rows.append(photo | {"condition": condition, "level": level} | outcome)
            self._photos.report(f"{self._name}: stress", done, len(photos))
        return pd.DataFrame(rows)


def _outputs(
    model: Predictor, levels: tuple[Level, ...], full_size: bool, seed: int, photo: xaibench.Photo
) -> dict[str, object]:
    """The outputs for the unchanged photo, and then for each level."""
    preprocessing = model.preprocessing
    # An 8-bit camera rounds, and the model's resizing treats such a photo as its library does.
    is_eight_bit = torch.equal(_rounded(photo.image), photo.image)
    shot = _shot(photo.image, preprocessing, full_size, seed)

    def seen(level: Level | None) -> Tensor:
        image = CONDITIONS[level[0]].change(shot, level[1]) if level else shot.image
        image = image.clamp(0, 1).contiguous()
        return preprocessing.fit(xaibench.Photo(_rounded(image) if is_eight_bit else image)).image

    wanted = [None, *levels]
    facts = {"is_grey": shot.is_grey, "side": max(shot.image.shape[1:])}
    batches = (torch.stack([*map(seen, wanted[rows])]) for rows in model.batches(len(wanted)))
    if model.task.is_spatial:  # Its outputs for all levels would fill the disk.
        outputs = (row for batch in batches for row in model(batch))
        return facts | {"judged": list(_judged(model.task, model.classes, wanted, outputs))}
    logits = model.predict(len(wanted), lambda rows: torch.stack([*map(seen, wanted[rows])]))
    return facts | {"outputs": logits}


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
        is_same = not task.has_changed(first, kept, classes, bool(level and level[0] in _MOVING))
        yield {"predicted": predicted, "is_same": is_same and is_finite, "is_finite": is_finite}


def _shot(image: Tensor, preprocessing: Preprocessing, full_size: bool, seed: int) -> Shot:
    height, width = image.shape[1:]
    rows, columns = preprocessing.scaled_size(image)
    needed = _OVERSAMPLING * max(rows / height, columns / width)
    factor = 1 if full_size else min(1, max(needed, _KEPT_SIDE / max(height, width)))
    size = (max(1, round(height * factor)), max(1, round(width * factor)))
    return Shot(resize(image, size), max(1, math.sqrt(math.prod(size) / (rows * columns))), seed)


def _rounded(image: Tensor) -> Tensor:
    return (image * 255).round() / 255
