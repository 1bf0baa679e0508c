"""ONNX files, run by ONNX Runtime on the CPU."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

import xaibench
from xaibench.errors import listing, need_extra
from xaibench_standard.models.onnx_graph import OnnxGraph
from xaibench_standard.models.own import OwnModel

_SQUASH: dict[str, Callable[[Tensor], Tensor]] = {
    "Softmax": lambda scores: scores.softmax(1),
    "LogSoftmax": lambda scores: scores.log_softmax(1),
    "Sigmoid": lambda scores: scores.sigmoid(),
}
_ERRORS_ONLY = 3  # ONNX Runtime's log level
# Dividing by 1/255 gives levels of a byte. With a std above this, they would round to a few.
_LARGEST_BYTE_STD = 0.01
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


class OnnxModel(OwnModel):
    """An ONNX file. It has no gradient, so only explainers that perturb the image apply.

    Its input may be N×C×H×W or N×H×W×C. For one that takes 0 to 255, set std to 0.00392157.
    """

    name = "onnx"
    file: Path
    """The .onnx file, with any external weights beside it."""

    def model_post_init(self, context: Any) -> None:
        need_extra("onnx", "onnxruntime", "onnx")
        if self.train:
            raise xaibench.InputError("An ONNX file can't be trained.", ("train",))

    def build(self, classes: Sequence[str]) -> xaibench.Network:
        graph = OnnxGraph(self.file)
        names = self.classes or graph.classes(classes) or classes
        network = self.network(OnnxModule(graph, self), names)
        return replace(network, endings=dict(graph.endings.items()))


class _Session:
    """Shared by copies of the module: a session can't be copied, and never changes."""

    def __init__(self, graph: bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case it was imported before
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning threads would slow torch's, which make the next batch in between.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = _ERRORS_ONLY
        self._graph = graph
        self.runtime = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Session, (self._graph,)  # a worker opens its own


class OnnxModule(nn.Module):
    """A graph as a torch module, which returns its outputs by name."""

    def __init__(self, graph: OnnxGraph, preprocessing: xaibench.Preprocessing) -> None:
        super().__init__()
        content, self._squashes = graph.content(), graph.squashes
        # The model's key is made from its state dict. This puts the graph and its weights there.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(content).digest())))
        self._session = _Session(content)
        inputs = self._session.runtime.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            found = listing(f"{one.name} ({one.type} {one.shape})" for one in inputs)
            raise xaibench.InputError(f"It must take one batch of images, not {found}.", ("file",))
        self._input, self._type = inputs[0].name, _TYPES[inputs[0].type]
        batch, *rest = (
            side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape
        )
        self._batch = batch
        self._channels_last = rest[0] not in (1, 3) and rest[2] in (1, 3)
        channels, *size = (rest[2], *rest[:2]) if self._channels_last else rest
        if channels and (channels == 1) != (preprocessing.channels == "grey"):
            advice = "set `channels: grey`" if channels == 1 else "use rgb or bgr"
            message = f"The network takes {channels} channel(s): {advice}."
            raise xaibench.InputError(message, ("channels",))
        if any(side not in (None, own) for side, own in zip(size, preprocessing.size, strict=True)):
            raise xaibench.InputError(f"The network takes images of size {size}.", ("size",))
        if self._type is np.uint8 and max(preprocessing.std) > _LARGEST_BYTE_STD:
            message = "The network takes whole numbers from 0 to 255: set std to 0.00392157."
            raise xaibench.InputError(message, ("std",))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        pixels = images.detach().cpu()
        pixels = pixels.permute(0, 2, 3, 1) if self._channels_last else pixels
        pixels = pixels.round().clamp(0, 255) if self._type is np.uint8 else pixels
        parts = [self._run(part) for part in pixels.split(self._batch or len(pixels))]
        outputs = {name: torch.cat([part[name] for part in parts]).to(images) for name in parts[0]}
        return outputs | {name: _SQUASH[op](outputs[name]) for name, op in self._squashes.items()}

    def _run(self, pixels: Tensor) -> dict[str, Tensor]:
        # A file with a fixed batch size gets its last batch filled up.
        full = pixels[torch.arange(self._batch or len(pixels)) % len(pixels)]
        runtime = self._session.runtime
        results = runtime.run(None, {self._input: np.ascontiguousarray(full, self._type)})
        return {
            output.name: _by_image(torch.from_numpy(result), len(full))[: len(pixels)]
            for output, result in zip(runtime.get_outputs(), results, strict=True)
            if isinstance(result, np.ndarray) and (result.dtype.kind == "f" or result.itemsize == 1)
            if result.size % len(full) == 0
        }


def _by_image(result: Tensor, count: int) -> Tensor:
    """With a row per image. Maps and lists of boxes keep their shape."""
    has_axes = result.shape[:1] == (count,) and sum(side > 1 for side in result.shape[1:]) > 1
    return result if has_axes else result.reshape(count, -1)
