import xaibench
from xaibench_standard.analyses.classification import Classification
from xaibench_standard.analyses.ranking import Ranking


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [Classification, Ranking]
