"""For a paper: its table and figures, average drop and increase, and ImageNet's class names."""

import xaibench
from xaibench_paper.analysis import Paper
from xaibench_paper.confidence import AverageDrop, AverageIncrease
from xaibench_paper.wordnet import xaibench_class_names as xaibench_class_names


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [AverageDrop, AverageIncrease]


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Paper]
