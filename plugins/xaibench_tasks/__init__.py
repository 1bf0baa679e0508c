"""Multi-label, regression, anomaly, segmentation and detection models."""

import xaibench
from xaibench_tasks.anomaly import Anomaly, AnomalyMap
from xaibench_tasks.controls import OwnBox, OwnRegion
from xaibench_tasks.detection import Detection
from xaibench_tasks.multi_label import MultiLabel
from xaibench_tasks.regression import Regression
from xaibench_tasks.residuals import Residuals
from xaibench_tasks.segmentation import Segmentation


@xaibench.hookimpl
def xaibench_tasks() -> list[type[xaibench.Task]]:
    return [MultiLabel, Regression, Anomaly, Segmentation, Detection]


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [AnomalyMap, OwnBox, OwnRegion]


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Residuals]
