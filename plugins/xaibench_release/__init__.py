"""What a release decision needs: limits that gate a run, and the comparison of two runs."""

from pathlib import Path

import xaibench
from xaibench.contracts import Comparison, Requirement, Run
from xaibench_release.comparing import compare
from xaibench_release.exporting import export
from xaibench_release.limits import Limit
from xaibench_release.stress.analysis import Stress


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Stress]


@xaibench.hookimpl
def xaibench_requirements() -> list[type[Requirement]]:
    return [Limit]


@xaibench.hookimpl
def xaibench_compare(first: Run, second: Run) -> Comparison:
    return compare(first, second)


@xaibench.hookimpl
def xaibench_export(run: Run, folder: Path, explainer: str | None) -> list[Path]:
    return export(run, folder, explainer)
