"""Explainers that change the backward pass: by zennit's rules, and by rules for transformers."""

import xaibench
from xaibench_zennit.fullgrad import FullGrad
from xaibench_zennit.relevance import ExcitationBackprop, Lrp
from xaibench_zennit.relu_rules import Deconvnet, GuidedBackprop, GuidedGradCam


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [GuidedBackprop, Deconvnet, GuidedGradCam, Lrp, ExcitationBackprop, FullGrad]
