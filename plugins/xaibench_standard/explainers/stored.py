"""Maps that were made elsewhere."""

import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import model_validator
from torch import Tensor

import xaibench
from xaibench.errors import listing
from xaibench.image import resize

_SUFFIXES = (".npy", ".png", ".tif", ".tiff")


class MapFolder(xaibench.Explainer):
    """Maps made elsewhere, read from a folder that mirrors the dataset's.

    The map of Dusty/1.jpg is Dusty/1.npy or Dusty/1.jpg.npy, or a grey PNG or TIFF of that name.
    An array is H×W, C×H×W or H×W×C. A map in the shape of the model's input covers that input;
    any other covers the whole photo, and is cropped or padded as the photo is.
    """

    name = "map-folder"
    live = False
    root: Path
    """The folder."""
    sign: Literal["positive", "absolute"] = "positive"
    """Whether only positive values are evidence, or the size of any, as in a gradient."""

    @model_validator(mode="after")
    def _holds_maps(self) -> Self:
        if not any(file.suffix.lower() in _SUFFIXES for file in self.root.rglob("*")):
            raise ValueError(f"{self.root} is no folder with maps ({listing(_SUFFIXES)})")
        return self

    def check_models(self, models: Sequence[str]) -> None:
        if len(models) > 1:
            raise xaibench.InputError(
                f"The maps in {self.root.name} were made for one model, and this spec has "
                f"{listing(models)}. Give each model a spec of its own."
            )

    def explain(self, case: xaibench.Case) -> Tensor:
        values = _read(self._file(PurePosixPath(case.name)))
        values = values.abs() if self.sign == "absolute" else values
        preprocessing = case.model.preprocessing
        (height, width), (rows, columns) = values.shape[1:], preprocessing.size
        if math.isclose(height / width, rows / columns, rel_tol=0.01) or not values.any():
            return resize(values, preprocessing.size)
        return preprocessing.fit_map(values)

    def passes(self, size: tuple[int, int]) -> float:
        return 0

    def _file(self, photo: PurePosixPath) -> Path:
        for stem in (photo, photo.with_suffix("")):
            for suffix in (*_SUFFIXES, *map(str.upper, _SUFFIXES)):
                if (file := self.root / f"{stem}{suffix}").is_file():
                    return file
        raise xaibench.Undefined(f"{self.root.name} has no map such as {photo.with_suffix('.npy')}")


def _read(file: Path) -> Tensor:
    if file.suffix.lower() == ".npy":
        array = np.load(file, allow_pickle=False)
    else:
        with Image.open(file) as picture:
            array = np.array(picture if picture.mode[0] in "IF" else picture.convert("RGB"))
        if array.ndim == 3 and np.ptp(array, axis=2).any():
            raise xaibench.InputError(
                f"{file.name} is in colour, so its values are unknown; save it grey or as .npy"
            )
        array = array[..., 0] if array.ndim == 3 else array
    values = torch.from_numpy(array.astype(np.float32))
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    values = values[None] if values.ndim == 2 else values
    if values.ndim != 3 or not {values.shape[0], values.shape[2]} & {1, 3}:
        raise xaibench.InputError(
            f"{file.name} has the shape {array.shape}, not H×W, C×H×W or H×W×C with C 1 or 3"
        )
    return values if len(values) in (1, 3) else values.permute(2, 0, 1)
