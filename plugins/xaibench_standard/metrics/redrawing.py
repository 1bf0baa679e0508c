"""Random weights for any network, layer by layer."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

import xaibench
from xaibench.contracts import Predictor

Weights = dict[str, Tensor]
# Other buffers are structure, such as an attention mask or the input's normalisation.
_LEARNED_BUFFERS = {"running_mean", "running_var", "weight", "bias"}
# The spread of random biases and means, relative to that of the layer's values.
_SMALL_SPREAD = 0.05


def randomised(case: xaibench.Case, steps: int) -> Iterator[tuple[float, Predictor]]:
    """The model with ever more layers random, from the top, each with its share of such layers."""
    generator = case.generator_for("model-randomisation")
    layers = case.shared(
        "random layers", lambda: _random_layers(case.model.module, case.image, generator)
    )
    module = copy.deepcopy(case.model.module)
    counts = sorted({math.ceil(len(layers) * step / steps) for step in range(steps + 1)})
    for done, count in itertools.pairwise(counts):
        for name in list(layers)[done:count]:
            for key, tensor in _learned(module.get_submodule(name)).items():
                tensor.copy_(layers[name][key])
        yield count / len(layers), case.model.with_module(module)


def _learned(layer: nn.Module) -> Weights:
    """A module's own parameters, tokens included, and its batch-norm statistics."""
    buffers = {n: t for n, t in layer.named_buffers(recurse=False) if n in _LEARNED_BUFFERS}
    tensors = {**dict(layer.named_parameters(recurse=False)), **buffers}
    return {name: t.detach() for name, t in tensors.items() if t.is_floating_point()}


def _random_layers(
    module: nn.Module, image: Tensor, generator: torch.Generator
) -> dict[str, Weights]:
    """New weights by layer, from the last that the network calls to the first.

    Each layer is scaled to give this image an output as large as before. Without that, the signal
    dies or overflows in a deep network, and any explainer would seem to notice.
    """
    module = copy.deepcopy(module)
    layers = {name: layer for name, layer in module.named_modules() if _learned(layer)}
    if not layers:
        raise xaibench.NotApplicable("the model shows no weights to randomise")
    started: dict[nn.Module, int] = {}
    sizes: dict[nn.Module, float] = {}

    def note_start(layer: nn.Module, inputs: Any) -> None:
        started.setdefault(layer, len(started))

    def note_size(layer: nn.Module, inputs: Any, options: Any, output: Any) -> None:
        if isinstance(output, Tensor) and "weight" in _learned(layer):
            sizes.setdefault(layer, _rms(output))

    def restore_size(layer: nn.Module, inputs: Any, options: Any, output: Any) -> Any:
        if not (size := sizes.pop(layer, 0)):
            return output
        own = _learned(layer)
        own["weight"].mul_(size / (_rms(output) or size))
        if "bias" in own:
            own["bias"].copy_(
                _SMALL_SPREAD * size * torch.randn(own["bias"].shape, generator=generator)
            )
        return layer.forward(*inputs, **options)

    _run(module, image, note_size, note_start)
    for layer in layers.values():
        _redraw(_learned(layer), generator, to_be_scaled=bool(sizes.get(layer)))
    _run(module, image, restore_size)

    def place(name: str) -> int:
        """A layer that is never called itself, as in attention, goes with its parent."""
        while name and module.get_submodule(name) not in started:
            name = name.rpartition(".")[0]
        return started.get(module.get_submodule(name), 0)

    return {name: _learned(layers[name]) for name in sorted(layers, key=place)[::-1]}


def _redraw(own: Weights, generator: torch.Generator, to_be_scaled: bool) -> None:
    spread = float(own["running_var"].mean().sqrt()) if "running_var" in own else 1
    for name, tensor in own.items():
        normal = torch.randn(tensor.shape, generator=generator)
        if name == "running_var":
            tensor.copy_((spread * (normal / 4).exp()) ** 2)
        elif name == "running_mean":
            tensor.copy_(_SMALL_SPREAD * spread * normal)
        elif name == "bias" and to_be_scaled:
            tensor.zero_()
        else:
            # A norm layer's gains stay positive, as in a new network.
            drawn = (normal / 4).exp() if name == "weight" and tensor.ndim == 1 else normal
            tensor.copy_((_rms(tensor) or _SMALL_SPREAD) * drawn)


def _run(
    module: nn.Module,
    image: Tensor,
    after: Callable[..., Any],
    before: Callable[..., None] | None = None,
) -> None:
    with ExitStack() as hooks, torch.no_grad():
        for layer in module.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(layer.register_forward_hook(after, with_kwargs=True))
                if before:
                    hooks.enter_context(layer.register_forward_pre_hook(before))
        module(image[None])


def _rms(tensor: Tensor) -> float:
    """The root mean square."""
    return float(tensor.norm()) / max(1, tensor.numel()) ** 0.5
