"""The photovoltaic study: its spec, networks, proxy mask and analyses."""

import xaibench
from xaibench_pv.analyses.faithfulness import FaithfulnessSummary
from xaibench_pv.analyses.lime_pictures import LimePictures
from xaibench_pv.analyses.lime_summary import LimeSummary
from xaibench_pv.analyses.occlusion import OcclusionSummary
from xaibench_pv.analyses.overview import Overview
from xaibench_pv.lime_fit import LimeMse, LimeR2
from xaibench_pv.networks import Baseline, Transfer
from xaibench_pv.proxy import ProxyMask
from xaibench_pv.study import Photos, Pv, PvQuick


@xaibench.hookimpl
def xaibench_datasets() -> list[type[xaibench.Dataset]]:
    return [Photos]


@xaibench.hookimpl
def xaibench_models() -> list[type[xaibench.Model]]:
    return [Baseline, Transfer]


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [LimeR2, LimeMse]


@xaibench.hookimpl
def xaibench_masks() -> list[type[xaibench.Mask]]:
    return [ProxyMask]


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Overview, LimeSummary, LimePictures, OcclusionSummary, FaithfulnessSummary]


@xaibench.hookimpl
def xaibench_studies() -> list[type[xaibench.Study]]:
    return [Pv, PvQuick]
