"""What an ONNX file says about its outputs: how each ends, and the names of the classes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xaibench
from xaibench.contracts import Ending
from xaibench_standard.models.saved_classes import classes_in_metadata

_SQUASHES = {"Softmax", "LogSoftmax", "Sigmoid"}
_RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"}
_LAYERS = ("Conv", "Gemm", "MatMul", "Einsum", "Log")
_BOUNDING = {"Exp", "Tanh", "Erf", "HardSigmoid", "Clip", "Reciprocal", "If", "Loop"}


class OnnxGraph:
    """A file's graph, with any final softmax or sigmoid cut off.

    The module applies that step in torch instead, where its input survives saturation.
    """

    def __init__(self, file: Path) -> None:
        import onnx

        try:
            self._model = onnx.load(file)
        except Exception as error:
            raise xaibench.InputError(f"{file} can't be read as ONNX: {error}", ("file",)) from None
        graph = self._model.graph
        self.endings = _endings(graph)
        self.squashes: dict[str, str] = {}
        """The operator that was cut off, by output."""
        makers = {name: node for node in graph.node for name in node.output}
        uses = Counter(name for node in graph.node for name in node.input)
        uses.update(output.name for output in graph.output)
        for output in graph.output:
            node = makers.get(output.name)
            if sum(side.dim_value != 1 for side in output.type.tensor_type.shape.dim[1:]) > 1:
                continue  # a map or a list of boxes, whose softmax may run along any axis
            while node is not None and node.op_type in _RESHAPES and uses[node.output[0]] == 1:
                node = makers.get(node.input[0])
            if node is not None and node.op_type in _SQUASHES and uses[node.output[0]] == 1:
                self.squashes[output.name], node.op_type = node.op_type, "Identity"
                del node.attribute[:]

    def content(self) -> bytes:
        return bytes(self._model.SerializeToString())

    def classes(self, labels: Sequence[str]) -> list[str] | None:
        """Those in the file's metadata, as Ultralytics and others write them."""
        metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        return classes_in_metadata(metadata, labels)


def _endings(graph: Any) -> dict[str, Ending]:
    """Nodes are stored in the order in which they run, so one pass settles every value."""
    constants = {tensor.name for tensor in graph.initializer}
    known: dict[str, Ending] = {i.name: "raw" for i in graph.input if i.name not in constants}
    for node in graph.node:
        # The condition of a choice doesn't change the kind of its values.
        inputs = node.input[1:] if node.op_type == "Where" else node.input
        before = {known[name] for name in inputs if name in known}
        if not before or node.op_type == "Shape":
            continue
        ending: Ending = "raw" if "raw" in before else max(before)
        if any(layer in node.op_type for layer in _LAYERS):
            ending = "raw"
        elif node.op_type.endswith(("Softmax", "Sigmoid")) and node.op_type not in _BOUNDING:
            ending = "squashed"
        elif node.op_type in _BOUNDING and ending == "raw":
            ending = "unknown"
        known |= dict.fromkeys(node.output, ending)
    return {output.name: known.get(output.name, "unknown") for output in graph.output}
