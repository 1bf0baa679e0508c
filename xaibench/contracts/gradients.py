"""The gradient of a class's score with respect to the image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from xaibench.contracts.task import Scale, Task
from xaibench.errors import NotApplicable

ClassOutput = Literal["logit", "probability"]
ChooseTargets = Callable[[Tensor], Sequence[int]]
"""Gives each image's class, from the images' logits."""
# Keeps the map of a saturated softmax inside float32's range, so that its direction survives.
_SMALLEST_SLOPE = 1e-24


def class_gradient(
    model: Callable[[Tensor], Tensor],
    task: Task,
    images: Tensor,
    target: int | ChooseTargets,
    output: ClassOutput,
) -> Tensor:
    """One gradient per image, from one pass through `model`, which returns logits."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        logits = model(images).cpu().double()
        require_gradient(logits, images)
        # p saturates in float32 but its log-odds don't, and dp = p (1 − p) d(log-odds).
        scale: Scale = "logit" if output == "logit" else "log-odds"
        if callable(target):
            rows = zip(logits.split(1), target(logits), strict=True)
            scores = torch.cat([task.score(row, index, scale) for row, index in rows])
        else:
            scores = task.score(logits, target, scale)
        (gradient,) = torch.autograd.grad(scores.sum(), images)
    if output == "logit" or not task.has_probabilities:
        return gradient
    slope = (scores.sigmoid() * (-scores).sigmoid()).detach().clamp(min=_SMALLEST_SLOPE)
    return gradient * slope.to(gradient).view(-1, 1, 1, 1)


def require_gradient(logits: Tensor, images: Tensor) -> None:
    """Raise `NotApplicable` unless autograd can follow every step from the images to the logits."""
    steps = backward_steps(logits)
    if not any(getattr(step, "variable", None) is images for step in steps):
        raise NotApplicable("the model gives no gradient")
    # Autograd passes over a quantised layer with no more than a warning.
    if any("NotImplemented" in step.name() for step in steps):
        raise NotApplicable("the model has a step without a gradient, such as a quantised layer")


def backward_steps(result: Tensor) -> set[Any]:
    """The nodes of the autograd graph behind a tensor."""
    seen: set[Any] = set()
    waiting = [result.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return seen


def repair_batch_norm(logits: Tensor) -> None:
    """Correct torch's backward pass through batch norm on a CPU, for a batch of one image.

    A map that is turned into tokens, or back, has a batch stride that hides its channels-last
    layout, and torch 2.14 then mixes up the channels. That makes XCiT's gradient wholly wrong.
    """
    for step in backward_steps(logits):
        if step.name() == "NativeBatchNormBackward0" and not step._saved_training:
            scale = (step._saved_running_var + step._saved_eps).rsqrt()
            if step._saved_weight is not None:
                scale = scale * step._saved_weight.detach()
            step.register_hook(partial(_rescaled, scale, _hides_layout(step._saved_input)))


def _hides_layout(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.stride(0) != tensor[0].numel()


def _rescaled(scale: Tensor, is_affected: bool, computed: Any, upstream: Any) -> Any:
    if computed[0] is None or not (is_affected or _hides_layout(upstream[0])):
        return None
    return (upstream[0].movedim(1, -1) * scale).movedim(-1, 1), *computed[1:]
