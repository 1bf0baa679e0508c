"""The paper's four LIME pictures per photo."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import torch

import xaibench
from xaibench_pv.analyses.common import OfExplainer, explained

_COLOURS = {"red": (0.9, 0.0, 0.0), "green": (0.0, 0.75, 0.0), "blue": (0.0, 0.25, 1.0)}


class LimePictures(OfExplainer):
    """Per photo: the original, its superpixels, the top three, and their coefficients."""

    name = "lime-pictures"
    title = "LIME pictures"
    explainer_name = "lime"

    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[xaibench.Output]:
        rows = explained(evidence, explainer)
        yield xaibench.Text(
            f"All {len(rows)} are in the run's figures folder, by model and class. "
            "Here is each model's first."
        )
        for row in rows.assign(first=~rows.duplicated("model")).to_dict("records"):
            model, image = row["model"], row["image"]
            details = evidence.attribution(model, explainer, image).details
            figure = _four_pictures(evidence.view(model, image).image, details)
            title = f"{model} predicts {row['predicted']} with probability {row['confidence']:.3f}"
            target = evidence.models[model].classes[row["target"]]
            figure.suptitle(title + f"; explained: {target}" * (target != row["predicted"]))
            name = f"lime/{model}/{row['class']}/{PurePosixPath(image).stem}"
            yield xaibench.Figure(name, figure, image, in_report=row["first"], photographic=True)


def top_superpixels(coefficients: torch.Tensor) -> list[int]:
    """Up to three with a positive coefficient, largest first."""
    order = coefficients.argsort(descending=True, stable=True)[: len(_COLOURS)]
    return [int(index) for index in order if coefficients[index] > 0]


def _four_pictures(image: torch.Tensor, details: dict[str, Any]) -> Any:
    from skimage.segmentation import find_boundaries

    segments, coefficients = details["segments"], details["coefficients"]
    top = top_superpixels(coefficients)
    borders = torch.from_numpy(find_boundaries(segments.numpy(), mode="outer"))
    tinted = (0.35 + 0.5 * image.mean(0)).expand_as(image)
    for index, colour in zip(top, _COLOURS.values(), strict=False):
        tinted = torch.where(
            segments == index, 0.2 * image + 0.8 * torch.tensor(colour).view(3, 1, 1), tinted
        )
    pictures = {
        "original": image,
        f"{len(coefficients)} superpixels": torch.where(
            borders, torch.tensor([1.0, 1, 0]).view(3, 1, 1), image
        ),
        "top three" if top else "none is positive": tinted,
    }
    # Fixed margins: automatic layout would take longer than the drawing, for each of many photos.
    margins = {"left": 0.01, "right": 0.93, "top": 0.8, "bottom": 0.1, "wspace": 0.06}
    figure, (panels,) = xaibench.subplots(1, 4, (2, 2.5), gridspec_kw=margins)
    figure.set_layout_engine("none")
    for panel, (title, picture) in zip(panels, pictures.items(), strict=False):
        panel.imshow(xaibench.to_picture(picture))
        panel.set_title(title)
        panel.set_axis_off()
    bars = panels[3]
    bars.bar(list(_COLOURS)[: len(top)], coefficients[top].tolist(), color=list(_COLOURS.values()))
    bars.set_title("coefficients")
    bars.yaxis.tick_right()
    bars.spines[["left", "right"]].set_visible(False)
    return figure
