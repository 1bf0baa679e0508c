"""The hooks that a plugin may implement. Most return a list of classes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from xaibench.contracts.analysis import Analysis, Study
    from xaibench.contracts.data import Dataset
    from xaibench.contracts.explanation import Explainer, Mask, Metric
    from xaibench.contracts.model import Model, Trainer
    from xaibench.contracts.starting import SpecRequest, StartingSpec
    from xaibench.planning.photos import Photos

hookspec = pluggy.HookspecMarker("xaibench")
hookimpl = pluggy.HookimplMarker("xaibench")


@hookspec
def xaibench_datasets() -> Iterable[type[Dataset]]:
    """Sources of photos."""


@hookspec
def xaibench_models() -> Iterable[type[Model]]:
    """Ways to build a network."""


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
def xaibench_studies() -> Iterable[type[Study]]:
    """Specs that run by name."""


@hookspec
def xaibench_groups(photos: Photos) -> Iterable[Iterable[str]]:
    """Sets of image names that a split must keep on one side, and an interval counts once."""


@hookspec(firstresult=True)
def xaibench_starting_spec(request: SpecRequest) -> StartingSpec | None:
    """What `xaibench init` writes, or None to leave it to another plugin."""
