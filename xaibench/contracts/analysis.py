"""The contracts for analyses, requirements and studies."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from xaibench.contracts.component import Component
from xaibench.contracts.evidence import Evidence
from xaibench.contracts.plan import Plan
from xaibench.contracts.reporting import Output
from xaibench.contracts.results import Run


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
