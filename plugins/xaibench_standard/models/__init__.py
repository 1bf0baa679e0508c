import xaibench
from xaibench_standard.models.python import PythonModel
from xaibench_standard.models.timm import TimmModel


@xaibench.hookimpl
def xaibench_models() -> list[type[xaibench.Model]]:
    return [PythonModel, TimmModel]
