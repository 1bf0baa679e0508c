"""The general components and the demo study; and the report, `init` and `new-plugin`."""

import xaibench
from xaibench_standard.analyses import xaibench_analyses as xaibench_analyses
from xaibench_standard.datasets import xaibench_datasets as xaibench_datasets
from xaibench_standard.demo import Demo
from xaibench_standard.explainers import xaibench_explainers as xaibench_explainers
from xaibench_standard.metrics import xaibench_metrics as xaibench_metrics
from xaibench_standard.models import xaibench_models as xaibench_models
from xaibench_standard.report import xaibench_report_writer as xaibench_report_writer
from xaibench_standard.scaffold import xaibench_new_plugin as xaibench_new_plugin
from xaibench_standard.starting import xaibench_starting_spec as xaibench_starting_spec
from xaibench_standard.tasks import xaibench_tasks as xaibench_tasks
from xaibench_standard.training import xaibench_trainers as xaibench_trainers


@xaibench.hookimpl
def xaibench_studies() -> list[type[xaibench.Study]]:
    return [Demo]
