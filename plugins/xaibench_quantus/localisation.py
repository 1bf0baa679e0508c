"""Whether the map lies on the mask."""

import numpy as np

import xaibench
from xaibench_quantus.bridge import evaluate, new_metric


class Localisation(xaibench.Metric):
    """Compares a map with the fault's mask."""

    better = "higher"
    category = "localisation"
    needs = ("mask", "contrast")


class Auc(Localisation):
    """The chance that a pixel on the mask is hotter than one off it: 0.5 for a random map."""

    name = "auc"
    bounds = (0, 1)

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        assert case.mask is not None
        if case.mask.all():
            raise xaibench.Undefined("the mask covers the whole image")
        return evaluate(new_metric("AUC"), case, attribution.heat, mask=case.mask)


class AttributionLocalisation(Localisation):
    """The share of the absolute attribution, for or against the class, that lies on the mask."""

    name = "attribution-localisation"
    weighted: bool = False
    """Divide by the mask's share of the image, so that chance is 1 whatever the fault's size."""

    @property
    def bounds(self) -> tuple[float, float | None]:  # type: ignore[override]
        return 0, None if self.weighted else 1

    def score(self, case: xaibench.Case, attribution: xaibench.Attribution) -> float:
        assert case.mask is not None
        sizes = attribution.values.double().abs().sum(0)
        # Quantus adds 1e-9 to the total, and takes the image's size to be 0 in a batch of one.
        metric = new_metric("AttributionLocalisation", max_size=np.inf)
        with np.errstate(divide="ignore"):
            share = evaluate(metric, case, sizes / sizes.max(), mask=case.mask)
        return share / float(case.mask.double().mean()) if self.weighted else share
