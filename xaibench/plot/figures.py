"""Charts and grids of pictures, and saving them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from PIL import Image

from xaibench.image.pictures import HEAT_COLOURS, SIGNED_COLOURS, encoded
from xaibench.plot.lettering import make_legible

PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
"""Okabe and Ito's colours, which stay apart under colour blindness."""
_SLANTED = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
_grids: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def figure_files(picture: Any, photographic: bool) -> dict[str, bytes]:
    """A matplotlib figure or Pillow image as files, by suffix. The first is for the report."""
    if isinstance(picture, Image.Image):
        suffix, image_format = (".jpg", "JPEG") if photographic else (".png", "PNG")
        return {suffix: encoded(picture.convert("RGB"), image_format)}
    formats: dict[str, dict[str, Any]] = (
        {"jpg": {"pil_kwargs": {"quality": 85}}, "pdf": {"metadata": {"CreationDate": None}}}
        if photographic
        else {"png": {}, "svg": {"metadata": {"Date": None}}}
    )
    make_legible(picture)
    files = {}
    for suffix, options in formats.items():
        picture.savefig(stream := io.BytesIO(), format=suffix, **options)
        files[f".{suffix}"] = stream.getvalue()
        picture.set_layout_engine("none")  # once is enough, and takes as long as drawing
    return files


@contextmanager
def figure_style() -> Iterator[None]:
    """What every analysis draws under. Class names with dollar signs stay plain text."""
    import matplotlib
    from cycler import cycler

    style: Any = {
        "text.parse_math": False,
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.titlesize": 10,
        "font.size": 9,
        "figure.constrained_layout.use": True,
        "legend.frameon": False,
        "savefig.dpi": 130,
        "pdf.fonttype": 42,
        "svg.hashsalt": "xaibench",
    }
    with matplotlib.rc_context(style):
        yield


def subplots(
    rows: int = 1, columns: int = 1, cell: tuple[float, float] = (4, 3), **options: Any
) -> tuple[Any, np.ndarray]:
    """A figure and its rows × columns axes, each `cell` inches wide and high, without pyplot."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(columns * cell[0], rows * cell[1]))
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def picture_grid(
    pictures: list[list[tuple[Image.Image, str] | None]], row_titles: list[str], legend: bool = True
) -> Any:
    """A figure of titled pictures, row by row, with the heat's colour bar."""
    from matplotlib.cm import ScalarMappable

    cells = [cell for row in pictures for cell in row if cell]
    # In inches. Automatic layout would take longer than the drawing.
    side, gap, left, right = 1.7, 0.08, 0.3, 0.8 if legend else 0.02
    tall = side * min(1, max(picture.height / picture.width for picture, _ in cells))
    above = 0.12 + 0.14 * max(title.count("\n") + 1 for _, title in cells)
    rows, columns = len(pictures), max(map(len, pictures))
    width, height = left + columns * (side + gap) + right, rows * (above + tall)
    grid = {"left": left / width, "right": 1 - (gap + right) / width, "wspace": gap / side}
    grid |= {"bottom": 0.003, "top": 1 - above / height, "hspace": above / tall}
    figure, axes = subplots(rows, columns, (width / columns, height / rows), gridspec_kw=grid)
    figure.set_layout_engine("none")
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False, anchor="N")
    for panels, row, title in zip(axes, pictures, row_titles, strict=True):
        panels[0].set_ylabel(_shortened(title))
        for panel, cell in zip(panels, row, strict=False):
            if cell is not None:
                panel.imshow(cell[0])
                panel.set_title("\n".join(map(_shortened, cell[1].splitlines())), fontsize=8, y=1)
    if legend:
        bar = (1 - (right - 0.05) / width, 0.5 - 0.45 * tall / height, 0.12 / width)
        place = figure.add_axes((*bar, 0.9 * tall / height))
        figure.colorbar(ScalarMappable(cmap=HEAT_COLOURS), place, label="heat")
    _grids[figure] = {"rows": list(zip(row_titles, pictures, strict=True)), "legend": legend}
    return figure


def grid_of(figure: Any) -> dict[str, Any] | None:
    """What `picture_grid` drew, so that the report can lay it out again for a narrow screen."""
    return None if isinstance(figure, Image.Image) else _grids.get(figure)


def _shortened(line: str) -> str:
    return line if len(line) <= 26 else f"{line[:10]}…{line[-15:]}"


def draw_matrix(
    panel: Any,
    table: pd.DataFrame,
    cell_format: str = "{:.3f}",
    shades: pd.DataFrame | None = None,
    limits: tuple[float, float] | None = None,
) -> None:
    """A table as shaded, labelled cells. With a negative value, the scale diverges from 0."""
    values = table.to_numpy(float)
    shown = np.ma.masked_invalid(values if shades is None else shades.to_numpy(float))
    signed = bool(np.any(shown.compressed() < 0))
    reach = np.abs(shown.compressed()).max(initial=0)
    low, high = limits or ((-reach, reach) if signed else (None, None))
    colours = SIGNED_COLOURS if signed else "Blues"
    cells = panel.imshow(shown, cmap=colours, vmin=low, vmax=high, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        dark = not np.isnan(value) and sum(cells.to_rgba(shown[row, column])[:3]) < 1.5
        text = "–" if np.isnan(value) else cell_format.format(value)
        colour = "white" if dark else "black"
        panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    panel.set_xticks(range(table.shape[1]), map(str, table.columns), **_SLANTED)
    panel.set_yticks(range(table.shape[0]), map(str, table.index))
    panel.tick_params(length=0)
    panel.set_frame_on(False)


def draw_bars(panel: Any, summary: pd.DataFrame, along: str, series: str | None = None) -> None:
    """Means with their intervals, from `summarise`: a group per `along`, a colour per `series`."""
    places = {label: place for place, label in enumerate(summary[along].unique())}
    parts = list(summary.groupby(series, sort=False)) if series else [(None, summary)]
    width = 0.8 / max(1, len(parts))
    for index, (label, part) in enumerate(parts):
        x = part[along].map(places).to_numpy(float) + (index + 0.5) * width - 0.4
        errors = (part[["low", "high"]].sub(part["mean"], axis=0)).abs().to_numpy(float).T
        panel.bar(x, part["mean"], width, yerr=errors, label=label, error_kw={"linewidth": 0.8})
    panel.set_xticks(range(len(places)), map(str, places), **_SLANTED)
    # With two or three values an interval can dwarf every bar; it then runs off the chart.
    if (reach := 3 * summary["mean"].abs().max()) > 0:
        panel.set_ylim(np.clip(panel.get_ylim(), -reach, reach))
    panel.axhline(0, color="black", linewidth=0.6)
    panel.grid(axis="y", color="#e5e5e5")
    if series:
        # Given explicitly, as matplotlib hides labels that start with an underscore.
        bars = [container for container in panel.containers if hasattr(container, "patches")]
        panel.legend(
            bars, [str(label) for label, _ in parts], loc="upper left", bbox_to_anchor=(1, 1)
        )
