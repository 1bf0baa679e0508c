"""One forward and backward pass per batch of photos, for the gradient methods and the CAMs."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

import xaibench
from xaibench.contracts import ClassOutput, LogitModule, class_gradient, shared_by, targets_of
from xaibench_standard.explainers.features import Features, find_source
from xaibench_standard.explainers.taps import Tapped, place_in


@dataclass
class Pass:
    """What the pass gave for one photo."""

    gradient: Tensor = field(default_factory=lambda: torch.empty(0))
    """At the image, if an explainer wants it."""
    features: dict[str | None, Features] = field(default_factory=dict)
    """By layer. One that couldn't be tapped is left out: see `features_alone`."""


class OnePass(xaibench.Explainer):
    """An explainer that needs one backward pass, which it shares with the run's others."""

    predicts = True

    @property
    def layers(self) -> list[str | None]:
        """Those whose feature maps it needs. None is the last one."""
        return []

    @property
    def input_gradient_of(self) -> ClassOutput | None:
        """The score whose gradient it needs at the image, if any."""
        return None

    def shared_pass(self, cases: Sequence[xaibench.Case]) -> list[Pass]:
        others = (one for case in cases for one in case.companions(self))
        sharing = [self, *(one for one in others if isinstance(one, OnePass))]

        def shared(key: Hashable, make: Callable[[list[xaibench.Case]], list[Pass]]) -> list[Pass]:
            return shared_by(cases, key, make) if len(sharing) > 1 else make(list(cases))

        if self.input_gradient_of == "probability":
            return shared("probability's pass", partial(_input_gradients, output="probability"))
        to_input = any(one.input_gradient_of == "logit" for one in sharing)
        layers = sorted({layer for one in sharing for layer in one.layers}, key=repr)
        # For one photo, finding the layer is the whole work. A detector's depends on the photo.
        if len(cases) == 1 or cases[0].model.task.is_spatial:
            to_input, layers = self.input_gradient_of is not None, []
        if layers:
            make = partial(_tap_layers, layers=layers, to_input=to_input)
            return shared(("logit's pass", to_input, *layers), make)
        if to_input:
            return shared("logit's pass", partial(_input_gradients, output="logit"))
        return [Pass() for _ in cases]


def features_alone(cam: xaibench.Explainer, case: xaibench.Case, layer: str | None) -> Features:
    """From a pass of this photo alone through the plain module, which a run's CAMs share."""
    if not case.companions(cam):
        return find_source(case, layer).features()
    return case.shared(("features", layer), lambda: find_source(case, layer).features())


class _NoPlaceError(Exception):
    """This form of the network doesn't compute a wanted layer, as when batch norm is folded."""


def _input_gradients(cases: list[xaibench.Case], output: ClassOutput) -> list[Pass]:
    model, images = cases[0].model, torch.stack([case.image for case in cases])

    def slopes(form: LogitModule, rows: slice) -> Tensor:
        return class_gradient(form, model.task, images[rows], targets_of(cases[rows]), output)

    return list(map(Pass, model.each_batch(len(cases), slopes, gradients=True)))


def _tap_layers(cases: list[xaibench.Case], layers: list[str | None], to_input: bool) -> list[Pass]:
    passes = [Pass() for _ in cases]

    def work(form: LogitModule, rows: slice) -> Tensor:
        batch = cases[rows]
        places = {layer: place for layer in layers if (place := place_in(form, batch[0], layer))}
        if not (places or to_input):
            raise _NoPlaceError
        wanted = {(place.position, place.source.step) for place in places.values()}
        tapped = Tapped(lambda position, name, _: (position, name) in wanted)
        gradients = tapped.run(form, batch, to_input)
        for layer, place in places.items():
            for made, found in zip(
                passes[rows], tapped.features(place, len(batch)) or (), strict=False
            ):
                made.features[layer] = found
        for made, gradient in zip(passes[rows], gradients if to_input else (), strict=False):
            made.gradient = gradient
        return torch.empty(0)

    # Back to the last feature map, a pass takes no more memory than a forward one.
    is_deep = to_input or layers != [None]
    # Without the input's gradient, whatever is missing is made for each photo alone.
    with suppress(*(() if to_input else (_NoPlaceError, xaibench.NotApplicable))):
        cases[0].model.each_batch(len(cases), work, gradients=is_deep, exact=not to_input)
    return passes
