import xaibench
from xaibench_standard.metrics.concentration import Entropy, Hoyer
from xaibench_standard.metrics.curves import Deletion, FaithfulnessGap, Insertion
from xaibench_standard.metrics.localisation import Iou


@xaibench.hookimpl
def xaibench_metrics() -> list[type[xaibench.Metric]]:
    return [Deletion, FaithfulnessGap, Insertion, Entropy, Hoyer, Iou]
