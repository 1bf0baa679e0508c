"""`run`, `explain`, `score`, `compare` and `predictor`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.contracts import ClassOutput, Comparison, Component, Predictor, Run, outline
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.network import Network
from xaibench.contracts.outputs import FirstPass, Reader
from xaibench.contracts.plan import Entry
from xaibench.contracts.preprocessing import Preprocessing
from xaibench.contracts.task import Target
from xaibench.devices import Precision, choose_device
from xaibench.engine.calls import as_attribution, call_explainer, score_alone
from xaibench.engine.folder import open_run
from xaibench.errors import InputError, NotApplicable, Undefined, reason
from xaibench.image import Photo, resize_mask
from xaibench.isolation import plain_torch
from xaibench.model.predictor import BatchedPredictor, PredictedTarget, Runtime
from xaibench.spec.resolver import active_resolver, heat_rule_for, resolve
from xaibench.spec.schema import Settings
from xaibench.spec.validation import validate

Images = Tensor | np.ndarray | Sequence[Tensor]
Targets = int | Sequence[int] | Tensor | np.ndarray | None
# So that a series of calls probes and tunes once. The entry ends with the caller's module.
_latest: WeakKeyDictionary[nn.Module, tuple[object, BatchedPredictor]] = WeakKeyDictionary()


def run(
    spec: str | Path | dict[str, Any],
    out: str | Path | None = None,
    *,
    overrides: Iterable[str] = (),
    device: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
    budget: str | float | None = None,
) -> Run:
    """Run or resume a spec, which is a YAML file, a study's name or a dict.

    `out` is the run folder, by default runs/NAME. `overrides` are changes such as "seed=1", as for
    `--set`. `workers` or `cluster` spreads the maps and scores over processes. `budget`, such as
    "10m" or a number of seconds, gives the answers that fit in that time.

    A bad spec or input raises `InputError`. A missed requirement raises nothing, and is listed in
    the result's `failures`.
    """
    from xaibench.engine.budget import Budget
    from xaibench.engine.execution import execute
    from xaibench.engine.setup import set_up
    from xaibench.report.terminal import progress_display

    clock = Budget(budget)
    setup = set_up(spec, overrides, device)
    with progress_display(enabled=progress) as report:
        return execute(setup, out, report, workers, cluster, clock)


def compare(first: str | Path | Run, second: str | Path | Run, rebuild: bool = True) -> Comparison:
    """What changed from the first run, A, to the second, B.

    With `rebuild`, both models are built from their specs, which runs the Python files that those
    name, so that each can be tested on the cues that only the other run found.
    """
    a, b = (one if isinstance(one, Run) else open_run(one) for one in (first, second))
    registry = active_resolver().registry
    given = {"first": a, "second": b, "rebuild": rebuild}
    comparison: Comparison = registry.call("xaibench_compare", "compare runs", **given)
    return comparison


def predictor(
    network: Network,
    device: str | torch.device | None = None,
    *,
    task: Any = None,
    precision: Precision = "float32",
    photos: Tensor | None = None,
    passes: float = math.inf,
) -> Predictor:
    """A network as `case.model` gives it: a batched function from images in [0, 1] to logits.

    `photos` are real ones at its size, on which it is checked. `passes` is about how many images
    it will get, which decides whether a fast path repays its set-up.
    """
    hook = active_resolver().registry.hook.xaibench_fast_path
    runtime = Runtime(resolve("task", task), choose_device(device), precision, hook)

    def choose_reader(network: Network, first_pass: FirstPass) -> Reader:
        return runtime.task.reader(network, replace(first_pass, is_for_run=False))

    with plain_torch():
        model = BatchedPredictor(network, runtime, photos, choose_reader)
    runtime.task.check(model.classes)
    model.fast_path.expect(passes)
    return model


def explain(
    module: nn.Module, images: Images, explainer: Any, /, **options: Any
) -> list[Attribution]:
    """Explain N×3×H×W images in [0, 1]. The module is left as it is, and no file is written.

    `explainer` is a name, a spec entry or an instance. Options are its parameters, and `mean` and
    `std` (default: none), `channels`, `task`, `output`, `returns`, `target` (one class index or one
    per image; default: the prediction), `classes`, `labels`, `masks`, `background`, `seed`,
    `heat_rule`, `precision` and `device`.
    """
    shared, parameters = _split_options(options)
    entry = _entry("explainer", explainer, parameters)
    component = entry.component
    with plain_torch():
        cases = list(
            _cases(module, _checked(images), component.passes, component.predicts, **shared)
        )
        model, batches = cases[0].model, [[case] for case in cases]
        if component.takes_batches() and all(case.target.detail is None for case in cases):
            batches = [cases[rows] for rows in model.batches(len(cases))]
        maps = (made for batch in batches for made in call_explainer(component, batch))
        maps = (replace(made, heat_rule=entry.heat_rule or made.heat_rule) for made in maps)
        return [made.enlarged(model.preprocessing.size) for made in maps]


def score(
    module: nn.Module, images: Images, maps: Any, metric: Any, /, **options: Any
) -> list[Score]:
    """Score one map per image: Attributions, or plain arrays. Options are as for `explain`.

    The target defaults to the class that each map explains. Where no value exists, the score is
    NaN and has a `status` and a `note`.
    """
    shared, parameters = _split_options(options)
    component = _entry("metric", metric, parameters).component
    maps = [maps] if isinstance(maps, Attribution) else list(maps)
    explained = [one.target if isinstance(one, Attribution) else None for one in maps]
    if shared.get("target") is None and None not in explained:
        shared["target"] = explained
    makers: list[Any] = [one.explainer for one in maps if isinstance(one, Attribution)]
    makers = [maker for maker in makers if isinstance(maker, Explainer)]

    def passes(size: tuple[int, int]) -> float:
        explaining = makers[0].passes(size) if makers else 0
        return math.inf if component.timing else float(component.passes(size, explaining))

    with plain_torch():
        pixels = _checked(images)
        _one_each(maps, len(pixels), "maps")
        cases = _cases(module, pixels, passes, **shared)
        return [_score(component, *pair) for pair in zip(cases, maps, strict=True)]


def _score(metric: Metric, inputs: CaseInputs, given: Any) -> Score:
    size = inputs.model.preprocessing.size
    try:
        return score_alone(metric, inputs, as_attribution(given, size).enlarged(size))
    except (Undefined, NotApplicable) as error:
        return Score(note=reason(error), status=error.status)


def _split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    names = set(_cases.__kwdefaults__ or {})
    if options.get("output") in get_args(ClassOutput):
        names.remove("output")  # the component's parameter of that name, not the network's
    shared = {name: value for name, value in options.items() if name in names}
    return shared, {name: value for name, value in options.items() if name not in names}


def _entry(kind: str, given: Any, parameters: dict[str, Any]) -> Entry[Any]:
    if not isinstance(given, type | Component):
        written = ({"use": given} if isinstance(given, str) else given) | parameters
        return active_resolver().entry(kind, written)
    rule = parameters.pop("heat_rule", None) if kind == "explainer" else None
    if isinstance(given, type):
        given = validate(given, parameters, Path.cwd())
    elif parameters:
        given = validate(type(given), dict(given) | parameters, Path.cwd())
    return Entry(kind, given, heat_rule=heat_rule_for(given, rule))


def _cases(
    module: nn.Module,
    pixels: Tensor,
    passes: Callable[[tuple[int, int]], float],
    explainer_predicts: bool = False,
    *,
    mean: Any = None,
    std: Any = None,
    channels: str = "rgb",
    task: Any = None,
    output: str | int | None = None,
    returns: Literal["logits", "probabilities"] | None = None,
    target: Targets = None,
    classes: Sequence[str] | None = None,
    labels: Targets = None,
    masks: Images | None = None,
    background: Images | None = None,
    seed: int = 0,
    precision: Precision = "float32",
    device: str | torch.device | None = None,
) -> Iterator[CaseInputs]:
    count, size = len(pixels), (pixels.shape[2], pixels.shape[3])
    given = {"size": size, "channels": channels, "mean": 0 if mean is None else mean}
    preprocessing = validate(Preprocessing, given | {"std": 1 if std is None else std}, Path.cwd())
    if returns not in (None, "logits", "probabilities"):
        raise InputError(f"`returns` is logits or probabilities, not {returns!r}.")
    validate(Settings, {"precision": precision, "seed": seed}, Path.cwd())
    network = Network(module, preprocessing, classes, output=output, returns=returns)
    model = _kept_predictor(network, pixels, choose_device(device), task=task, precision=precision)
    # The choice ignores earlier calls, so that a call gives the same bits each time.
    model.fast_path.restart()
    model.fast_path.expect(count * passes(size))
    references = pixels if background is None else _checked(background)
    photos = [Photo(image) for image in pixels]
    if masks is not None:
        _one_each(masks, count, "masks")
        planes = [torch.as_tensor(mask).cpu().float().squeeze(0) for mask in masks]
        marked = [resize_mask(plane > plane.max() / 2, size) for plane in planes]
        photos = [replace(photo, mask=mask) for photo, mask in zip(photos, marked, strict=True)]
    if target is None and explainer_predicts and not model.has_own_targets:
        targets: list[Target] = [PredictedTarget(model, image) for image in pixels]
    elif target is None:
        targets = list(map(model.first_target, model(pixels)))
    else:
        targets = list(map(model.target_for, pixels, _indices(target, count, model)))
    truths = [None] * count if labels is None else _indices(labels, count, model)

    def first(wanted: int) -> Tensor:
        return references[torch.arange(wanted) % len(references)]

    for n in range(count):
        yield CaseInputs(str(n), photos[n], truths[n], targets[n], model, seed, first)


def _kept_predictor(
    network: Network, photos: Tensor, device: torch.device, **settings: Any
) -> BatchedPredictor:
    module = network.module
    reading = repr((network.classes, network.output, network.returns, settings))
    terms = (outline(module), network.preprocessing, reading, device)
    known, model = _latest.pop(module, (None, None))
    if not (model and known == terms and model.stands_for(module)):
        _latest.clear()
        model = cast(BatchedPredictor, predictor(network, device, photos=photos, **settings))
    _latest[module] = (terms, model)
    return model


def _checked(images: Images) -> Tensor:
    stacked = images if isinstance(images, Tensor | np.ndarray) else torch.stack(list(images))
    pixels = torch.as_tensor(stacked).detach().to("cpu", torch.float32, copy=True).contiguous()
    pixels = pixels[None] if pixels.ndim == 3 else pixels
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.numel():
        raise InputError(
            f"Images must be N×3×H×W, not {tuple(pixels.shape)}. "
            "For a grey network, repeat the channel and pass channels='grey'."
        )
    if not -1e-4 <= pixels.min() <= pixels.max() <= 1 + 1e-4:
        raise InputError(
            f"Images must lie in [0, 1], not [{pixels.min():.3g}, {pixels.max():.3g}]. "
            "Pass them before normalisation, with `mean` and `std`."
        )
    return pixels


def _indices(given: Any, count: int, model: Predictor) -> list[int]:
    values = torch.as_tensor(given).flatten().tolist()
    values = values * count if len(values) == 1 else values
    _one_each(values, count, "class indices")
    if wrong := [value for value in values if value not in range(len(model.classes))]:
        raise InputError(
            f"{wrong[0]} is no class index: the model has {len(model.classes)} classes."
        )
    return [int(value) for value in values]


def _one_each(values: Any, count: int, what: str) -> None:
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {what}.")
