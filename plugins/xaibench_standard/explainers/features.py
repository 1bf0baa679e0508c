"""Choosing the feature map that class activation maps are made from."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import xaibench
from xaibench.contracts import ACTIVATIONS, require_gradient, targets_of
from xaibench.errors import nearest
from xaibench_standard.explainers.feature_maps import Recording, Value

# The same gradient, summed in another order, differs by far less than this share of its norm.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Features:
    """A feature map, and the name of the layer or step that gave it."""

    layer: str
    activations: Tensor
    """C×h×w."""
    gradient: Tensor
    """Of the class's logit, in the same shape."""


@dataclass(frozen=True)
class Source:
    """A feature map as the network holds it, by which another pass can find it again."""

    layer: str
    step: str
    """The torch call that gave it."""
    values: Tensor
    gradient: Tensor
    as_map: Callable[[Tensor], Any]

    @property
    def grid(self) -> torch.Size:
        return self.features().gradient.shape[1:]

    def features(self) -> Features:
        return Features(self.layer, self.as_map(self.values), self.as_map(self.gradient))


@torch.enable_grad()
def find_source(case: xaibench.Case, layer: str | None) -> Source:
    """The named submodule's output, or else the last feature map that the logit depends on.

    In a transformer that reads its class token, that is the input of the last attention.
    """
    module = case.model.module
    layers = dict(module.network.named_modules())
    if any(isinstance(part, torch.jit.ScriptModule) for part in layers.values()):
        raise xaibench.NotApplicable("TorchScript hides the network's feature maps")
    if layer is not None and layer not in layers:
        raise xaibench.NotApplicable(
            f"the network has no layer '{layer}'. {nearest(layer, layers)}"
        )
    images = case.image[None].clone().requires_grad_()
    recording = Recording(images)
    outputs: list[Value] = []

    def enter(name: str, *_: Any) -> None:
        recording.inside.append(name)

    def leave(name: str, _: nn.Module, __: Any, output: Any) -> Any:
        recording.inside.pop()
        main = output[0] if isinstance(output, tuple) and output else output
        if isinstance(main, Tensor):
            usual_axis = 1 if main.ndim == 4 else -1
            outputs.append(Value(name, main, recording.channel_axes.get(main.shape, usual_axis)))
        # The next step may work in place.
        return output.clone() if name == layer and main is output else None

    with ExitStack() as hooks, recording:
        for name in layers if layer is None else [layer]:
            hooks.enter_context(layers[name].register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(layers[name].register_forward_hook(partial(leave, name)))
        logits = module(images)
    logit = logits[0, targets_of([case])(logits)[0]]
    if not logit.requires_grad:
        raise xaibench.NotApplicable("the model shows neither feature maps nor a gradient")
    require_gradient(logit, images)
    graph = _Graph(images, logit, recording)
    # The result keeps the recording, which must not keep the whole pass alive.
    endings, recording.endings = recording.endings, []
    if layer is None:
        names = {id(output.tensor): output.name for output in outputs}
        ends = [replace(end, name=names.get(id(end.tensor), end.name)) for end in endings]
        if case.model.task.is_spatial:
            steps = [end.name.partition(" ")[0] for end in endings]
            activated = [end for end, step in zip(ends, steps, strict=True) if step in ACTIVATIONS]
            return graph.last_used([*ends, *activated])
        return graph.last_features(ends)
    for output in reversed(outputs):
        if found := graph.source(output):
            return found
    raise xaibench.NotApplicable(f"'{layer}' gives no feature map that the logits depend on")


@dataclass(frozen=True)
class _Graph:
    """One recorded pass from the images to a class's logit."""

    images: Tensor
    logit: Tensor
    recording: Recording

    def source(self, value: Value) -> Source | None:
        """The value as a feature map, if it is one and the logit depends on its cells."""
        activations = self._as_map(value, value.tensor.detach())
        if activations is None or (whole := self._gradient(value)) is None:
            return None
        gradient = self._as_map(value, whole)
        # After the last attention, only the class token has a gradient.
        if gradient is None or (whole.any() and not gradient.any()):
            return None
        as_map = partial(self.recording.as_map, channel_axis=value.channel_axis)
        step = self.recording.step_of(value.tensor)
        return Source(value.name, step, value.tensor.detach(), whole, as_map)

    def last_features(self, values: list[Value]) -> Source:
        """The last feature map that every path from the images to the logit runs through."""
        branches: list[tuple[Value, Source]] = []
        for place, value in reversed(list(enumerate(values))):
            if (found := self.source(value)) is None:
                self._refuse_unreadable(value)
            elif branches and found.grid != branches[0][1].grid:
                break
            elif self._is_bypassed(value):
                branches.append((value, found))
            elif attended := self._attention_input(value, found, branches):
                return attended
            elif len(branches) > place + 1:
                break  # most of the network comes after it, so it is only the branches' stem
            else:
                return found
        if branches:
            raise xaibench.NotApplicable(
                "the network ends in several feature maps: choose a `layer`"
            )
        raise xaibench.NotApplicable("the network has no feature map that the logits depend on")

    def last_used(self, values: list[Value]) -> Source:
        """The last convolutional map with a gradient, as a detector has branches for each size."""
        unused = None
        for value in reversed(values):
            found = self.source(value) if value.channel_axis == 1 else None
            if found and found.gradient.any():
                return found
            unused = unused or found
        if unused is None:
            raise xaibench.NotApplicable("the network has no feature map that the logits depend on")
        return unused  # Nothing is detected, so the map is blank.

    def _refuse_unreadable(self, value: Value) -> None:
        """Passing over the network's main path would explain an earlier layer than the last."""
        if value.is_summary or self._as_map(value, value.tensor.detach()) is not None:
            return
        if not self._is_bypassed(value) and self._gradient(value) is not None:
            shape = "×".join(map(str, value.tensor.shape))
            raise xaibench.NotApplicable(
                f"the last features ({value.name}, {shape}) can't be laid out as a map of the "
                "image: choose a `layer`"
            )

    def _attention_input(
        self, tokens: Value, found: Source, branches: list[tuple[Value, Source]]
    ) -> Source | None:
        """The normalised tokens, if the residual path beside them ends in the class token."""
        gradient = found.features().gradient
        for branch, source in branches:
            if tokens.tensor.ndim != 3 or branch.tensor.shape != tokens.tensor.shape:
                continue
            (through,) = torch.autograd.grad(
                branch.tensor, tokens.tensor, self._gradient(branch), retain_graph=True
            )
            rest = self._as_map(tokens, through) - gradient  # type: ignore[operator]
            if rest.norm() <= _ROUNDING * gradient.norm():
                return source
        return None

    def _as_map(self, value: Value, tensor: Tensor) -> Tensor | None:
        return self.recording.as_map(tensor, value.channel_axis)

    def _gradient(self, value: Value) -> Tensor | None:
        if not value.tensor.requires_grad:
            return None
        return torch.autograd.grad(self.logit, value.tensor, retain_graph=True, allow_unused=True)[
            0
        ]

    def _is_bypassed(self, value: Value) -> bool:
        """Whether the images reach the logit by some other way than through the value."""
        seen, waiting = {value.tensor.grad_fn, None}, [self.logit.grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
        return any(getattr(node, "variable", None) is self.images for node in seen)
