"""Tracing a network into a graph in which no step changes another's value.

Folding, fusing and recomputing a part of an image all rely on that. A network for which it can't
be shown is refused, whatever its logits on a probe.
"""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, fx, nn

from xaibench_speed.steps import fixed_steps, is_customised, memory_of, tensors_in, watch

_WITHOUT_ASSIGNMENT = {
    getattr(operator, f"i{name}"): getattr(operator, f"__{name}__")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}
# Marks a node that is run as it was written. Nothing reads its inputs after it.
MAY_WRITE = "may_write"
_KNOWN_PACKAGES = {"torch", "_operator", "builtins", "math"}


def layer_of(traced: fx.GraphModule, node: fx.Node) -> Any:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def operation(traced: fx.GraphModule, node: fx.Node) -> Any:
    """A module's class, a function, or a method's name."""
    if node.op == "call_module":
        return type(layer_of(traced, node))
    return node.target if node.op in ("call_function", "call_method") else None


def _is_unknown(traced: fx.GraphModule, node: fx.Node) -> bool:
    """Whether the step is somebody's own code, which may do anything to its inputs."""
    if node.op not in ("call_module", "call_function"):
        return False
    layer = layer_of(traced, node)
    parts = [node.target] if layer is None else map(type, layer.modules())
    return any(str(part.__module__).partition(".")[0] not in _KNOWN_PACKAGES for part in parts)


def pure_graph(network: nn.Module, images: Tensor) -> fx.GraphModule:
    """The network's own steps, with those that work in place made to work on a copy."""
    if any(map(is_customised, network.modules())):
        raise ValueError("tracing would drop the network's hooks")
    expected = fixed_steps(network, images)
    traced = fx.GraphModule(network, _Tracer().graph_of(network))
    writes = _Writes(traced)
    # Tracing drops `no_grad` and autocast blocks, and takes other branches on `isinstance`.
    if watch(writes.run, images, gradients=True).taken != expected:
        raise ValueError("the graph takes other steps than the network")
    for node in list(traced.graph.nodes):
        changed = writes.changed[node]
        node.meta[MAY_WRITE] = _is_unknown(traced, node)
        at_risk = node.all_input_nodes if node.meta[MAY_WRITE] else changed
        if any(writes.is_read_after(source, node) for source in at_risk):
            raise ValueError(f"{node.name} may change a value that is used again")
        _keep_inputs(traced, node, changed)
    traced.recompile()
    return traced


class _Value(fx.Proxy):
    """Records `x += y` as such. torch's own proxy makes it `x = x + y`, which aliases miss."""


def _assigning(function: Any) -> Any:
    return lambda x, y: x.tracer.create_proxy("call_function", function, (x, y), {})


for _function in _WITHOUT_ASSIGNMENT:
    setattr(_Value, f"__{_function.__name__}__", _assigning(_function))


class _Tracer(fx.Tracer):
    """Keeps whole each kind of layer that can't be traced, such as one that pads by its input."""

    def __init__(self) -> None:
        super().__init__()
        self._whole: set[type] = set()

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Value(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return type(m) in self._whole or super().is_leaf_module(m, module_qualified_name)

    def graph_of(self, network: nn.Module) -> fx.Graph:
        while True:
            try:
                return self.trace(network)
            except Exception:
                entered = [kind for _, kind in self.module_stack.values()]
                if not entered or entered[-1] in self._whole:
                    raise
                self._whole.add(entered[-1])
                self.module_stack.clear()


class _Writes(fx.Interpreter):
    """Runs a graph to see which inputs each step changes, and which values share memory."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced, garbage_collect_values=False)
        self.changed: dict[fx.Node, list[fx.Node]] = {}
        self._order = {node: place for place, node in enumerate(traced.graph.nodes)}
        self._holders: dict[int, list[fx.Node]] = defaultdict(list)

    def run_node(self, n: fx.Node) -> Any:
        before = {source: self._versions(source) for source in n.all_input_nodes}
        value = super().run_node(n)
        self.changed[n] = [source for source in before if self._versions(source) != before[source]]
        for tensor in tensors_in(value):
            self._holders[memory_of(tensor)].append(n)
        return value

    def is_read_after(self, source: fx.Node, step: fx.Node) -> bool:
        """Whether a later step or call reads `source`'s memory, other than through `step`."""
        now = self._order[step]
        return any(
            holder.op == "get_attr"
            or (self._order[holder] < now and any(self._order[u] > now for u in holder.users))
            for tensor in tensors_in(self.env[source])
            for holder in self._holders[memory_of(tensor)]
        )

    def _versions(self, node: fx.Node) -> list[int]:
        return [tensor._version for tensor in tensors_in(self.env[node])]


def _keep_inputs(traced: fx.GraphModule, node: fx.Node, changed: list[fx.Node]) -> None:
    """Make a step leave its inputs as they are."""
    if node.op == "call_function" and node.target in _WITHOUT_ASSIGNMENT:
        node.target = _WITHOUT_ASSIGNMENT[node.target]
    elif not changed or node.meta[MAY_WRITE]:
        return
    elif node.kwargs.get("inplace"):
        node.update_kwarg("inplace", False)
    elif hasattr(layer := layer_of(traced, node), "inplace"):
        layer.inplace = False
    else:
        for source in changed:
            with traced.graph.inserting_before(node):
                node.replace_input_with(source, traced.graph.call_function(torch.clone, (source,)))
