import xaibench
from xaibench_standard.metrics.axioms import Completeness, InputInvariance, NonSensitivity
from xaibench_standard.metrics.blindness import ModelBlindness
from xaibench_standard.metrics.concentration import Entropy, Hoyer
from xaibench_standard.metrics.curves import (
    Deletion,
    DeletionLerf,
    FaithfulnessGap,
    Insertion,
    InsertionLerf,
)
from xaibench_standard.metrics.effects import (
    FaithfulnessCorrelation,
    FaithfulnessEstimate,
    Infidelity,
    MonotonicityCorrelation,
    SensitivityN,
)
from xaibench_standard.metrics.localisation import Iou
from xaibench_standard.metrics.mosaic import Mosaic
from xaibench_standard.metrics.pointing import (
    PointingGame,
    RelevanceMass,
    RelevanceRank,
    TopKIntersection,
)
from xaibench_standard.metrics.randomisation import (
    EfficientMprt,
    ModelRandomisation,
    RandomLogit,
    SmoothMprt,
)
from xaibench_standard.metrics.regions import Irof, Monotonicity, RegionPerturbation, Selectivity
from xaibench_standard.metrics.removal import RemovalGap
from xaibench_standard.metrics.road import Road


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [
        *(RemovalGap, Deletion, Insertion, FaithfulnessGap),
        *(DeletionLerf, InsertionLerf),
        *(Selectivity, RegionPerturbation, Irof, Road, Monotonicity),
        *(FaithfulnessCorrelation, FaithfulnessEstimate, SensitivityN),
        *(Infidelity, MonotonicityCorrelation),
        *(Iou, PointingGame, RelevanceMass, RelevanceRank, TopKIntersection, Mosaic),
        *(Entropy, Hoyer),
        *(ModelRandomisation, RandomLogit, SmoothMprt, EfficientMprt, ModelBlindness),
        *(Completeness, NonSensitivity, InputInvariance),
    ]
