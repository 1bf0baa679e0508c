"""What a release decision needs: limits that gate a run, and the comparison of two runs."""

import xaibench
from xaibench.contracts import Comparison, Requirement, Run
from xaibench_release.comparing import compare
from xaibench_release.limits import Limit


@xaibench.hookimpl
def xaibench_requirements() -> list[type[Requirement]]:
    return [Limit]


@xaibench.hookimpl
def xaibench_compare(first: Run, second: Run) -> Comparison:
    return compare(first, second)
