import xaibench
from xaibench_standard.models.huggingface import HuggingFaceModel
from xaibench_standard.models.onnx import OnnxModel
from xaibench_standard.models.python import PythonModel
from xaibench_standard.models.timm import TimmModel
from xaibench_standard.models.torchvision import TorchvisionModel


@xaibench.hookimpl
def xaibench_models() -> list[type[xaibench.Model]]:
    return [PythonModel, TimmModel, TorchvisionModel, HuggingFaceModel, OnnxModel]
