"""Where a regression is off."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import xaibench
from xaibench.contracts import Output
from xaibench.plot import PALETTE
from xaibench_tasks.regression import labels_and_values

_GUIDE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 0.8}


class Residuals(xaibench.Analysis):
    """A regression's values and residuals against the labels, and the photo that is most off."""

    name = "residuals"
    standalone = True
    title = "Residuals"
    tasks = ("regression",)

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        tables = []
        for model in evidence.models:
            known = [one for one in evidence.predictions_of(model) if one.item.label is not None]
            if not known:
                raise xaibench.NotApplicable("no evaluation photo has a label")
            images, names = [one.item.name for one in known], known[0].classes
            figure, axes = xaibench.subplots(len(names), 2, (3.6, 3))
            for panels, name, truth, said in zip(
                axes, names, *labels_and_values(known), strict=True
            ):
                residuals = said - truth
                for panel, values in zip(panels, (said, residuals), strict=True):
                    panel.scatter(truth, values, s=12, alpha=0.6, color=PALETTE[0], linewidths=0)
                panels[0].axline((truth[0], truth[0]), slope=1, **_GUIDE)
                panels[1].axhline(0, **_GUIDE)
                panels[0].set(xlabel=f"true {name}", ylabel=f"predicted {name}")
                panels[1].set(xlabel=f"true {name}", ylabel="predicted less true")
                worst = np.abs(residuals).argmax()
                yield xaibench.Text(
                    f"On half of the photos, the {name} from {model} is off by at most "
                    f"{np.median(np.abs(residuals)):.3g}. It is most off on {images[worst]}: "
                    f"{said[worst]:.4g} in place of {truth[worst]:.4g}.",
                    headline=True,
                )
                columns = {"label": truth, "predicted": said, "residual": residuals}
                tables.append(
                    pd.DataFrame({"model": model, "output": name, "image": images, **columns})
                )
            caption = f"{model} on {len(known)} photos. A perfect model lies on the dashed lines."
            yield xaibench.Figure(f"residuals/{model}", figure, caption)
        yield xaibench.Table("residuals", pd.concat(tables), in_report=False)
