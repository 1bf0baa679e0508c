"""Whether a faster form gives the plain module's results, and is no slower on this machine."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from xaibench.contracts import LogitModule, backward_steps, named_outputs
from xaibench_speed.convolution import FastConv

# Reordered float32 sums differ by about 1e-6 of the logits' scale; a wrong rewrite by far more.
_LOGIT_TOLERANCE = 5e-5
# Rounding flips a few ReLUs, each of which moves the gradient by a visible step.
_GRADIENT_TOLERANCE = 2e-2
# Each costs a backward pass. With more classes than this, several are checked in one sum.
_GRADIENT_CHECKS = 4
# Timings are noisy, so a form is slower only if it takes this much longer in every round.
_SLOWER, _ROUNDS = 1.1, 3
# In seconds. The time of a shorter pass says more about the clock and Python than about the form.
_SHORTEST_TIMED = 0.02


def timed(work: Callable[[], Tensor]) -> tuple[Tensor, float]:
    start = time.process_time()
    return work(), time.process_time() - start


@torch.no_grad()
def logits_of(module: LogitModule, images: Tensor) -> Tensor:
    return module(images.clone())


def relative_error(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return math.inf
    found, expected = found.cpu().double(), expected.cpu().double()  # MPS has no float64
    return float((found - expected).norm() / expected.norm().clamp(min=1e-300))


def same_logits(found: Tensor, expected: Tensor) -> bool:
    return relative_error(found, expected) <= _LOGIT_TOLERANCE


def same_outputs(found: object, expected: object) -> bool:
    ours, theirs = (list(named_outputs(side).values()) for side in (found, expected))
    return 0 < len(ours) == len(theirs) and all(map(same_logits, ours, theirs))


def is_slower(
    tuned: Callable[[], Tensor], plain: Callable[[], Tensor], ours: float, theirs: float
) -> bool:
    """`ours` and `theirs` are the seconds of a first round, which was run anyway."""

    def loses() -> bool:
        return ours > _SLOWER * max(theirs, _SHORTEST_TIMED)

    for _ in range(_ROUNDS - 1):
        if loses():  # A form's first pass also lays its weights out.
            ours = timed(tuned)[1]
        if loses():
            theirs = timed(plain)[1]
    return loses()


def serves_gradients(tuned: LogitModule, plain: LogitModule, image: Tensor) -> bool:
    """Whether it keeps the network's backward functions and all gradients, and is no slower."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"), torch.enable_grad():
        ours, theirs = _Pass(tuned, image), _Pass(plain, image)
        if ours.custom_steps() != theirs.custom_steps():
            return False
        count = len(theirs.scores)
        checks = min(count, _GRADIENT_CHECKS)
        # With many classes, one sum within a share of the tolerance says as much as several.
        sums = checks if count == checks else 1
        found, our_time = timed(partial(ours.gradients, sums))
        expected, their_time = timed(partial(theirs.gradients, sums))
        agrees = _same_gradients(found, expected, sums / checks)
        if not agrees and sums < checks:
            agrees = _same_gradients(ours.gradients(checks), theirs.gradients(checks))
        if not agrees:
            return False
        return plain.mean.device.type != "cpu" or not is_slower(
            ours.gradients, theirs.gradients, our_time / sums, their_time / sums
        )
    return False


def _same_gradients(found: Tensor, expected: Tensor, share: float = 1) -> bool:
    errors = map(relative_error, found, expected)
    return all(error <= share * _GRADIENT_TOLERANCE for error in errors)


class _Pass:
    """One image's forward pass, from which several gradients can be taken."""

    def __init__(self, module: LogitModule, image: Tensor) -> None:
        self._image = image.clone().requires_grad_()
        (logits,) = module(self._image).cpu()
        # Random weights, so that the errors of two classes don't cancel.
        weights = 1 + torch.rand(len(logits), generator=torch.Generator().manual_seed(0))
        self.scores = weights * logits

    def custom_steps(self) -> Counter[str]:
        """The custom autograd functions that the network calls."""
        return Counter(
            type(step).__name__
            for step in backward_steps(self.scores)
            if isinstance(step, BackwardCFunction)
            and not isinstance(getattr(step, "layer", None), FastConv)
        )

    def gradients(self, sums: int = 1) -> Tensor:
        """Of so many sums, which together cover all classes."""
        totals = (group.sum() for group in self.scores.tensor_split(sums))
        return torch.cat(
            [torch.autograd.grad(t, self._image, retain_graph=True)[0] for t in totals]
        )
