"""A grid of maps, a row per photo, in which every pixel that the model saw is kept."""

import math
import textwrap
from typing import Any

import pandas as pd
from PIL import Image
from torch import Tensor

import xaibench
from xaibench.image import stretched
from xaibench.plot import picture_grid

# Below this, the lettering of a printed figure is jagged.
_LEAST_DPI = 200
_TITLE_WIDTH = 24


def draw_grid(evidence: xaibench.Evidence, model: str, maps: pd.DataFrame) -> Any:
    """`maps` holds this model's rows for the photos to show, in their order."""
    rows: list[list[tuple[Image.Image, str] | None]] = []
    row_titles, classes = [], evidence.models[model].classes
    for (name, target), own in maps.groupby(["image", "target"], sort=False):
        photo = evidence.view(model, name).image
        pictures = [(xaibench.overlay(photo), "" if rows else "photo")]
        for row in own.itertuples():
            title = "" if rows else textwrap.fill(row.explainer, _TITLE_WIDTH)
            if row.status == "ok":
                heat = _shown(evidence.attribution(model, row.explainer, name, target))
                pictures.append((xaibench.overlay(photo, heat), title))
            else:
                blank = Image.new("RGB", pictures[0][0].size, "white")
                pictures.append((blank, f"{title}\n({row.status})".strip()))
        rows.append([*pictures])
        row_titles.append(evidence.class_names.get(classes[target], classes[target]))
    figure = picture_grid(rows, row_titles)
    for panel in figure.axes:
        for image in panel.images:
            image.set_interpolation("none")
    return figure


def _shown(attribution: xaibench.Attribution) -> Tensor:
    """Signed heat has extreme pixels at both ends, which would leave the rest in one colour."""
    heat = attribution.heat
    if attribution.heat_rule == "signed":
        heat = 1 - stretched(1 - heat)
    return stretched(heat)


def whole_pixel_dpi(figure: Any) -> float:
    """The resolution at which each pixel of a map is a whole number of the picture's."""
    panel = figure.axes[0]
    inches = panel.get_position().width * figure.get_figwidth()
    native: float = panel.images[0].get_array().shape[1] / inches
    return native * math.ceil(_LEAST_DPI / native)
