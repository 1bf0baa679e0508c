"""The steps of a traced network whose every output pixel depends on nearby pixels only."""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from xaibench_speed.convolution import FastConv
from xaibench_speed.folding import stored_statistics
from xaibench_speed.tracing import layer_of, operation

_PER_PIXEL = {
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.ELU, nn.Hardswish, nn.Mish),
    *(nn.Sigmoid, nn.Tanh, torch.sigmoid, torch.tanh),
    *(functional.relu, functional.relu6, functional.silu, functional.gelu, torch.relu, "relu"),
    *(operator.add, operator.sub, operator.mul, operator.truediv, torch.add, torch.cat),
}


class Axis(NamedTuple):
    """How a window slides along the rows, or along the columns."""

    kernel_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1


def axes_of(layer: Any) -> list[Axis]:
    pairs = [nn.modules.utils._pair(getattr(layer, name, 1)) for name in Axis._fields]
    return [Axis(*values) for values in zip(*pairs, strict=True)]


def padding_value(layer: Any) -> float:
    return -math.inf if isinstance(layer, nn.MaxPool2d) else 0


class LocalInterpreter(fx.Interpreter):
    """Runs a graph in which some values are held in a `compact_form`, for as long as that works."""

    compact_form: type

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.traced = traced

    def windowed(self, node: fx.Node, layer: Any, source: Any, added: list[Any]) -> Any:
        """A convolution or pooling in the compact form, or None."""
        raise NotImplementedError

    def per_pixel(self, node: fx.Node, given: dict[fx.Node, Any]) -> Any:
        """A step that treats each pixel alone, in the compact form, or None."""
        raise NotImplementedError

    def run_compactly(self, node: fx.Node) -> Any:
        inputs = {source: self.env[source] for source in node.all_input_nodes}
        given = {source: x for source, x in inputs.items() if isinstance(x, self.compact_form)}
        if not given or not all(source in given or self._is_uniform(source) for source in inputs):
            return None
        if _slides(layer := layer_of(self.traced, node)):
            source, *added = (given.get(argument) for argument in node.args)  # type: ignore[arg-type]
            return self.windowed(node, layer, source, added) if source and all(added) else None
        return self.per_pixel(node, given) if self._is_per_pixel(node) else None

    def call_with(self, node: fx.Node, values: dict[fx.Node, Tensor]) -> Tensor:
        args, kwargs = fx.node.map_arg(
            (node.args, node.kwargs), lambda source: values.get(source, self.env[source])
        )
        result: Tensor = getattr(self, node.op)(node.target, args, kwargs)
        return result

    def _is_per_pixel(self, node: fx.Node) -> bool:
        step = operation(self.traced, node)
        if step in (nn.BatchNorm2d, functional.batch_norm):
            return stored_statistics(self.traced, node) is not None
        return step in _PER_PIXEL

    def _is_uniform(self, node: fx.Node) -> bool:
        """Whether it is stored in the network and the same at every pixel."""
        value = self.env[node]
        if node.op != "get_attr" or not isinstance(value, Tensor):
            return False
        normalises = all(user.target is functional.batch_norm for user in node.users)
        return normalises or math.prod(value.shape[-2:]) == 1


def _slides(layer: Any) -> bool:
    """Whether the layer gives the same results on a window that was padded beforehand."""
    if type(layer) is nn.AvgPool2d:
        return not layer.ceil_mode and layer.count_include_pad
    return not layer.ceil_mode if type(layer) is nn.MaxPool2d else isinstance(layer, FastConv)
