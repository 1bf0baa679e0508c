"""Reading a segmenter's outputs as logits for each class and pixel, and a photo's true classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import FirstPass
from xaibench.errors import listing
from xaibench_tasks.labels import BACKGROUND, index_of, is_background
from xaibench_tasks.outputs import ROUNDING, ScoreReader, are_probabilities, logits_of, only_place

IGNORED = 255
"""Among class numbers: a pixel that isn't scored."""


@dataclass(frozen=True)
class MapReader(ScoreReader):
    """N×classes×H×W logits, at the size of the image."""

    size: tuple[int, int] = (1, 1)
    has_sigmoids: bool = False
    """Whether each plane is a yes or no of its own, so that the background has none."""

    def as_logits(self, probabilities: Tensor) -> Tensor:
        if self.has_sigmoids:
            return logits_of(probabilities)
        return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()

    def shaped(self, values: Tensor, count: int) -> Tensor:
        logits = values[:, None] if values.ndim == 3 else values
        if logits.shape[2:] != self.size:
            logits = torch.nn.functional.interpolate(logits, self.size, mode="bilinear")
        if logits.shape[1] == 1:  # Half for each side, so that both have a gradient.
            return torch.cat([-logits, logits], dim=1) / 2
        if self.has_sigmoids:
            return torch.cat([torch.zeros_like(logits[:, :1]), logits], dim=1)
        return logits


def map_reader(network: xaibench.Network, first_pass: FirstPass) -> MapReader:
    def fits(output: Tensor) -> bool:
        return output.ndim in (3, 4) and min(output.shape[-2:]) > 1

    place = only_place(network, first_pass, fits, "a map for each class", ("out", "logits"))
    output, size = first_pass.outputs[place], network.preprocessing.size
    if output.ndim == 4 and output.shape[1:3] == size != output.shape[2:]:
        raise xaibench.InputError(
            "The network's classes are its last axis. Give the model a `postprocess` function "
            "that returns `output.permute(0, 3, 1, 2)`."
        )
    planes, names = 1 if output.ndim == 3 else output.shape[1], list(network.classes or ())
    is_squashed = are_probabilities(network, first_pass, place)
    has_sigmoids = planes == 1 or (is_squashed and (output.sum(1) - 1).abs().max() > ROUNDING)
    # As many planes as the classes that follow a named background.
    has_sigmoids |= len(names) == planes + 1 and is_background(names[0]) and not is_squashed
    names = _names(names, planes + bool(has_sigmoids))
    return MapReader(place, is_squashed, size, bool(has_sigmoids), classes=tuple(names))


def _names(given: list[str], count: int) -> list[str]:
    if len(given) == count:
        return given
    if len(given) == count - 1 and not any(map(is_background, given)):
        return [BACKGROUND, *given]
    if count == 2 and (not given or is_background(given[0])):
        return [BACKGROUND, "foreground"]
    if not given:
        return list(map(str, range(count)))
    raise xaibench.InputError(
        f"The network tells {count} classes apart, with the background, but the classes are "
        f"{listing(given)}. List its own, in output order, under `classes`.",
        ("classes",),
    )


def true_segments(
    item: xaibench.Item, photo: xaibench.Photo, classes: Sequence[str]
) -> Tensor | None:
    """H×W at the photo's own size: each pixel's class, or -1 where it isn't scored."""
    if photo.mask is None:
        return torch.zeros(photo.image.shape[1:], dtype=torch.long) if item.marked == () else None
    segments = photo.mask.long()
    if item.marked and len(classes) > 2:
        for label in item.marked:
            segments[photo.regions.get(label, photo.mask)] = _index(label, classes)
        return segments
    numbers = photo.numbers
    # In a soft-edged mask the values are shades, and the brightest are marked.
    if numbers is not None and photo.mask.equal((numbers > 0) & (numbers != IGNORED)):
        values = numbers[photo.mask].unique().tolist()
        is_plain = len(classes) == 2 or (values == [1] and item.label in classes[1:])
        if not is_plain and max(values) < len(classes):
            return numbers.long().masked_fill(numbers == IGNORED, -1)
        segments[numbers == IGNORED] = -1
    if len(classes) == 2 or not photo.mask.any():
        return segments
    if item.label not in classes:
        raise xaibench.InputError(
            f"the mask of {item.name} doesn't say which of {listing(classes)} it marks. Give it "
            "the classes' numbers as its values, or give the photo its class as its label"
        )
    return segments.masked_fill(photo.mask, classes.index(str(item.label)))


def _index(label: str, classes: Sequence[str]) -> int:
    if (index := index_of(label, classes, first=1)) is None:
        raise xaibench.InputError(f"the model has no class '{label}'. Set its `classes`")
    return index
