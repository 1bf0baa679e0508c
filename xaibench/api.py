"""`run`, `explain`, `score`, `compare` and `predictor`."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.contracts import Comparison, Component, Predictor, Run
from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import CaseInputs
from xaibench.contracts.explanation import Explainer, Metric
from xaibench.contracts.network import Network
from xaibench.contracts.plan import Entry
from xaibench.devices import Precision
from xaibench.engine import direct
from xaibench.engine.calls import as_attribution, call_explainer, score_alone
from xaibench.engine.direct import CallOptions, Images
from xaibench.engine.folder import open_run
from xaibench.errors import NotApplicable, Undefined, reason
from xaibench.isolation import plain_torch
from xaibench.spec.resolver import active_resolver, heat_rule_for
from xaibench.spec.validation import validate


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
    with progress_display(enabled=progress) as display:
        return execute(setup, out, display, workers, cluster, clock)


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
    model = direct.make_predictor(network, device, task, precision, photos)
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
    call, parameters = CallOptions.split_off(options)
    entry = _entry("explainer", explainer, parameters)
    component = entry.component
    with plain_torch():
        pixels = direct.checked_images(images)
        passes = component.passes(direct.image_size(pixels))
        cases = direct.make_cases(module, pixels, call, passes, component.predicts)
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
    call, parameters = CallOptions.split_off(options)
    component = _entry("metric", metric, parameters).component
    maps = [maps] if isinstance(maps, Attribution) else list(maps)
    explained = [
        one.target for one in maps if isinstance(one, Attribution) and one.target is not None
    ]
    if call.target is None and len(explained) == len(maps):
        call = replace(call, target=explained)
    with plain_torch():
        pixels = direct.checked_images(images)
        direct.check_one_each(maps, len(pixels), "maps")
        passes = _passes_per_score(component, maps, direct.image_size(pixels))
        cases = direct.make_cases(module, pixels, call, passes)
        return [_score(component, *pair) for pair in zip(cases, maps, strict=True)]


def _passes_per_score(metric: Metric, maps: list[Any], size: tuple[int, int]) -> float:
    if metric.timing:
        return math.inf  # so that it times the path that a run would take
    makers = (one.explainer for one in maps if isinstance(one, Attribution))
    explaining = next((one.passes(size) for one in makers if isinstance(one, Explainer)), 0)
    return metric.passes(size, explaining)


def _score(metric: Metric, inputs: CaseInputs, given: Any) -> Score:
    size = inputs.model.preprocessing.size
    try:
        return score_alone(metric, inputs, as_attribution(given, size).enlarged(size))
    except (Undefined, NotApplicable) as error:
        return Score(note=reason(error), status=error.status)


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
