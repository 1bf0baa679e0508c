"""The coating-failure study: ring unrolling, synthetic parts, three metrics and the verdict."""

import xaibench
from xaibench_coating.dataset import Rings
from xaibench_coating.metrics import FeatureSensitivity, NoiseSusceptibility, Speed
from xaibench_coating.model import PooledResnet
from xaibench_coating.ring import Ring as Ring
from xaibench_coating.ring import find_ring as find_ring
from xaibench_coating.studies import Coating, CoatingQuick
from xaibench_coating.synthetic import SyntheticRings
from xaibench_coating.verdict import Verdict


@xaibench.hookimpl
def xaibench_datasets() -> list[type[xaibench.Dataset]]:
    return [Rings, SyntheticRings]


@xaibench.hookimpl
def xaibench_models() -> list[type[xaibench.Model]]:
    return [PooledResnet]


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [FeatureSensitivity, NoiseSusceptibility, Speed]


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Verdict]


@xaibench.hookimpl
def xaibench_studies() -> list[type[xaibench.Study]]:
    return [Coating, CoatingQuick]
