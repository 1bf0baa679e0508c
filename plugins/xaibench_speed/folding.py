"""Folding batch norm into the convolution before it, over the traced graph."""

import copy
import functools
import inspect
from typing import Any

from torch import fx, nn
from torch.nn.functional import batch_norm
from torch.nn.utils.fusion import fuse_conv_bn_weights

_STATISTICS = ("running_mean", "running_var", "eps", "weight", "bias")


def fold_batch_norm(traced: fx.GraphModule) -> None:
    """Follows call order, not declaration order, and leaves shared layers intact."""
    for node in list(traced.graph.nodes):
        statistics = stored_statistics(traced, node)
        source = node.all_input_nodes[0] if statistics else None
        if statistics is None or source is None or source.op != "call_module":
            continue
        convolution = traced.get_submodule(source.target)
        if type(convolution) is not nn.Conv2d or len(source.users) > 1:
            continue
        folded = copy.copy(convolution)
        folded._parameters = dict(convolution._parameters)
        folded.weight, folded.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, *statistics
        )
        source.target = f"folded_{source.name}"
        traced.add_submodule(source.target, folded)
        node.replace_all_uses_with(source)
        traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()


def stored_statistics(traced: fx.GraphModule, node: fx.Node) -> list[Any] | None:
    """The stored statistics, if the node is a batch norm that uses them."""
    if node.op == "call_module" and type(norm := traced.get_submodule(str(node.target))) is (
        nn.BatchNorm2d
    ):
        if norm.training:
            return None
        values = [getattr(norm, name) for name in _STATISTICS]
    elif node.target is batch_norm:
        call = inspect.signature(batch_norm).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        given = [call.arguments[name] for name in _STATISTICS]
        computed = any(isinstance(value, fx.Node) and value.op != "get_attr" for value in given)
        if call.arguments["training"] or computed:
            return None
        values = [
            _stored(traced, value) if isinstance(value, fx.Node) else value for value in given
        ]
    else:
        return None
    return values if values[0] is not None else None


def _stored(traced: fx.GraphModule, node: fx.Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), traced)
