import xaibench
from xaibench_standard.explainers.controls import Edges, Random
from xaibench_standard.explainers.gradients import Gradient, IntegratedGradients
from xaibench_standard.explainers.lime import Lime
from xaibench_standard.explainers.occlusion import Occlusion


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [Gradient, IntegratedGradients, Occlusion, Lime, Edges, Random]
