"""General datasets, models, training, explainers, metrics and analyses, and the demo study."""

import xaibench
from xaibench_standard.analyses import xaibench_analyses as xaibench_analyses
from xaibench_standard.datasets import xaibench_datasets as xaibench_datasets
from xaibench_standard.demo import Demo
from xaibench_standard.explainers import xaibench_explainers as xaibench_explainers
from xaibench_standard.metrics import xaibench_metrics as xaibench_metrics
from xaibench_standard.models import xaibench_models as xaibench_models
from xaibench_standard.starting import xaibench_starting_spec as xaibench_starting_spec
from xaibench_standard.tasks import xaibench_tasks as xaibench_tasks
from xaibench_standard.training import xaibench_trainers as xaibench_trainers


@xaibench.hookimpl
def xaibench_studies() -> list[type[xaibench.Study]]:
    return [Demo]
