"""The contracts for explainers and metrics."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from xaibench.contracts.attribution import Attribution, HeatRule, MapKind
from xaibench.contracts.case import Case
from xaibench.contracts.component import Component
from xaibench.stats import Bounds

Need = Literal["mask", "contrast", "sensitivity", "re-explaining"]
Map = Attribution | Tensor | np.ndarray


class Explainer(Component):
    """A method that says which pixels matter for a prediction."""

    kind: ClassVar[MapKind] = "relevance"
    """Whether its values are contributions to the output (relevance) or slopes (sensitivity)."""
    heat_rule: ClassVar[HeatRule] = "positive"
    """How its maps become heat, unless the spec chooses another rule."""
    control: ClassVar[bool] = False
    """Whether it ignores the model, and so shows what a score is worth."""
    live: ClassVar[bool] = True
    """Whether it computes its maps, and so can be timed and explain a changed image or model."""
    predicts: ClassVar[bool] = False
    """Whether it asks `targets_of(cases)` for its targets, so that its own pass predicts them."""

    def check_models(self, models: Sequence[str]) -> None:
        """Raise `InputError` if it can't serve the spec's models, which these ids name."""

    def explain(self, case: Case) -> Map:
        """An H×W or C×H×W map, upsampled if coarse; or an `Attribution` to keep details."""
        if self.takes_batches():
            return self.explain_batch([case])[0]
        raise NotImplementedError

    def explain_batch(self, cases: Sequence[Case]) -> Sequence[Map]:
        """In place of `explain`: a map for each of several cases, which share one model."""
        return [self.explain(case) for case in cases]

    @classmethod
    def takes_batches(cls) -> bool:
        """Whether the class implements `explain_batch`."""
        return cls.explain_batch is not Explainer.explain_batch

    def passes(self, size: tuple[int, int]) -> float:
        """About how many forward passes one map costs. A backward pass counts as two."""
        return 3


class Metric(Component):
    """A number that judges one map."""

    better: ClassVar[Literal["higher", "lower"]]
    """Which direction is better."""
    bounds: ClassVar[Bounds] = (None, None)
    """The least and the greatest possible score, or None. Intervals stay within them."""
    category: ClassVar[str | None] = None
    """A word by which rankings group and choose metrics."""
    pass_mark: ClassVar[float | None] = None
    """For a test to pass: an explainer fails it with a mean that is this bad or worse."""
    needs: ClassVar[tuple[Need, ...]] = ()
    """Checked before `score`: a mask that isn't empty, heat that isn't flat, a sensitivity map."""
    timing: ClassVar[bool] = False
    """Whether it measures time. It then runs alone, and is stored per machine."""

    def score(self, case: Case, attribution: Attribution) -> float:
        """A number, or a `Score` to keep details or a note."""
        raise NotImplementedError

    def score_batch(self, cases: Sequence[Case], maps: Sequence[Attribution]) -> Sequence[float]:
        """In place of `score`: one for each of several cases, which share one model."""
        return list(map(self.score, cases, maps))

    @classmethod
    def takes_batches(cls) -> bool:
        """Whether the class implements `score_batch`."""
        return cls.score_batch is not Metric.score_batch

    def rescale(self, rows: pd.DataFrame) -> pd.Series:
        """The final values, for a metric that is relative to the run, from its own `ok` rows."""
        return rows["value"]

    def passes(self, size: tuple[int, int], explaining: float) -> float:
        """About how many forward passes one score costs, if one map costs `explaining`."""
        return 0


class Mask(Component):
    """Another ground truth for any metric that reads `case.mask`, chosen with `against:`."""

    @abstractmethod
    def mask(self, case: Case) -> Tensor | None:
        """An H×W mask, or None to leave the dataset's own in place."""
