"""What the photos look like: a few simple properties, and embeddings."""

from collections.abc import Callable
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import xaibench
from xaibench.contracts import Encoder, Photos, Predictor

Property = Literal["brightness", "contrast", "sharpness", "saturation", "megapixels"]
_Value = TypeVar("_Value")
# Wider ones are pixels or feature maps, not pooled features, and would fill the disk.
_MOST_FEATURES = 8192
# Far below one grey level, so that a flat photo has a sharpness and a constant has no spread.
_TINY = 1e-4


def property_table(photos: Photos, model: Predictor, wanted: list[Property]) -> pd.DataFrame:
    """As text, like a label table's columns. The photos are taken as the model sees them."""
    if not wanted:
        return pd.DataFrame()
    table = pd.DataFrame(_each(photos, model, _measure, "Measuring photos"), index=list(photos))
    table["megapixels"] = [one.width * one.height / 1e6 for one in photos.facts.values()]
    return table[wanted].round(4).map("{:.3g}".format).add_prefix("photo ")


def _measure(photo: xaibench.Photo) -> dict[str, float]:
    grey = photo.image.mean(0)
    contrast = grey.std(correction=0)
    steps = torch.cat([grey.diff(dim=0).flatten(), grey.diff(dim=1).flatten()])
    return {
        "brightness": float(grey.mean()),
        "contrast": float(contrast),
        "sharpness": float(steps.square().mean().sqrt() / (contrast + _TINY)),
        "saturation": float((photo.image.amax(0) - photo.image.amin(0)).mean()),
    }


def embeddings(photos: Photos, model: Predictor, encoder: Encoder | None) -> list[np.ndarray]:
    """The model's own features or an encoder's; and colour and texture, which those may ignore."""
    plain = xaibench.resolve("encoder", "colour-texture")
    features = None if encoder or model.task.is_spatial else _own_features(photos, model)
    if features is None:
        chosen = (encoder or xaibench.resolve("encoder", None)).available()
        features = None if chosen == plain else _encoded(photos, model, chosen)
    colours = _encoded(photos, model, plain)
    colours = (colours - colours.mean(0)) / (colours.std(0) + _TINY)
    return [one.float().numpy() for one in (features, colours) if one is not None]


def _own_features(photos: Photos, model: Predictor) -> Tensor | None:
    try:
        backbone = model.backbone()
    except (xaibench.NotApplicable, xaibench.InputError):
        return None
    width = backbone(torch.zeros(1, 3, *model.preprocessing.size)).shape[1]
    return photos.features(backbone) if width <= _MOST_FEATURES else None


def _encoded(photos: Photos, model: Predictor, encoder: Encoder) -> Tensor:
    # What doesn't depend on the model is stored once for all of them.
    read_model = model if encoder.reads_model else None

    def embed(photo: xaibench.Photo) -> Tensor:
        patches = encoder.patches(photo.image, read_model).flatten(0, 1)
        return torch.cat([patches.mean(0), patches.std(0, correction=0)])

    return torch.stack(_each(photos, model, embed, "Embedding photos"))


def _each(
    photos: Photos, model: Predictor, function: Callable[[xaibench.Photo], _Value], step: str
) -> list[_Value]:
    values = []
    for name in photos:
        values.append(photos.cached(name, function, preprocessing=model.preprocessing))
        photos.progress(step, len(values), len(photos))
    return values
