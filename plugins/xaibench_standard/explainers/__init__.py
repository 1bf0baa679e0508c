import xaibench
from xaibench_standard.explainers.cams import GradCam, GradCamPlusPlus, HiResCam, LayerCam, ScoreCam
from xaibench_standard.explainers.controls import BlurredEdges, Centre, Edges, Random
from xaibench_standard.explainers.gradient_variants import (
    BlurIntegratedGradients,
    SmoothGrad,
    VarGrad,
)
from xaibench_standard.explainers.gradients import Gradient, InputXGradient, IntegratedGradients
from xaibench_standard.explainers.lime import Lime
from xaibench_standard.explainers.occlusion import Occlusion
from xaibench_standard.explainers.rise import Rise
from xaibench_standard.explainers.rollout import AttentionRollout, GradientAttention, LeGrad
from xaibench_standard.explainers.sobol import Sobol
from xaibench_standard.explainers.stored import MapFolder


@xaibench.hookimpl
def xaibench_explainers() -> list[type[xaibench.Explainer]]:
    return [
        *(Gradient, InputXGradient, SmoothGrad, VarGrad),
        *(IntegratedGradients, BlurIntegratedGradients),
        *(GradCam, GradCamPlusPlus, HiResCam, LayerCam, ScoreCam),
        *(AttentionRollout, GradientAttention, LeGrad),
        *(Occlusion, Lime, Rise, Sobol, MapFolder),
        *(Edges, Random, Centre, BlurredEdges),
    ]
