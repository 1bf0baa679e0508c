"""The paper's figures, for comparison only. None means that our copy of it doesn't give one."""

import math

import pandas as pd

from xaibench.contracts import Plan

_FIGURES = (
    *("accuracy", "macro_f1", "r2", "r2_p10", "confidence", "low_r2_share", "superpixels"),
    *("high_k_share", "iou", "iou_sd", "entropy", "entropy_sd", "hoyer", "hoyer_sd"),
    "faithfulness-gap",
)
# fmt: off
_PUBLISHED = {
    "baseline":        (.638, .618, .915, .853, .60, 0,    159, 0,   .083, .030, None,   None,  None, None, .0106),
    "vgg16":           (None, None, .289, .171, .88, .425, 159, 0,   .172, .145, 8.391,  2.700, .520, .277, .0077),
    "resnet50":        (.823, .825, .416, .293, .81, .078, 159, 0,   .130, .114, 9.321,  3.157, .183, .252, .0153),
    "inception_v3":    (None, None, .476, .386, .69, 0,    279, .51, .111, .064, 10.321, 2.209, .013, .094, .0049),
    "efficientnet_b0": (None, None, .558, .457, .67, 0,    159, 0,   .096, .051, 9.760,  .555,  .449, .146, .0192),
}
# fmt: on
NOTE = "Published figures are the paper's, on 141 solar-panel photos and its own trained networks."


def published(plan: Plan, model: str, figure: str) -> float:
    """The paper's figure for the network that this model is, whatever its id; else NaN."""
    component = plan.models[model].component
    arch = "baseline" if component.name == "pv-baseline" else getattr(component, "arch", "")
    row = _PUBLISHED.get(str(arch).partition(".")[0], ())
    value = dict(zip(_FIGURES, row, strict=False)).get(figure)
    return math.nan if value is None else value


def published_column(plan: Plan, models: pd.Series, figure: str) -> pd.Series:
    return pd.Series([published(plan, model, figure) for model in models], models.index, float)
