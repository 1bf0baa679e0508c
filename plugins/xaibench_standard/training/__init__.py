import xaibench
from xaibench_standard.training.full import Full
from xaibench_standard.training.head import Head


@xaibench.hookimpl
def xaibench_trainers() -> list[type[xaibench.Trainer]]:
    return [Head, Full]
