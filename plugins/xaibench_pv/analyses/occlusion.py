"""Where occlusion's heat lies, and how concentrated it is."""

from collections.abc import Iterator
from typing import Any

import xaibench
from xaibench.contracts import Output, Terms
from xaibench.image import overlay
from xaibench.plot import picture_grid
from xaibench_pv.analyses.common import (
    MOST_CLASSES,
    ExplainerSummary,
    explained,
    metric_outputs,
    scores_with_controls,
    short_name,
)
from xaibench_pv.published import NOTE

_PROXY = "What stands out in colour from its surroundings: a poor stand-in for the fault's mask."


class OcclusionSummary(ExplainerSummary):
    """Occlusion's IoU, entropy and Hoyer sparsity per model and class, and a grid of overlays."""

    name = "occlusion-summary"
    title = "Occlusion"
    explainer_name = "occlusion"
    metric_names = ("iou", "entropy", "hoyer")

    def outputs(self, evidence: xaibench.Evidence, explainer: str) -> Iterator[Output]:
        yield xaibench.Text(f"Flat maps have no score, and count as left out. {NOTE}")
        for metric in self.metrics(evidence.plan, explainer):
            rows = scores_with_controls(evidence, explainer, metric)
            label, stem = f"Occlusion's {metric}", f"occlusion-{metric}"
            entry = evidence.plan.metrics[metric]
            if "mask" not in entry.component.needs:
                yield from metric_outputs(evidence, rows, explainer, metric, label, stem)
                continue
            # Scores against a proxy and against real masks never share a mean.
            against = entry.against.name if entry.against else "real"
            is_real = rows["image"].map(evidence.images.set_index("image")["has_mask"]).astype(bool)
            source = is_real.map({True: "real" if against == "proxy" else against, False: against})
            for mask, part in rows.groupby(source):
                names = f"{label} against the {mask} mask", f"{stem}-{mask}"
                if mask == "proxy":
                    yield Terms({"proxy mask": _PROXY})
                yield from metric_outputs(evidence, part, explainer, metric, *names)
        caption = "One photo per class, and each model's map of it with the class that it predicts."
        grid = _overlay_grid(evidence, explainer)
        yield xaibench.Figure("occlusion-overlays", grid, caption, photographic=True)


def _overlay_grid(evidence: xaibench.Evidence, explainer: str) -> Any:
    rows = explained(evidence, explainer)
    chosen = rows.groupby("class")["image"].first().head(MOST_CLASSES)
    predicted = rows.set_index(["model", "image"])["predicted"]
    models = list(rows["model"].unique())

    def cell(model: str, image: str) -> Any:
        if (model, image) not in predicted:
            return None
        photo, heat = (
            evidence.view(model, image),
            evidence.attribution(model, explainer, image).heat,
        )
        return overlay(photo.image, heat, photo.mask), predicted[model, image]

    photos: list[Any] = [
        (overlay(evidence.view(models[0], image).image), f"{label}\n{short_name(image)}")
        for label, image in chosen.items()
    ]
    overlays = [[cell(model, image) for image in chosen] for model in models]
    return picture_grid([photos, *overlays], ["photo", *models])
