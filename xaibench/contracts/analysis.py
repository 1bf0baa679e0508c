"""The contracts for analyses, requirements and studies, and the data that they return."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from xaibench.contracts.component import Component
from xaibench.contracts.evidence import Evidence
from xaibench.contracts.plan import Plan
from xaibench.contracts.results import Run


@dataclass(frozen=True)
class Text:
    """A paragraph of plain text."""

    text: str
    headline: bool = False
    """Whether it is an answer that belongs at the top of the report."""
    alarm: bool = False
    """Whether that answer is bad news, which the report then marks."""


@dataclass(frozen=True)
class Table:
    """Written to tables/NAME.csv and shown in the report. The frame's index is dropped."""

    name: str
    frame: pd.DataFrame
    caption: str = ""
    in_report: bool = True


@dataclass(frozen=True)
class Figure:
    """Written below figures/. Slashes in the name make folders."""

    name: str
    picture: Any
    """A matplotlib figure or a Pillow image."""
    caption: str = ""
    in_report: bool = True
    photographic: bool = False
    """Photos are saved as JPEG; charts as PNG and SVG."""


@dataclass(frozen=True)
class Finding:
    """A claim about the data or a model, written to findings.json."""

    kind: str
    verdict: str
    summary: str
    model: str | None = None
    label: str | None = None
    """The class that it is about; `class` in findings.json."""
    images: Sequence[str] | None = None
    effect: float | None = None
    interval: tuple[float, float] | None = None
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, in fractions of the image."""
    details: dict[str, Any] | None = None
    entry: Any = None
    """What to paste into the spec to act on it."""


@dataclass(frozen=True)
class Gap:
    """What an analysis did not cover for one kind of finding. It misses a limit on that kind."""

    kind: str
    reason: str
    """A clause, such as "there are no training photos to compare with"."""
    remedy: str
    """A sentence without its full stop that says how to have it covered."""
    model: str | None = None
    classes: Sequence[str] = ()
    """The classes that were left out, if others were covered. A limit may skip them on purpose."""


@dataclass(frozen=True)
class File:
    """Written to the run folder as it is. Later analyses find it in `evidence.files`."""

    name: str
    """A path with a folder, such as models/repaired.safetensors."""
    content: bytes


Output = Text | Table | Figure | Finding | Gap | File


class Analysis(Component):
    """A step that turns a run's results into tables, figures and findings."""

    title: ClassVar[str] = ""
    """Its heading in the report; by default its id."""
    question: ClassVar[str] = ""
    """What its headline answers. A report without this analysis says that it wasn't asked."""
    tasks: ClassVar[tuple[str, ...]] = ()
    """The tasks that it suits, by default all. With a model of another, it is left out."""
    findings: ClassVar[tuple[str, ...]] = ()
    """The kinds of finding that it can give, on which a spec may set limits."""
    counted_verdicts: ClassVar[tuple[str, ...]] = ("confirmed", "suspected")
    """The verdicts that such a limit counts."""

    standalone: ClassVar[bool] = False
    """Whether it reads no map, score or earlier finding. It then runs before the maps are made."""

    def check(self, plan: Plan) -> None:
        """Raise `InputError` if the spec lacks its inputs, or `NotApplicable` to be left out."""

    @abstractmethod
    def analyse(self, evidence: Evidence) -> Iterable[Output]:
        """Yield the outputs, in the order in which the report shows them."""

    def undecided(self, evidence: Evidence) -> Iterable[str]:
        """For `sample: auto`: the explainers that need more photos, from one model's scores."""
        return ()

    def passes(self, plan: Plan) -> float:
        """About how many forward passes it costs per model."""
        return 0


@dataclass(frozen=True)
class Verdict:
    """Whether a run meets one requirement, in a clause without its full stop."""

    met: bool
    summary: str
    name: str = ""
    """What is required, without the result, so that CI can follow it from run to run."""
    details: dict[str, Any] | None = None


class Requirement(Component):
    """An entry of a spec's `require`, which makes the run a gate."""

    def check(self, plan: Plan) -> None:
        """Raise `InputError` if it names something that the spec lacks."""

    @abstractmethod
    def judge(self, run: Run, plan: Plan) -> Iterable[Verdict]:
        """One verdict for each figure that it bounds. What wasn't measured isn't met."""


class Study(Component):
    """A spec that runs by name. Its paths are relative to the current folder."""

    spec: ClassVar[Path | dict[str, Any]]
    """A YAML file, or its content."""
