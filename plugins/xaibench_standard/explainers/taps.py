"""Taking a feature map and its gradient from a batch's pass, through any form of a network.

Choosing the feature map takes a closely watched pass of one photo. That is done once per model.
Later passes only count the network's calls, and tap the one that gave it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import xaibench
from xaibench.contracts import LogitModule, class_gradient, targets_of
from xaibench_standard.explainers.feature_maps import step_name
from xaibench_standard.explainers.features import Features, Source, find_source

# A faster form reorders float32 sums, which moves a feature map by far less than this share.
_VALUE_ROUNDING = 1e-4
# Rounding flips a few ReLUs after an early layer, each of which moves its gradient by a step.
_GRADIENT_ROUNDING = 2e-2


@dataclass(frozen=True)
class Place:
    """Where one form of a network computes a feature map."""

    source: Source
    route: list[str]
    """The names of all its calls. A pass that makes others can't be tapped by counting."""
    position: int


class Tapped(TorchFunctionMode):
    """One forward and backward pass, which keeps what the chosen calls gave, and its gradient."""

    def __init__(self, is_chosen: Callable[[int, str, Tensor], bool]) -> None:
        super().__init__()
        self.route: list[str] = []
        self.values: dict[int, Tensor] = {}
        self.gradients: dict[int, Tensor] = {}
        self._is_chosen = is_chosen
        self._zero = torch.zeros(())

    def run(self, form: LogitModule, cases: Sequence[xaibench.Case], to_input: bool) -> Tensor:
        """The logit's gradient at the images. Without `to_input`, it ends at the first tap."""
        images, model = torch.stack([case.image for case in cases]), cases[0].model

        def logits(given: Tensor) -> Tensor:
            if not to_input:
                self._zero = given
            with self:
                return form(given if to_input else images)

        start = images if to_input else torch.zeros((), device=model.device)
        return class_gradient(logits, model.task, start, targets_of(cases), "logit")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), step_name(func)
        # Indexing isn't counted, as the host does some for a batch of one.
        if isinstance(result, Tensor) and result.ndim > 2 and name != "getitem":
            position = len(self.route)
            self.route.append(name)
            if result.is_floating_point() and self._is_chosen(position, name, result):
                # A copy, as the next step may work in place.
                self.values[position] = result.detach().clone()
                if not result.requires_grad:
                    result.add_(self._zero)  # Autograd records nothing before this step.
                if result.requires_grad:
                    result.register_hook(partial(self.gradients.__setitem__, position))
        return result

    def features(self, place: Place, count: int) -> list[Features] | None:
        """Each photo's, on the CPU; None if this pass took another way through the network."""
        if self.route != place.route or place.position not in self.gradients:
            return None
        whole, alone = self.values[place.position], list(place.source.values.shape)
        for axis in range(whole.ndim):
            if alone[axis] == 1 and list(whole.shape) == [*alone[:axis], count, *alone[axis + 1 :]]:
                both = torch.stack([whole, self.gradients[place.position]]).cpu()
                return [
                    replace(place.source, values=values, gradient=gradient).features()
                    for values, gradient in both.split(1, axis + 1)
                ]
        return None


_places: WeakKeyDictionary[LogitModule, dict[str | None, Place | None]] = WeakKeyDictionary()


def place_in(form: LogitModule, case: xaibench.Case, layer: str | None) -> Place | None:
    """Found on the first photo that shows it. None if this form has no such step."""
    known = _places.setdefault(form, {})
    if layer not in known:
        try:
            source = find_source(case, layer)
        except xaibench.NotApplicable:
            return known.setdefault(layer, None)
        # Without a gradient, nothing tells which feature map the logit depends on.
        if not (source.gradient.any() and source.values.any() and source.gradient.isfinite().all()):
            return None
        known[layer] = _matching_place(form, case, source)
    return known[layer]


def _matching_place(form: LogitModule, case: xaibench.Case, source: Source) -> Place | None:
    """The last call of the same name with the same values, and the same gradient."""
    tapped = Tapped(
        lambda _, name, result: (
            name == source.step and _is_close(result.detach(), source.values, _VALUE_ROUNDING)
        )
    )
    with suppress(xaibench.NotApplicable):  # No call matched, so nothing has a gradient.
        tapped.run(form, [case], to_input=False)
    for position, gradient in sorted(tapped.gradients.items(), reverse=True):
        if _is_close(gradient, source.gradient, _GRADIENT_ROUNDING):
            return Place(source, tapped.route, position)
    return None


def _is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    if (found.shape, found.dtype, found.device) != (
        expected.shape,
        expected.dtype,
        expected.device,
    ):
        return False
    return bool((found - expected).norm() <= tolerance * expected.norm())
