"""Guided backprop and deconvnet: zennit's rules on every ReLU, however the network calls it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import xaibench
from xaibench.contracts import ACTIVATIONS, ClassOutput, LogitModule, class_gradient, targets_of
from xaibench.image import resize
from xaibench_zennit.calls import Call, Interception, redirected, refused


class RuledRelus(Interception):
    """Gives each ReLU call the rule for its backward pass."""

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
            given = call.tensors[0]
            result = given.detach().relu()
            return redirected(result, given, partial(self._hand_back, result.sign()))
        return refused(call.on(), f"the rule is for ReLU, and the network uses {call.name}")

    def _hand_back(self, is_active: Tensor, upstream: Tensor) -> Tensor:
        signal: Tensor = self._rule.backward(None, (upstream * is_active,), (upstream,))[0]
        return signal


class ReluRule(xaibench.Explainer):
    """A gradient whose way back through each ReLU follows one of zennit's rules."""

    kind = "sensitivity"
    heat_rule = "absolute"
    predicts = True
    rule: ClassVar[str]
    output: ClassOutput = "logit"
    """The score that is explained."""

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[Tensor]:
        import zennit.rules

        model, images = cases[0].model, torch.stack([case.image for case in cases])

        def slopes(form: LogitModule, rows: slice) -> Tensor:
            relus = RuledRelus(form, getattr(zennit.rules, self.rule)())
            targets = targets_of(cases[rows])
            return class_gradient(relus.logits, model.task, images[rows], targets, self.output)

        return list(model.each_batch(len(cases), slopes, gradients=True, exact=True))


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
    predicts = True
    layer: str | None = None
    """The submodule for Grad-CAM; by default the last feature map."""

    def explain_batch(self, cases: Sequence[xaibench.Case]) -> list[xaibench.Attribution]:
        guided, size = GuidedBackprop().explain_batch(cases), cases[0].model.preprocessing.size
        grad_cam = xaibench.resolve("explainer", {"use": "grad-cam", "layer": self.layer})
        return [
            xaibench.Attribution(detail * resize(cam.values, size), cam.details, note=cam.note)
            for detail, cam in zip(guided, grad_cam.explain_batch(cases), strict=True)
        ]

    def passes(self, size: tuple[int, int]) -> float:
        return 5
