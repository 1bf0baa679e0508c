"""What a measured figure leaves out. A limit is met only by what was measured."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from xaibench.contracts import Plan
from xaibench.errors import listing
from xaibench_release.limits.settings import Settings


@dataclass(frozen=True)
class Measurement:
    """One figure that a limit bounds."""

    subject: str
    value: float
    gaps: list[str]
    """What the figure leaves out, and how to put that right. Any of these misses the limit."""
    remark: str = ""
    """What follows the figure in its sentence."""
    details: dict[str, Any] = field(default_factory=dict)


def in_scope(rows: pd.DataFrame, limit: Settings) -> pd.DataFrame:
    return rows[~rows["label"].isin(limit.skip_classes)]


def named_classes(plan: Plan, labels: pd.Series) -> pd.Series:
    """Each class that these labels name."""
    return pd.Series([name for label in labels for name in plan.classes_in(label)], dtype=object)


def evaluation_pool(photos: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """The photos from which the evaluated ones come, including those that were skipped."""
    splits = photos["image"].map({name: item.split for name, item in plan.items.items()})
    for split in ("test", "val"):
        if (splits == split).any():
            return photos[splits == split]
    return photos


def photo_gaps(
    limit: Settings, losses: dict[str, pd.Series], expected: pd.Series, measured: pd.Series
) -> list[str]:
    """`losses` marks the photos lost at each step in turn. The last two hold photos' classes."""
    gaps = []
    if absent := sorted(set(expected) - {*measured, *limit.skip_classes}):
        gaps.append(f"no photo of {listing(absent)} was measured. {how_to_skip(absent, limit)}")
    losses = {cause: lost for cause, lost in losses.items() if lost.any()}
    # Rounded, so that exactly the allowed share passes.
    percent = round(100 * (1 - math.prod(1 - lost.mean() for lost in losses.values())), 9)
    if percent > round(100 * limit.max_unmeasured, 9):
        causes = [f"{lost.sum()} of {len(lost)} photos {cause}" for cause, lost in losses.items()]
        gaps.append(
            f"{' and '.join(causes)}, which is over {100 * limit.max_unmeasured:g}%. Put them "
            f"right, or add `max_unmeasured: {math.ceil(percent) / 100:g}` to the limit"
        )
    return gaps


def no_result(analysis: str, note: str) -> str:
    return f"{analysis} gave no result ({note.rstrip('.')})"


def how_to_skip(classes: list[str], limit: Settings) -> str:
    names = listing(map(repr, [*limit.skip_classes, *classes]))
    return f"To do without on purpose, give the limit `skip_classes: [{names}]`"
