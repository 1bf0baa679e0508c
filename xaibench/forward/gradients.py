"""The gradient of a class's score with respect to the image."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from xaibench.errors import NotApplicable

ClassOutput = Literal["logit", "probability"]
# Keeps the map of a saturated softmax inside float32's range, so that its direction survives.
_SMALLEST_SLOPE = 1e-24


def log_odds(logits: Tensor, target: int) -> Tensor:
    """ln(p / (1 − p)) of one class, from N×classes logits."""
    others = torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1)
    return logits[:, target] - others.logsumexp(dim=1)


def class_gradient(
    model: Callable[[Tensor], Tensor], images: Tensor, target: int, output: ClassOutput = "logit"
) -> Tensor:
    """One gradient per image, from one pass through `model`, which returns logits."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        logits = model(images).cpu().double()
        require_gradient(logits, images)
        if output == "logit":
            return torch.autograd.grad(logits[:, target].sum(), images)[0]
        # p saturates in float32 but its log-odds don't, and dp = p (1 − p) d(log-odds).
        odds = log_odds(logits, target)
        (gradient,) = torch.autograd.grad(odds.sum(), images)
    slope = (odds.sigmoid() * (-odds).sigmoid()).detach().clamp(min=_SMALLEST_SLOPE)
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
