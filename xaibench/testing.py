"""Checks for an explainer, metric or task, to call from a test. A failure is an AssertionError.

They run on a small synthetic network and images, and take the component as a class, an instance,
a name or a spec entry.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor, nn

from xaibench.contracts.case import Case, CaseInputs
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.network import Network
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.contracts.task import Scale
from xaibench.engine.calls import explain_case, score_alone
from xaibench.engine.direct import make_predictor
from xaibench.engine.packing import pack
from xaibench.errors import PLUGIN_ERRORS, NotApplicable, NotFinite, Undefined, reason
from xaibench.image import Photo, resize, to_picture
from xaibench.isolation import plain_torch, seeded
from xaibench.spec.resolver import resolve

# Not square, so that swapped axes show.
SIZE = (36, 44)
# Two calls may differ by this share of the largest value.
_ROUNDING = 1e-4
_Call = Callable[[Any, CaseInputs], Tensor]


def check_explainer(
    explainer: Any, module: nn.Module | None = None, size: tuple[int, int] = SIZE
) -> None:
    """Check shape, determinism, independence of other images, flat images and an untouched model.

    Give a `module` that takes RGB images of `size` if the explainer needs a certain network.
    """

    def call(component: Explainer, inputs: CaseInputs) -> Tensor:
        attribution = explain_case(component, inputs)
        pack(attribution.details)
        return attribution.values

    with plain_torch():
        _check_common(_component("explainer", explainer), call, _cases(module, size))


def check_metric(
    metric: Any,
    explainer: Any = None,
    module: nn.Module | None = None,
    size: tuple[int, int] = SIZE,
) -> None:
    """The same checks for a metric, and also flat, negative and tied maps and odd masks.

    It scores plain gradients, unless it needs the maps of a certain `explainer`.
    """
    component = _component("metric", metric)
    maker = _Gradient() if explainer is None else _component("explainer", explainer)
    if getattr(component, "better", None) not in ("higher", "lower"):
        raise AssertionError(f'{component.name} must declare better = "higher" or "lower"')

    def call(component: Metric, inputs: CaseInputs, values: Tensor | None = None) -> Tensor:
        attribution = explain_case(maker, inputs)
        if values is not None:
            values = values.expand_as(attribution.values)
            attribution = replace(attribution, values=values, heat_rule="positive")
        score = score_alone(component, inputs, attribution)
        pack(score.details)
        return torch.tensor(0.0 if component.timing else score.value)

    with plain_torch():
        _check_common(component, call, cases := _cases(module, size))
        inputs, spot = cases[0], torch.zeros(1, *size)
        spot[0, size[0] // 2, size[1] // 2] = 1
        maps = {"zeros": spot * 0, "ones": spot * 0 + 1, "negative values": spot - 2}
        for what, values in (maps | {"zeros but for one pixel": spot}).items():
            with _checking(component, f"a map of {what}", may_refuse=True):
                call(component, inputs, values)
        for what, mask in {"no": None, "an empty": spot[0] > 1, "a full": spot[0] < 2}.items():
            with _checking(component, f"{what} mask", may_refuse=True):
                call(component, replace(inputs, photo=replace(inputs.photo, mask=mask)))


def check_task(task: Any, module: nn.Module, size: tuple[int, int] = SIZE) -> None:
    """Check a task on a network of its kind, which takes RGB images of `size` in [0, 1].

    The network must find something in a smooth image with a bright patch.
    """
    component = _component("task", task)
    with plain_torch():
        for inputs in _cases(module, size, component):
            model: Any = inputs.model
            image = inputs.photo.image
            with _checking(component, "decisions"):
                outputs, classes = model(image[None])[0], model.classes
                kept = component.condensed(outputs)
                said = [component.decide(one, classes) for one in (outputs, kept)]
                if len({(one.predicted, one.classes) for one in said}) > 1:
                    raise AssertionError("the condensed outputs give another decision")
                if component.has_changed(kept, kept.clone(), classes):
                    raise AssertionError("equal outputs count as a changed decision")
            with _checking(component, "a target's score"), model.working_on(image, inputs.target):
                logits = model(torch.stack([image, image / 2]))
                if logits.shape != (2, len(classes)):
                    raise AssertionError(f"`focus` gives {tuple(logits.shape)}, not N×classes")
                _assert_same(model(image[None]), logits[:1], "it depends on the rest of the batch")
                scores = [model.score(logits, inputs.target.index, s) for s in get_args(Scale)]
                if not all(one.shape == (2,) and one.isfinite().all() for one in scores):
                    raise AssertionError("each scale needs one finite score per image")
            with _checking(component, "drawing"):
                component.draw(to_picture(image), kept, classes).convert("RGB")


def _check_common(component: Any, call: _Call, cases: list[CaseInputs]) -> None:
    """The checks that explainers and metrics share. `call` gives a result as a tensor."""
    first, second = cases
    model: Any = first.model
    unused = copy.deepcopy(component)
    result = partial(call, component)
    module = _module_copy(model)
    weights = copy.deepcopy(model.private_network.module.state_dict())
    with _checking(component, "an ordinary image"):
        expected = result(first)
    with _checking(component, "an untouched model"):
        now = model.private_network.module.state_dict()
        has_same_weights = all(map(torch.equal, weights.values(), now.values()))
        # The host replaces a copy of the module that is left changed.
        if _module_copy(model) is not module or not has_same_weights:
            raise AssertionError("it left a hook, a mode or weights changed; work on a copy")
    with _checking(component, "determinism"):
        _assert_same(result(first), expected, "a second call differs; draw from case.generator")
    with _checking(component, "independence of other images"):
        advice = "the result depends on the images before it; keep no state"
        _assert_same(result(second), call(unused, second), advice)
        _assert_same(result(first), expected, advice)
    for what, level in {"black": 0.0, "white": 1.0}.items():
        photo = replace(first.photo, image=torch.full_like(first.photo.image, level))
        with _checking(component, f"a {what} image", may_refuse=True):
            result(replace(first, photo=photo))


@contextmanager
def _checking(component: Any, what: str, may_refuse: bool = False) -> Iterator[None]:
    """Name the component and the check in any error. With `may_refuse`, no value is no error."""
    try:
        yield
    except PLUGIN_ERRORS as error:
        refused = isinstance(error, Undefined | NotApplicable)
        if not (may_refuse and refused) or isinstance(error, NotFinite):
            cause = reason(error).removeprefix("AssertionError: ")
            raise AssertionError(f"{component.name} fails the check of {what}: {cause}") from error


class _Gradient(Explainer):
    """The maps that metrics are checked on by default."""

    name = "plain-gradient"
    kind = "sensitivity"
    heat_rule = "absolute"

    def explain(self, case: Case) -> Tensor:
        return case.model.gradient(case.image[None], case.target)[0]


def _component(kind: str, given: Any) -> Any:
    return given() if isinstance(given, type) else resolve(kind, given)


def _assert_same(got: Tensor, expected: Tensor, advice: str) -> None:
    if (
        got.shape != expected.shape
        or (got - expected).abs().max() > _ROUNDING * expected.abs().max()
    ):
        raise AssertionError(advice)


def _module_copy(model: Any) -> object:
    with model.working_on():
        return model.module


def _cases(module: nn.Module | None, size: tuple[int, int], task: Any = None) -> list[CaseInputs]:
    """Two smooth images of different brightness, each with a mask on a bright patch."""
    with seeded(0):
        module = _small_network() if module is None else module
        images = torch.stack([resize(torch.rand(3, 5, 5), size) for _ in range(2)])
        images = 0.7 * images + 0.1 * torch.rand(images.shape)
    mask = torch.zeros(size, dtype=torch.bool)
    mask[size[0] // 4 : size[0] // 2, size[1] // 2 : size[1] * 3 // 4] = True
    images = (images + 0.2 * mask) * torch.tensor([1, 0.8]).view(2, 1, 1, 1)
    mean, std = (0, 1) if task else (0.5, 0.25)
    preprocessing = Preprocessing(size=size, mean=(mean,), std=(std,))
    model = make_predictor(Network(module, preprocessing), "cpu", task)
    model.fast_path.expect(0)

    def background(count: int) -> Tensor:
        return images.flip(3)[torch.arange(count) % 2]

    # A task's own targets may need a finding, and any class of a network without one will do.
    outputs = model(images)
    targets = [
        model.first_target(row, None if decision.classes else 0)
        for row, decision in zip(outputs, model.decide(outputs), strict=True)
    ]
    return [
        CaseInputs(f"{n}.png", Photo(images[n], mask=mask), one.index, one, model, 0, background)
        for n, one in enumerate(targets)
    ]


def _small_network() -> nn.Module:
    network = nn.Sequential(
        *(nn.Conv2d(3, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU()),
        *(nn.Conv2d(6, 8, 3, 2, 1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3)),
    )
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.kaiming_normal_(parameter)
    return network
