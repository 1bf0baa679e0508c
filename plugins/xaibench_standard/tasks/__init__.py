import xaibench
from xaibench_standard.tasks.classification import Classification


@xaibench.hookimpl
def xaibench_tasks() -> list[type[xaibench.Task]]:
    return [Classification]
