"""The hooks that a plugin may implement. Most return a list of classes."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pluggy

from xaibench.contracts.analysis import Analysis, Requirement, Study
from xaibench.contracts.cues import CueFinder, Encoder
from xaibench.contracts.data import Dataset
from xaibench.contracts.explanation import Explainer, Mask, Metric
from xaibench.contracts.model import Model, Trainer
from xaibench.contracts.module import LogitModule
from xaibench.contracts.photos import Photos
from xaibench.contracts.report_writer import ReportWriter
from xaibench.contracts.results import Comparison, Run
from xaibench.contracts.speed import FastPath, Traits
from xaibench.contracts.starting import SpecRequest, StartingSpec
from xaibench.contracts.task import Task
from xaibench.contracts.workers import Workers
from xaibench.devices import Precision
from xaibench.image import Photo

hookspec = pluggy.HookspecMarker("xaibench")
hookimpl = pluggy.HookimplMarker("xaibench")
"""The decorator for a plugin's hooks, such as `xaibench_explainers`; see docs/plugins.md."""


@hookspec
def xaibench_datasets() -> Iterable[type[Dataset]]:
    """Sources of photos."""


@hookspec
def xaibench_models() -> Iterable[type[Model]]:
    """Ways to build a network."""


@hookspec
def xaibench_tasks() -> Iterable[type[Task]]:
    """Values for a model's `task`."""


@hookspec
def xaibench_trainers() -> Iterable[type[Trainer]]:
    """Values for a model's `train`."""


@hookspec
def xaibench_explainers() -> Iterable[type[Explainer]]:
    """Methods that make a map."""


@hookspec
def xaibench_metrics() -> Iterable[type[Metric]]:
    """Methods that score a map."""


@hookspec
def xaibench_masks() -> Iterable[type[Mask]]:
    """Values for a metric's `against`."""


@hookspec
def xaibench_analyses() -> Iterable[type[Analysis]]:
    """Steps that turn results into tables, figures and findings."""


@hookspec
def xaibench_encoders() -> Iterable[type[Encoder]]:
    """Values for an audit's `encoder`."""


@hookspec
def xaibench_cues() -> Iterable[type[CueFinder]]:
    """Kinds of possible shortcut."""


@hookspec
def xaibench_requirements() -> Iterable[type[Requirement]]:
    """Entries of a spec's `require`."""


@hookspec
def xaibench_studies() -> Iterable[type[Study]]:
    """Specs that run by name."""


@hookspec
def xaibench_groups(photos: Photos) -> Iterable[Iterable[str]]:
    """Sets of image names that a split must keep on one side, and an interval counts once."""


@hookspec
def xaibench_class_names(classes: list[str]) -> dict[str, str]:
    """Readable names for those classes that go by a code. The code stays the class's identity."""


@hookspec
def xaibench_photo_summaries() -> Iterable[Callable[[Photo], Any]]:
    """Functions of a photo's pixels that `photos.cached` will be asked for, for all photos.

    They are computed when each photo is first read, which saves decoding it again.
    """


@hookspec(firstresult=True)
def xaibench_starting_spec(request: SpecRequest) -> StartingSpec | None:
    """What `xaibench init` writes, or None to leave it to another plugin."""


@hookspec(firstresult=True)
def xaibench_new_plugin(name: str, folder: Path) -> Path | None:
    """What `xaibench new-plugin` does: write a package below `folder`, and give its own folder."""


@hookspec(firstresult=True)
def xaibench_report_writer() -> ReportWriter | None:
    """What writes report.html and the terminal's summary.

    Without one, a run writes only its tables and figures.
    """


@hookspec(firstresult=True)
def xaibench_fast_path(plain: LogitModule, traits: Traits, precision: Precision) -> FastPath | None:
    """Faster forms of a network."""


@hookspec(firstresult=True)
def xaibench_workers(
    count: int | None, address: str | None, versions: dict[str, str]
) -> AbstractContextManager[Workers] | None:
    """For `--workers` or `--cluster`. Each worker must have these versions of these packages."""


@hookspec(firstresult=True)
def xaibench_compare(first: Run, second: Run, rebuild: bool) -> Comparison | None:
    """What `xaibench compare` shows. With `rebuild`, it may run the runs' specs again."""


@hookspec(firstresult=True)
def xaibench_export(run: Run, folder: Path, explainer: str | None) -> list[Path] | None:
    """What `xaibench export` does. Gives the files that it wrote."""
