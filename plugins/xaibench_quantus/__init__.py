"""Metrics that Quantus computes. Those that it gets wrong are in the standard bundle."""

import xaibench
from xaibench_quantus.complexity import EffectiveComplexity, Sparseness
from xaibench_quantus.localisation import AttributionLocalisation, Auc
from xaibench_quantus.robustness import AvgSensitivity, Continuity, LocalLipschitz, MaxSensitivity
from xaibench_quantus.stability import (
    RelativeInputStability,
    RelativeOutputStability,
    RelativeRepresentationStability,
)


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [
        *(Auc, AttributionLocalisation),
        *(Sparseness, EffectiveComplexity),
        *(MaxSensitivity, AvgSensitivity, LocalLipschitz, Continuity),
        *(RelativeInputStability, RelativeOutputStability, RelativeRepresentationStability),
    ]
