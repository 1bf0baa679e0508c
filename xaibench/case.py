"""What an explainer or metric is given, and the one way in which either is called."""

from __future__ import annotations

import copy
import math
import random
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.component import Component
from xaibench.contracts.explanation import Explainer, Mask, Metric
from xaibench.errors import NotApplicable, Undefined
from xaibench.forward.classifier import Classifier
from xaibench.forward.devices import full_float32, seeded_torch, synchronise
from xaibench.imaging.images import Photo, resize, resize_mask
from xaibench.keys import open_reads, seed_from
from xaibench.spec.resolver import resolve

_Shared = TypeVar("_Shared")


class NotFinite(Undefined):
    """A map with NaN in it. Unlike other undefined results, it is tried again on resume."""


@dataclass(frozen=True)
class Subject:
    """One photo, at one model's size, with the class to explain."""

    name: str
    photo: Photo
    label: int | None
    target: int
    model: Classifier
    seed: int
    background: Callable[[int], Tensor]
    draws_of: Tensor | None = None
    """The image that seeds the draws, if not the photo itself."""
    shared: dict[Hashable, Any] = field(default_factory=dict, init=False)
    """See `Case.shared`. A changed copy of the subject starts with nothing."""


class Case:
    """One component's own view of a photo and a model. Its tensors are copies, on the CPU.

    Reading `mask`, `label`, `name`, `region`, `background` or `score` adds that input to the
    result's key.
    """

    def __init__(
        self,
        subject: Subject,
        component: Component,
        explainer: Explainer | None = None,
        scorer: Callable[[Any], Score] | None = None,
    ) -> None:
        self.image = subject.photo.image.clone()
        self.target = subject.target
        self.model = subject.model
        self.explainer = explainer
        """For metrics: what made the map."""
        self._subject, self._scorer, self._reads = subject, scorer, open_reads()
        self._plugin = type(component).__module__.partition(".")[0]
        # Rounded to 8 bits, so that a last-digit difference in resizing gives the same draws.
        seeding = self.image if subject.draws_of is None else subject.draws_of
        self._content = (seeding * 255).round().to(torch.uint8)
        self.seed = seed_from(subject.seed, self._content, component.name)

    @cached_property
    def generator(self) -> torch.Generator:
        """Seeded from the run's seed, the image's content and the component."""
        return torch.Generator().manual_seed(self.seed)

    def generator_for(self, name: str) -> torch.Generator:
        """A new generator with the draws of the component of that name."""
        return torch.Generator().manual_seed(seed_from(self._subject.seed, self._content, name))

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared:
        """`make()`, computed once per photo, model and target for all components of this plugin.

        `key` names all else that it depends on. It must not draw from `generator`, or read a mask,
        label, name or background.
        """
        if (key := (self._plugin, key)) not in self._subject.shared:
            self._subject.shared[key] = make()
        return self._subject.shared[key]

    @property
    def name(self) -> str:
        self._reads.add("name")
        return self._subject.name

    @property
    def label(self) -> int | None:
        self._reads.add("label")
        return self._subject.label

    @cached_property
    def mask(self) -> Tensor | None:
        """H×W, true on the fault."""
        self._reads.add("masks")
        return copy.deepcopy(self._subject.photo.mask)

    def region(self, name: str) -> Tensor | None:
        """One of the dataset's other masks."""
        self._reads.add("masks")
        return copy.deepcopy(self._subject.photo.regions.get(name))

    def background(self, count: int) -> Tensor:
        """Reference images, the same for every case: from the training set, if there is one."""
        self._reads.add(f"background:{count}")
        return self._subject.background(count).clone()

    def explain(
        self,
        image: Tensor | np.ndarray | None = None,
        model: Classifier | nn.Module | None = None,
        target: int | None = None,
        same_draws: bool = False,
    ) -> Attribution:
        """For metrics: this explainer again. `model` may be a changed copy of `model.module`.

        With `same_draws`, a changed image keeps the random numbers of the original.
        """
        if self.explainer is None:
            raise NotApplicable("this needs the explainer that made the map, which is unknown")
        if not self.explainer.live:
            raise NotApplicable("this needs to explain again, and the maps were made elsewhere")
        subject = replace(self._subject, draws_of=self._subject.photo.image if same_draws else None)
        if image is not None:
            pixels = torch.as_tensor(image).detach().cpu().float().reshape(self.image.shape)
            subject = replace(subject, photo=replace(subject.photo, image=pixels))
        if model is not None:
            other = model if isinstance(model, Classifier) else self.model.with_module(model)
            subject = replace(subject, model=other)
        if target is not None:
            subject = replace(subject, target=int(target))
        return call_explainer(self.explainer, subject)

    def score(self, metric: str | dict[str, Any]) -> Score:
        """For metrics: another metric's result for this map, computed once.

        A name means the spec's entry of that id or name, if there is one.
        """
        if self._scorer is None:
            raise TypeError("only a metric can ask for a score")
        return self._scorer(metric)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for code that draws from them, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with seeded_torch(seed):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo the caller's `no_grad`, `inference_mode` and reduced precision."""
    with torch.inference_mode(False), torch.enable_grad(), full_float32():
        yield


def call_explainer(explainer: Explainer, subject: Subject) -> Attribution:
    case = Case(subject, explainer)
    with seeded(case.seed), subject.model.working_on(subject.photo.image):
        synchronise(subject.model.device)
        start = time.perf_counter()
        returned = explainer.explain(case)
        synchronise(subject.model.device)
        seconds = time.perf_counter() - start
    return replace(
        as_attribution(returned, subject.model.preprocessing.size),
        heat_rule=explainer.heat_rule,
        kind=explainer.kind,
        target=subject.target,
        explainer=explainer,
        seconds=seconds,
        photo=subject.photo.image,
    )


def as_attribution(returned: Any, size: tuple[int, int]) -> Attribution:
    """Check a map, and bring it to C×H×W float32 at the model's size."""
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
    values = values.to("cpu", torch.float32, copy=True)
    if not values.isfinite().all():
        raise NotFinite("the map holds NaN or infinite values")
    return replace(attribution, values=resize(values, size).contiguous())


def call_metric(
    metric: Metric,
    subject: Subject,
    attribution: Attribution,
    scorer: Callable[[Any], Score],
    against: Mask | None = None,
) -> Score:
    case = Case(subject, metric, attribution.explainer, scorer)
    own = replace(
        attribution, values=attribution.values.clone(), details=copy.deepcopy(attribution.details)
    )
    notes = []
    with seeded(case.seed), subject.model.working_on(subject.photo.image):
        if against and (other := against.mask(Case(subject, against))) is not None:
            case.mask = resize_mask(other, subject.model.preprocessing.size)
            notes.append(f"against the {against.name} mask")
        _check_needs(metric, case, own)
        returned = metric.score(case, own)
    score = returned if isinstance(returned, Score) else Score(returned)
    if not math.isfinite(score):
        raise ValueError(f"the metric returned {score.value}; raise Undefined if no value exists")
    return Score(score, score.details, "; ".join(filter(None, [*notes, score.note])))


def score_alone(metric: Metric, subject: Subject, attribution: Attribution) -> Score:
    """Outside a run, where the scores that a metric asks for are stored nowhere."""
    known: dict[str, Score] = {}

    def scorer(wanted: Any) -> Score:
        if (key := repr(wanted)) not in known:
            other = resolve("metric", wanted)
            subject.model.paths.expect(other.passes(subject.model.preprocessing.size, 0))
            known[key] = call_metric(other, subject, attribution, scorer)
        return known[key]

    return call_metric(metric, subject, attribution, scorer)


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
