import xaibench
from xaibench_standard.datasets.folder import Folder
from xaibench_standard.datasets.synthetic import Synthetic
from xaibench_standard.datasets.table import LabelTable


@xaibench.hookimpl
def xaibench_datasets() -> list[type[xaibench.Dataset]]:
    return [Folder, LabelTable, Synthetic]
