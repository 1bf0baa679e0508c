import xaibench
from xaibench_standard.analyses.classification import Classification


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Classification]
