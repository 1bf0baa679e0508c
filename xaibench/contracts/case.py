"""What an explainer or metric is handed."""

import copy
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from xaibench.contracts.attribution import Attribution, Score
from xaibench.contracts.component import Component
from xaibench.contracts.gradients import ChooseTargets
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.task import Scale, Target
from xaibench.image import Fill, Photo, filled
from xaibench.keys import note_read, recording, seed_from

_Shared = TypeVar("_Shared")


@dataclass(frozen=True)
class CaseInputs:
    """One photo at one model's size, with a target: what all cases of them are made from."""

    name: str
    photo: Photo
    label: int | None
    target: Target
    model: Predictor
    seed: int
    background: Callable[[int], Tensor]
    draws_of: Tensor | None = None
    """The image that seeds the draws, if not the photo itself."""
    repeat: int | None = None
    """In a run: which of its repeats this is, from 0."""
    shared: dict[Hashable, Any] = field(default_factory=dict, init=False)
    """See `Case.shared`. A changed copy of the inputs starts with nothing."""
    explainers: list[Component] = field(default_factory=list, init=False)
    """See `Case.companions`."""

    def seed_for(self, name: str) -> int:
        """The seed of the component of that name."""
        seeding = self.photo.image if self.draws_of is None else self.draws_of
        # Rounded to 8 bits, so that a last-digit difference in resizing gives the same draws.
        seed = seed_from(self.seed, (seeding * 255).round().to(torch.uint8), name)
        return seed_from(seed, self.repeat) if self.repeat else seed

    def note_draws(self) -> None:
        """A result that drew random numbers holds for one repeat. Any other serves them all."""
        if self.repeat is not None:
            note_read("repeat")


class Case:
    """What an explainer or a metric gets: one photo, one target and the model.

    Its tensors are copies on the CPU, so changing them harms nothing. Reading `mask`, `label`,
    `name`, `region`, `background` or `score` makes the stored result depend on that input.
    """

    def __init__(
        self,
        inputs: CaseInputs,
        component: Component,
        explainer: Component | None = None,
        explain: Callable[[CaseInputs], Attribution] | None = None,
        score: Callable[[Any], Score] | None = None,
    ) -> None:
        self.image = inputs.photo.image.clone()
        """3×H×W, RGB in [0, 1], at the model's size and before normalisation."""
        self.target_detail = copy.deepcopy(inputs.target.detail)
        """The region or box that is explained, for a task that has one."""
        self.model = inputs.model
        """The `Predictor`: call it on a batch of images for their logits."""
        self.explainer = explainer
        """For metrics: what made the map."""
        self._inputs, self._explain, self._score = inputs, explain, score
        self._mask = copy.deepcopy(inputs.photo.mask)
        self._mask_reads: tuple[str, ...] = ("masks",)
        self._against = ""  # Work is shared only among cases with the same mask and plugin.
        self._plugin = type(component).__module__.partition(".")[0]
        self._component = component
        self.saved_seconds = 0.0
        """The time of shared work that another component had done."""

    @cached_property
    def target(self) -> int:
        """The index of the class or output that is explained."""
        return self._inputs.target.index

    def target_score(self, logits: Tensor, scale: Scale = "probability") -> Tensor:
        """The target's score per row of logits, on the CPU and in float64."""
        return self.model.score(logits, self.target, scale)

    def filled(self, fill: Fill) -> Tensor:
        """A whole image of what stands in for this one's removed pixels."""
        return filled(self.image, fill, self.model.preprocessing.normalised_zero)

    @property
    def seed(self) -> int:
        """The seed of `generator`, for libraries that take a number."""
        self._inputs.note_draws()
        return self._inputs.seed_for(self._component.name)

    @cached_property
    def generator(self) -> torch.Generator:
        """Seeded from the run's seed, the image's content and the component."""
        return torch.Generator().manual_seed(self.seed)

    def generator_for(self, name: str) -> torch.Generator:
        """A new generator with the draws of the component of that name."""
        self._inputs.note_draws()
        return torch.Generator().manual_seed(self._inputs.seed_for(name))

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared:
        """`make()`, computed once per photo, model and target for all components of this plugin.

        `key` names the parameters that it depends on. It must not draw from `generator`.
        """
        return shared_by([self], key, lambda _: [make()])[0]

    def companions(self, explainer: Component) -> list[Component]:
        """The run's other explainers that lack their map of this case, to plan shared work by.

        There are none if `explainer` is called by another component, which may change the case.
        """
        others = self._inputs.explainers if explainer is self._component else []
        return [one for one in others if one is not explainer]

    @property
    def name(self) -> str:
        """The photo's name in the dataset."""
        note_read("name")
        return self._inputs.name

    @property
    def label(self) -> int | None:
        """The index of the photo's true class, or None if it hasn't exactly one."""
        note_read("label")
        return self._inputs.label

    @property
    def mask(self) -> Tensor | None:
        """H×W, true on the fault."""
        note_read(*self._mask_reads)
        return self._mask

    def use_mask(self, mask: Tensor, source: Component, reads: Iterable[str]) -> None:
        """For a metric's `against`: a mask from another source, which read these inputs for it."""
        self._mask, self._against, self._mask_reads = mask, repr(source), tuple(reads)

    def region(self, name: str) -> Tensor | None:
        """One of the dataset's other masks."""
        note_read("masks")
        return copy.deepcopy(self._inputs.photo.regions.get(name))

    def background(self, count: int) -> Tensor:
        """Reference images, the same for every case: from the training set, if there is one."""
        note_read(f"background:{count}")
        return self._inputs.background(count).clone()

    def explain(
        self,
        image: Tensor | np.ndarray | None = None,
        model: Predictor | nn.Module | None = None,
        target: int | None = None,
        same_draws: bool = False,
    ) -> Attribution:
        """For metrics: this explainer again. `model` may be a changed copy of `model.module`.

        With `same_draws`, a changed image keeps the random numbers of the original.
        """
        if self._explain is None:
            raise TypeError("only a metric can explain again")
        inputs = replace(self._inputs, draws_of=self._inputs.photo.image if same_draws else None)
        if image is not None:
            pixels = torch.as_tensor(image).detach().cpu().float().reshape(self.image.shape)
            inputs = replace(inputs, photo=replace(inputs.photo, image=pixels))
        if model is not None:
            other = model if isinstance(model, Predictor) else self.model.with_module(model)
            inputs = replace(inputs, model=other)
        if target is not None:
            inputs = replace(inputs, target=replace(inputs.target, index=int(target)))
        return self._explain(inputs)

    def score(self, metric: str | dict[str, Any]) -> Score:
        """For metrics: another metric's result for this map, computed once.

        A name means the spec's entry of that id or name, if there is one.
        """
        if self._score is None:
            raise TypeError("only a metric can ask for a score")
        return self._score(metric)


def shared_by(
    cases: Sequence[Case], key: Hashable, make: Callable[[list[Case]], Sequence[_Shared]]
) -> list[_Shared]:
    """`Case.shared` for a batch: `make` gets the cases that lack the value, and gives one each."""
    key = (cases[0]._plugin, cases[0]._against, key)
    if lacking := [case for case in cases if key not in case._inputs.shared]:
        start = time.perf_counter()
        with recording() as reads:
            made = make(lacking)
        each = (time.perf_counter() - start) / len(lacking)
        for case, value in zip(lacking, made, strict=True):
            case._inputs.shared[key] = value, reads, each
    values = []
    for case in cases:
        value, reads, seconds = case._inputs.shared[key]
        note_read(*reads)
        case.saved_seconds += 0 if case in lacking else seconds
        values.append(value)
    return values


def targets_of(cases: Sequence[Case]) -> ChooseTargets:
    """The cases' targets, given their logits. Where those are predictions, this saves a pass."""
    return lambda logits: [
        case.target if "target" in vars(case) else case._inputs.target.index_given(row.detach())
        for case, row in zip(cases, logits, strict=True)
    ]
