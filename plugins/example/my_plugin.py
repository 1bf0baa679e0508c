import xaibench


class Brightness(xaibench.Explainer):
    """Pixel brightness, raised to a power."""

    name = "brightness"
    power: float = 1.0

    def explain(self, case):
        return case.image**self.power


class Peak(xaibench.Metric):
    """Largest attribution."""

    name = "peak"
    better = "higher"

    def score(self, case, attribution):
        return float(attribution.values.max())


@xaibench.hookimpl
def xaibench_explainers():
    return [Brightness]


@xaibench.hookimpl
def xaibench_metrics():
    return [Peak]
