"""The paper's four LIME pictures per photo."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image

import xaibench
from xaibench.contracts import Output
from xaibench.image import to_picture
from xaibench.plot import subplots
from xaibench_pv.analyses.common import ExplainerSummary, explained

# The paper's red, green and blue. Numbers tell them apart under colour blindness.
_COLOURS = [(0.9, 0.0, 0.0), (0.0, 0.75, 0.0), (0.0, 0.25, 1.0)]
_NUMBER = {"ha": "center", "va": "center", "color": "white", "weight": "bold", "fontsize": 8}


class LimePictures(ExplainerSummary):
    """Per photo: the original, its superpixels, the top three, and their coefficients."""

    name = "lime-pictures"
    title = "LIME pictures"
    explainer_name = "lime"

    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
        rows, sheet = explained(evidence, explainer), _Sheet()
        yield xaibench.Text(f"Of {len(rows)} sets of pictures, this is each model's first.")
        for row in rows.assign(first=~rows.duplicated("model")).to_dict("records"):
            model, image = row["model"], row["image"]
            details = evidence.attribution(model, explainer, image).details
            title = f"{model} predicts {row['predicted']} with probability {row['confidence']:.3f}"
            target = evidence.models[model].classes[row["target"]]
            if target != row["predicted"]:
                title += f"; explained: {target}"
            picture = sheet.drawn(title, evidence.view(model, image).image, details)
            name = f"lime/{model}/{row['class']}/{PurePosixPath(image).stem}"
            yield xaibench.Figure(name, picture, image, in_report=row["first"], photographic=True)


def top_superpixels(coefficients: torch.Tensor) -> list[int]:
    """Up to three with a positive coefficient, largest first."""
    order = coefficients.argsort(descending=True, stable=True)[: len(_COLOURS)]
    return [int(index) for index in order if coefficients[index] > 0]


def _pictures(image: torch.Tensor, segments: torch.Tensor, top: list[int]) -> list[torch.Tensor]:
    from skimage.segmentation import find_boundaries

    borders = torch.from_numpy(find_boundaries(segments.numpy(), mode="outer"))
    tinted = (0.35 + 0.5 * image.mean(0)).expand_as(image)
    for index, colour in zip(top, _COLOURS, strict=False):
        paint = 0.2 * image + 0.8 * torch.tensor(colour).view(3, 1, 1)
        tinted = torch.where(segments == index, paint, tinted)
    return [image, torch.where(borders, torch.tensor([1.0, 1, 0]).view(3, 1, 1), image), tinted]


class _Sheet:
    """One figure for all photos, as making its axes takes longer than drawing them."""

    def __init__(self) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        margins = {"left": 0.01, "right": 0.92, "top": 0.8, "bottom": 0.1, "wspace": 0.06}
        self.figure, (self.panels,) = subplots(1, 4, (2, 2.5), gridspec_kw=margins)
        self.figure.set(layout_engine="none", dpi=130)
        self.canvas = FigureCanvasAgg(self.figure)
        for panel in self.panels[:3]:
            panel.set_axis_off()
        chart = self.panels[3]
        self.bars = chart.bar(["1", "2", "3"], 0, color=_COLOURS)
        chart.set_title("coefficients", y=1)
        chart.yaxis.tick_right()
        chart.spines[["left", "right"]].set_visible(False)

    def drawn(self, title: str, image: torch.Tensor, details: dict[str, Any]) -> Image.Image:
        coefficients = details["coefficients"]
        top = top_superpixels(coefficients)
        titles = f"{len(coefficients)} superpixels", "top three" if top else "none is positive"
        pictures = _pictures(image, details["segments"], top)
        shown = []
        for panel, name, picture in zip(self.panels, ("original", *titles), pictures, strict=False):
            shown.append(panel.imshow(to_picture(picture)))
            panel.set_title(name, y=1)
        for rank, index in enumerate(top, 1):
            y, x = (details["segments"] == index).nonzero().float().mean(0).tolist()
            shown.append(self.panels[2].text(x, y, str(rank), **_NUMBER))
        heights = [*coefficients[top].tolist(), 0, 0, 0]
        for bar, height in zip(self.bars, heights, strict=False):
            bar.set_height(height)
        self.panels[3].set_ylim(0, 1.05 * heights[0] or 1)
        self.figure.suptitle(title)
        self.canvas.draw()
        for layer in shown:
            layer.remove()
        return Image.fromarray(np.array(self.canvas.buffer_rgba()))
