"""Explainers that change the backward pass, through zennit."""

import xaibench
from xaibench_zennit.relu_rules import Deconvnet, GuidedBackprop


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [GuidedBackprop, Deconvnet]
