"""Explainers through Captum, which is an optional extra; and DeepLIFT, by Captum's rules."""

import xaibench
from xaibench_captum.references import DeepLift, DeepShap, GradientShap
from xaibench_captum.segments import FeatureAblation, KernelShap, ShapleySampling


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [DeepLift, DeepShap, GradientShap, KernelShap, ShapleySampling, FeatureAblation]
