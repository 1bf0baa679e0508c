"""The one way in which an explainer or a metric is called, in a run or outside one."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.case import Case, CaseInputs
from xaibench.contracts.explanation import Explainer, Mask, Metric
from xaibench.devices import synchronise
from xaibench.errors import NotApplicable, NotFinite, Undefined
from xaibench.image import resize_mask
from xaibench.isolation import generator_states, plain_torch, seeded
from xaibench.keys import note_read, recording
from xaibench.model.predictor import BatchedPredictor
from xaibench.spec.resolver import resolve


@dataclass(frozen=True)
class MapToScore:
    """A map with its case, and the way to other metrics' scores of it."""

    inputs: CaseInputs
    attribution: Attribution
    other_score: Callable[[Any], Score]


class _SharedDraws(Exception):
    """A batch drew from a global generator, so each result depends on the cases before it."""


@contextmanager
def _isolated(batch: Sequence[CaseInputs], name: str) -> Iterator[None]:
    """A component's call, which starts from known settings and seeds and leaves no trace."""
    first = batch[0]
    assert isinstance(first.model, BatchedPredictor)
    using_model = first.model.working_on(first.photo.image, first.target)
    with plain_torch(), seeded(first.seed_for(name)), using_model:
        before = generator_states()
        try:
            yield
        finally:
            if has_drawn := generator_states() != before:
                first.note_draws()
        if has_drawn and len(batch) > 1:
            raise _SharedDraws


def call_explainer(explainer: Explainer, batch: Sequence[CaseInputs]) -> list[Attribution]:
    """The maps as the explainer gives them, so that a coarse one is still coarse."""
    try:
        return _explain_together(explainer, batch)
    except _SharedDraws:
        return [made for inputs in batch for made in _explain_together(explainer, [inputs])]


def _explain_together(explainer: Explainer, batch: Sequence[CaseInputs]) -> list[Attribution]:
    cases, model = [Case(inputs, explainer) for inputs in batch], batch[0].model
    with _isolated(batch, explainer.name):
        synchronise(model.device)
        start = time.perf_counter()
        returned = list(explainer.explain_batch(cases))
        synchronise(model.device)
        seconds = (time.perf_counter() - start) / len(batch)
    _check_count(returned, batch, "maps")
    return [
        replace(
            as_attribution(one, model.preprocessing.size),
            heat_rule=explainer.heat_rule,
            kind=explainer.kind,
            target=inputs.target.index,
            explainer=explainer,
            seconds=seconds + case.saved_seconds,
            photo=inputs.photo.image,
        )
        for one, inputs, case in zip(returned, batch, cases, strict=True)
    ]


def explain_case(explainer: Explainer, inputs: CaseInputs) -> Attribution:
    """One map, at the model's size."""
    return call_explainer(explainer, [inputs])[0].enlarged(inputs.model.preprocessing.size)


def as_attribution(returned: Any, size: tuple[int, int]) -> Attribution:
    """Check a map, and bring it to C×h×w on the CPU."""
    attribution = returned if isinstance(returned, Attribution) else Attribution(returned)
    given: Any = attribution.values
    if not isinstance(given, Tensor | np.ndarray):
        raise TypeError(f"a map must be a tensor or an array, not {type(given).__name__}")
    values = torch.as_tensor(given.copy() if isinstance(given, np.ndarray) else given).detach()
    values = values[None] if values.ndim == 2 else values
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    fits = values.ndim == 3 and len(values) in (1, 3) and values.numel() > 0
    if not fits or values.shape[1] > size[0] or values.shape[2] > size[1]:
        raise ValueError(
            f"a map must be H×W or C×H×W, with C 1 or 3 and at most {size[0]}×{size[1]} pixels, "
            f"but its shape is {tuple(given.shape)}"
        )
    values = values.cpu().to(torch.float64 if attribution.centres else torch.float32, copy=True)
    if not values.isfinite().all():
        raise NotFinite("the map holds NaN or infinite values")
    return replace(attribution, values=values)


def call_metric(
    metric: Metric, batch: Sequence[MapToScore], against: Mask | None = None
) -> list[Score]:
    """With `against`, that component's masks stand in for the dataset's."""
    try:
        return _score_together(metric, batch, against)
    except _SharedDraws:
        return [score for one in batch for score in _score_together(metric, [one], against)]


def _score_together(
    metric: Metric, batch: Sequence[MapToScore], against: Mask | None
) -> list[Score]:
    cases = [_case_for(metric, one) for one in batch]
    maps = [
        replace(made, values=made.values.clone(), details=copy.deepcopy(made.details))
        for made in (one.attribution for one in batch)
    ]
    notes = [""] * len(batch)
    with _isolated([one.inputs for one in batch], metric.name):
        for position, (one, case) in enumerate(zip(batch, cases, strict=True)):
            with recording() as reads:
                other = against.mask(Case(one.inputs, against)) if against else None
            note_read(*reads)
            if against and other is not None:
                case.use_mask(resize_mask(other, case.model.preprocessing.size), against, reads)
                notes[position] = f"against the {against.name} mask"
            _check_needs(metric, case, maps[position])
        returned = list(metric.score_batch(cases, maps))
    _check_count(returned, batch, "scores")
    return list(map(_as_score, returned, notes))


def _case_for(metric: Metric, scored: MapToScore) -> Case:
    explainer = scored.attribution.explainer

    def explain_again(inputs: CaseInputs) -> Attribution:
        if not isinstance(explainer, Explainer):
            raise NotApplicable("this needs the explainer that made the map, which is unknown")
        if not explainer.live:
            raise NotApplicable("this needs to explain again, and the maps were made elsewhere")
        return replace(explain_case(explainer, inputs), heat_rule=scored.attribution.heat_rule)

    return Case(scored.inputs, metric, explainer, explain_again, scored.other_score)


def _as_score(returned: Any, note: str) -> Score:
    score = returned if isinstance(returned, Score) else Score(returned)
    if not math.isfinite(score):
        raise ValueError(f"the metric returned {score.value}; raise Undefined if no value exists")
    return Score(score, score.details, "; ".join(filter(None, [note, score.note])))


def score_alone(metric: Metric, inputs: CaseInputs, attribution: Attribution) -> Score:
    """Outside a run, where the scores that a metric asks for are stored nowhere."""
    known: dict[str, Score] = {}

    def other_score(wanted: Any) -> Score:
        if (key := repr(wanted)) not in known:
            other = resolve("metric", wanted)
            assert isinstance(inputs.model, BatchedPredictor)
            inputs.model.fast_path.expect(other.passes(inputs.model.preprocessing.size, 0))
            (known[key],) = call_metric(other, [scored])
        return known[key]

    scored = MapToScore(inputs, attribution, other_score)
    return call_metric(metric, [scored])[0]


def _check_count(returned: Sequence[Any], batch: Sequence[Any], what: str) -> None:
    if len(returned) != len(batch):
        raise ValueError(f"it returned {len(returned)} {what} for {len(batch)} cases")


def _check_needs(metric: Metric, case: Case, attribution: Attribution) -> None:
    if "sensitivity" in metric.needs and attribution.kind != "sensitivity":
        raise NotApplicable("it applies to sensitivity maps, and this is a relevance map")
    if "mask" in metric.needs:
        if case.mask is None:
            raise NotApplicable("the image has no mask")
        if not case.mask.any():
            raise Undefined("the mask is empty")
    if "contrast" in metric.needs and attribution.is_flat:
        raise Undefined("the heat map is constant")
