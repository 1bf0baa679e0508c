"""What networks from a model zoo share."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PositiveInt
from torch import nn

import xaibench
from xaibench.contracts import Channels, CropRounding, Mean, Resize, Size, Std
from xaibench.image import Interpolation
from xaibench_standard.models.checkpoint import Checkpoint
from xaibench_standard.models.verified import VerifiedModel


class PublishedModel(VerifiedModel):
    """A network whose publisher gives its preprocessing, which the spec may override."""

    weights: Path | None = None
    """Your own checkpoint of this network, in place of the published weights."""
    weights_key: str | None = None
    """Which set of weights, where the checkpoint holds several, such as model_ema."""
    size: Size | None = None
    """Height and width. Like mean and std, by default what the network was published with."""
    resize: Resize | None = None
    """How a photo of another shape is fitted. By default as published; stretched for training."""
    short_side: PositiveInt | None = None
    """Resize the shorter side to this, then crop `size` from the centre."""
    interpolation: Interpolation | None = None
    """By default as published; Pillow's bilinear for training."""
    crop_rounding: CropRounding | None = None
    """How a crop's offset is rounded."""
    fill: Mean | None = None
    """The colour of a letterbox's padding, as RGB in [0, 1]."""
    mean: Mean | None = None
    """What is subtracted from values in [0, 1]."""
    std: Std | None = None
    """What they are then divided by."""

    def saved_classes(self, checkpoint: Checkpoint | None, labels: Sequence[str]) -> list[str]:
        """The spec's classes, else the checkpoint's; none if it is to learn other ones."""
        if self.classes or checkpoint is None:
            return self.classes or []
        return checkpoint.classes(labels, self.train is not None) or []

    def own_classes(self, classes: Sequence[str]) -> Sequence[str]:
        """The classes of a network that is yours, or is about to be trained."""
        if not (self.classes or classes):
            raise xaibench.InputError(
                "The photos have no labels, so list the network's classes under `classes`."
            )
        return self.classes or classes

    def preprocessing(
        self,
        size: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
        channels: Channels = "rgb",
        geometry: Mapping[str, Any] | None = None,
    ) -> xaibench.Preprocessing:
        """The published values, unless the spec gives others. `geometry` is for `size`."""
        mean, std = self.mean or mean, self.std or std
        count = 1 if channels == "grey" else 3
        if not {len(mean), len(std)} <= {1, count}:
            raise xaibench.InputError(
                f"The network takes {count} channel(s): give a mean and std that fit.", ("mean",)
            )
        settings = dict(geometry or {})
        if self.resize or self.short_side:
            # The published margin belongs to the published way of fitting.
            settings.pop("resize", None)
            settings.pop("short_side", None)
        elif self.size and settings.get("short_side"):
            scaled = settings["short_side"] * min(self.size) // min(size)
            # A short side can't promise that the photo covers an oblong.
            settings["short_side"] = scaled if self.size[0] == self.size[1] else None
        settings |= {"size": size, "channels": channels, "mean": mean, "std": std}
        fields = xaibench.Preprocessing.model_fields
        given = {name: value for name, value in self if name in fields and value is not None}
        return xaibench.Preprocessing(**settings | given)


def timm_geometry(config: Mapping[str, Any], size: Sequence[int]) -> dict[str, Any]:
    """What timm's transform for evaluation does with this configuration, at this size."""
    from timm.data import DEFAULT_CROP_MODE, DEFAULT_CROP_PCT

    mode = config.get("crop_mode") or DEFAULT_CROP_MODE
    short_side = math.floor(min(size) / (config.get("crop_pct") or DEFAULT_CROP_PCT))
    geometry = {
        "resize": {"squash": "stretch", "border": "letterbox"}.get(mode, "crop"),
        "short_side": short_side if size[0] == size[1] or mode != "center" else None,
        "interpolation": config.get("interpolation") or "bicubic",
    }
    if mode == "border":
        geometry["fill"] = [round(255 * value) / 255 for value in config["mean"]]
    return geometry


def last_layer(module: nn.Module) -> str:
    """The name of a zoo network's classifier."""
    kinds = nn.Linear | nn.Conv2d  # SqueezeNet ends in a convolution
    return [name for name, layer in module.named_modules() if isinstance(layer, kinds)][-1]


def published_classes(words: Sequence[str], classes: Sequence[str]) -> Sequence[str]:
    """Distinct names for the outputs; WordNet ids if the dataset has ImageNet's own folders."""
    from timm.data import ImageNetInfo

    ids = ImageNetInfo().label_names()
    if len(words) == len(ids) and "tench" in words[0] and set(classes) & set(ids):
        return ids
    counts = Counter(words)
    return [word if counts[word] == 1 else f"{word} ({n})" for n, word in enumerate(words)]
