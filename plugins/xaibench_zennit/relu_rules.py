"""Guided backprop and deconvnet: zennit's rules on every ReLU, however the network calls it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode

import xaibench

_OTHER_ACTIVATIONS = {
    *("celu", "elu", "gelu", "glu", "hardswish", "hardtanh", "leaky_relu", "mish", "prelu"),
    *("relu6", "rrelu", "selu", "silu", "softplus", "tanh", "threshold"),
}


class RuledRelus(TorchFunctionMode):
    """Sends each ReLU call through a module of its own that carries the rule.

    zennit hooks modules, so by itself it misses functional ReLUs and confuses shared ones.
    """

    def __init__(self, rule: Callable[[], Any], cleanup: ExitStack) -> None:
        super().__init__()
        self._rule, self._cleanup = rule, cleanup
        self.calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").partition(".")[0].lstrip("_")
        if name.rstrip("_") in _OTHER_ACTIVATIONS:
            raise xaibench.NotApplicable(f"the rule is for ReLU, and the network uses {name}")
        if name.rstrip("_") != "relu":
            return func(*args, **kwargs)
        self.calls += 1
        given, relu = args[0] if args else kwargs["input"], nn.ReLU()
        self._cleanup.callback(self._rule().register(relu).remove)
        in_place = name.endswith("_") or kwargs.get("inplace")
        return given.copy_(relu(given.clone())) if in_place else relu(given)


class ReluRule(xaibench.Explainer):
    kind = "sensitivity"
    heat_rule = "absolute"
    rule: ClassVar[str]
    output: xaibench.ClassOutput = "logit"
    """The score that is explained."""

    def explain(self, case: xaibench.Case) -> Tensor:
        import zennit.rules

        module = case.model.module
        if any(isinstance(layer, ScriptModule) for layer in module.modules()):
            raise xaibench.NotApplicable("TorchScript hides the network's ReLUs from the rule")
        with ExitStack() as cleanup:
            relus = RuledRelus(getattr(zennit.rules, self.rule), cleanup)

            def forward(images: Tensor) -> Tensor:
                with relus:
                    logits = module(images)
                if not relus.calls:
                    raise xaibench.NotApplicable("the rule is for ReLU, and the network shows none")
                return logits

            return xaibench.class_gradient(forward, case.image[None], case.target, self.output)[0]


class GuidedBackprop(ReluRule):
    """The gradient, with each ReLU passing back only positive signal through its active units."""

    name = "guided-backprop"
    rule = "ReLUGuidedBackprop"


class Deconvnet(ReluRule):
    """The gradient, with each ReLU passing back all positive signal, active or not."""

    name = "deconvnet"
    rule = "ReLUDeconvNet"
