"""Simplifying a graph, and merging each convolution with the sum and activation after it."""

import copy
import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from xaibench_speed import convolution
from xaibench_speed.convolution import FastConv, FastLinear
from xaibench_speed.folding import fold_batch_norm
from xaibench_speed.tracing import MAY_WRITE, layer_of, operation, pure_graph

_ACTIVATIONS: dict[Any, str] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, "relu"], "relu"),
    **dict.fromkeys([nn.SiLU, functional.silu], "swish"),
    **dict.fromkeys([nn.Hardswish, functional.hardswish], "hardswish"),
    **dict.fromkeys([nn.ReLU6, functional.relu6], "hardtanh"),
    **dict.fromkeys([nn.GELU, functional.gelu], "gelu"),
}
_DROPOUTS = (nn.Dropout, nn.Dropout2d)
_POOLS: dict[Any, tuple[type[nn.Module], str]] = {
    functional.max_pool2d: (nn.MaxPool2d, "kernel_size stride padding dilation ceil_mode"),
    functional.avg_pool2d: (
        nn.AvgPool2d,
        "kernel_size stride padding ceil_mode count_include_pad divisor_override",
    ),
}


def trace(network: nn.Module, images: Tensor) -> fx.GraphModule:
    """The graph, with batch norm folded and without the steps that do nothing in eval mode."""
    traced = pure_graph(network, images)
    for node in list(traced.graph.nodes):
        step = operation(traced, node)
        if step is nn.Identity or (step in _DROPOUTS and not layer_of(traced, node).training):
            _bypass(node, node.all_input_nodes[0])
        elif step is torch._assert or (step is getattr and not node.users):
            _erase_with_its_inputs(node)
        elif step in _POOLS and len(node.all_input_nodes) == 1:
            kind, names = _POOLS[step]
            given = dict(zip(names.split(), node.args[1:], strict=False))
            _call_instead(traced, node, kind(**given, **node.kwargs))
            node.args, node.kwargs = node.args[:1], {}
    fold_batch_norm(traced)
    return traced


def fuse(traced: fx.GraphModule) -> None:
    for node in list(traced.graph.nodes):
        layer = layer_of(traced, node)
        if node.kwargs:
            continue
        if convolution.supports(layer):
            fast: Any = FastConv(layer)
            _take_in_sum(node)
        elif type(layer) is nn.Linear:
            fast = copy.copy(layer)
            fast.__class__ = FastLinear
        else:
            continue
        _call_instead(traced, node, fast)
        if (after := _only_user(node)) and (activation := _activation(traced, after)):
            fast.activation = activation
            _bypass(after, node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    speed_up_layers(traced)


def speed_up_layers(network: nn.Module) -> nn.Module:
    """What can be done without a graph: swap the layers one by one."""
    for name, layer in list(network.named_modules()):
        if convolution.supports(layer):
            network.set_submodule(name, FastConv(layer))
        elif type(layer) is nn.Linear:
            layer.__class__ = FastLinear
    return network


def _take_in_sum(node: fx.Node) -> None:
    after = _only_user(node)
    if not after or after.target is not operator.add or len(after.all_input_nodes) != 2:
        return
    # The convolution moves down to the sum, so its input has to stay as it is until then.
    between = node.next
    while between is not after:
        if between.meta.get(MAY_WRITE):
            return
        between = between.next
    after.prepend(node)
    node.args = (*node.args, *(other for other in after.all_input_nodes if other is not node))
    _bypass(after, node)


def _activation(traced: fx.GraphModule, node: fx.Node) -> str | None:
    settings = vars(layer) if (layer := layer_of(traced, node)) else node.kwargs
    exact = settings.get("approximate", "none") == "none"
    return _ACTIVATIONS.get(operation(traced, node)) if exact else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bypass(node: fx.Node, source: fx.Node) -> None:
    node.replace_all_uses_with(source)
    node.graph.erase_node(node)


def _erase_with_its_inputs(node: fx.Node) -> None:
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for source in inputs:
        if not source.users and source.op != "placeholder" and not source.meta.get(MAY_WRITE):
            _erase_with_its_inputs(source)


def _call_instead(traced: fx.GraphModule, node: fx.Node, layer: nn.Module) -> None:
    node.op, node.target = "call_module", f"fast_{node.name}"
    traced.add_submodule(node.target, layer)
