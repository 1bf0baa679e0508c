"""What a release decision needs: tests of a model, limits that gate a run, and comparing runs."""

from pathlib import Path

import xaibench
from xaibench.contracts import Comparison, Requirement, Run
from xaibench_release.comparing import compare
from xaibench_release.exporting import export
from xaibench_release.limits import Limit
from xaibench_release.slices.analysis import Slices
from xaibench_release.stress.analysis import Stress


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Slices, Stress]


@xaibench.hookimpl
def xaibench_requirements() -> list[type[Requirement]]:
    return [Limit]


@xaibench.hookimpl
def xaibench_compare(first: Run, second: Run, rebuild: bool) -> Comparison:
    return compare(first, second, rebuild)


@xaibench.hookimpl
def xaibench_export(run: Run, folder: Path, explainer: str | None) -> list[Path]:
    return export(run, folder, explainer)
