"""The dataset audit, the shortcut audit, and planted cues to try them on."""

from collections.abc import Callable

import xaibench
from xaibench.contracts import CueFinder, Encoder, Photos
from xaibench_audit.dataset.analysis import DatasetAudit
from xaibench_audit.encoders import ColourTexture, Dinov2, OwnFeatures
from xaibench_audit.planted import CueMask, Planted, PlantedEffect
from xaibench_audit.repair.analysis import Repair
from xaibench_audit.shortcuts.analysis import Shortcuts
from xaibench_audit.shortcuts.appearance import Appearance
from xaibench_audit.shortcuts.patterns import Patterns
from xaibench_audit.shortcuts.places import HotSpots, Places
from xaibench_audit.shortcuts.surroundings import Surroundings
from xaibench_audit.shortcuts.things import Things
from xaibench_audit.twins import find_pairs, groups_of, thumbnail


@xaibench.hookimpl
def xaibench_analyses() -> list[type[xaibench.Analysis]]:
    return [DatasetAudit, Shortcuts, Repair, PlantedEffect]


@xaibench.hookimpl
def xaibench_datasets() -> list[type[xaibench.Dataset]]:
    return [Planted]


@xaibench.hookimpl
def xaibench_cues() -> list[type[CueFinder]]:
    return [Patterns, Things, HotSpots, Places, Surroundings, Appearance]


@xaibench.hookimpl
def xaibench_encoders() -> list[type[Encoder]]:
    return [Dinov2, OwnFeatures, ColourTexture]


@xaibench.hookimpl
def xaibench_masks() -> list[type[xaibench.Mask]]:
    return [CueMask]


@xaibench.hookimpl
def xaibench_photo_summaries() -> list[Callable[[xaibench.Photo], object]]:
    return [thumbnail]


@xaibench.hookimpl
def xaibench_groups(photos: Photos) -> list[list[str]]:
    return groups_of(find_pairs(photos))
