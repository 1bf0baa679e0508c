"""Guided backprop and deconvnet: zennit's rules on every ReLU, however the network calls it."""

from contextlib import closing
from typing import Any, ClassVar

from torch import Tensor, nn

import xaibench
from xaibench.contracts import ACTIVATIONS, ClassOutput, class_gradient
from xaibench.image import resize
from xaibench_zennit.calls import Call, Interception, refused


class RuledRelus(Interception):
    """Sends each ReLU call through a module of its own that carries the rule."""

    def __init__(self, network: nn.Module, rule: Any) -> None:
        super().__init__(network)
        self._rule, self._network, self._calls = rule, network, 0

    def logits(self, images: Tensor) -> Tensor:
        with self:
            logits = self._network(images)
        if not self._calls:
            raise xaibench.NotApplicable("the rule is for ReLU, and the network shows none")
        return logits

    def instead(self, call: Call) -> Tensor | None:
        if call.name not in ACTIVATIONS:
            return None
        self._calls += 1
        if call.name == "relu":
            return self.ruled(nn.ReLU(), self._rule(), call.tensors[0])
        return refused(call.on(), f"the rule is for ReLU, and the network uses {call.name}")


class ReluRule(xaibench.Explainer):
    """A gradient whose way back through each ReLU follows one of zennit's rules."""

    kind = "sensitivity"
    heat_rule = "absolute"
    rule: ClassVar[str]
    output: ClassOutput = "logit"
    """The score that is explained."""

    def explain(self, case: xaibench.Case) -> Tensor:
        import zennit.rules

        with closing(RuledRelus(case.model.module, getattr(zennit.rules, self.rule))) as relus:
            images, task = case.image[None], case.model.task
            return class_gradient(relus.logits, task, images, case.target, self.output)[0]

    def passes(self, size: tuple[int, int]) -> float:
        return 5


class GuidedBackprop(ReluRule):
    """The gradient, with each ReLU passing back only positive signal through its active units."""

    name = "guided-backprop"
    rule = "ReLUGuidedBackprop"


class Deconvnet(ReluRule):
    """The gradient, with each ReLU passing back all positive signal, active or not."""

    name = "deconvnet"
    rule = "ReLUDeconvNet"


class GuidedGradCam(xaibench.Explainer):
    """Guided backprop times Grad-CAM: the first's detail, where the second finds the class."""

    name = "guided-grad-cam"
    heat_rule = "absolute"
    layer: str | None = None
    """The submodule for Grad-CAM; by default the last feature map."""

    def explain(self, case: xaibench.Case) -> xaibench.Attribution:
        guided = GuidedBackprop().explain(case)
        cam = xaibench.resolve("explainer", {"use": "grad-cam", "layer": self.layer}).explain(case)
        where = resize(cam.values, case.model.preprocessing.size)
        return xaibench.Attribution(guided * where, cam.details, note=cam.note)

    def passes(self, size: tuple[int, int]) -> float:
        return 10
