"""What an analysis yields: data, which is stored, and which the report renders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import pandas as pd
from PIL.Image import Image

LOW_RECALL = 0.8
"""A class of which more than one photo in five is missed is bad news, whatever the limits."""


@dataclass(frozen=True)
class NextStep:
    """What to do about a finding or an answer."""

    text: str
    line: str = ""
    """A line for the spec or a command, which the report offers to copy."""
    where: str = ""
    """Where the line goes, if `text` doesn't say."""
    done_by: str = ""
    """The name of an analysis that takes this step. If the run has it, the report leads there."""

    @classmethod
    def gating(cls, advice: str, kind: str) -> Self:
        """Advice that no setting carries out, with the requirement that checks that it was."""
        return cls(advice, f"- {{findings: {kind}}}", where="To gate on it, add to `require`:")


@dataclass(frozen=True)
class PhotoFilter:
    """Some of the evaluated photos, to which a link in the report leads."""

    model: str | None = None
    label: str | None = None
    predicted: str | None = None
    outcome: Literal["right", "wrong"] | None = None
    images: Sequence[str] | None = None
    title: str = ""
    """What `images` have in common."""


@dataclass(frozen=True)
class KeyFigure:
    """A number for the report's first screen, or for a finding's `evidence`."""

    name: str
    value: str
    """As it is shown, such as "4.4%"."""
    note: str = ""
    """What it counts, in words that a newcomer knows."""
    model: str | None = None
    alarm: bool = False
    """Whether it is bad news, which the report then marks."""
    photos: PhotoFilter | None = None
    interval: tuple[float, float] | None = None
    """At 95%. It is shown in per cent if `value` is."""


@dataclass(frozen=True)
class Terms:
    """The words that an analysis uses, with their meanings. The report explains them."""

    meanings: Mapping[str, str]


@dataclass(frozen=True)
class Cell:
    """How the report shows one cell of a table."""

    photos: PhotoFilter | None = None
    alarm: bool = False
    shade: float = 0
    """From 0 to 1, as in a heat map."""


@dataclass(frozen=True)
class Text:
    """A paragraph of plain text."""

    text: str
    headline: bool = False
    """Whether it is an answer that belongs at the top of the report."""
    alarm: bool = False
    """Whether that answer is bad news, which the report then marks."""
    next_step: NextStep | None = None


@dataclass(frozen=True)
class Table:
    """Written to tables/NAME.csv and shown in the report. The frame's index is dropped."""

    name: str
    frame: pd.DataFrame
    caption: str = ""
    in_report: bool = True
    """If false, the report only offers it as a file."""
    shares: Sequence[str] = ()
    """The columns that the report shows in per cent. An interval follows the column before it."""
    cells: Mapping[tuple[int, str], Cell] = field(default_factory=dict)
    """By the row's position and the column's name."""


@dataclass(frozen=True)
class Figure:
    """Written below figures/. Slashes in the name make folders."""

    name: str
    picture: Any
    """A matplotlib figure or a Pillow image."""
    caption: str = ""
    in_report: bool = True
    """If false, the report only offers it as a file."""
    photographic: bool = False
    """Photos are saved as JPEG; charts as PNG and SVG."""


@dataclass(frozen=True)
class Finding:
    """A claim about the data or a model, written to findings.json."""

    kind: str
    """One of the analysis's `findings`."""
    verdict: str
    """Such as confirmed or suspected. A limit counts those in the analysis's `counted_verdicts`."""
    summary: str
    """The claim in a sentence, with its figures."""
    model: str | None = None
    label: str | None = None
    """The class that it is about; `class` in findings.json."""
    images: Sequence[str] | None = None
    """The names of the photos that show it."""
    effect: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% interval of `effect`."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, in fractions of the image."""
    details: dict[str, Any] | None = None
    entry: Any = None
    """What to paste into the spec to act on it."""
    next_step: NextStep | None = None
    alarm: bool = False
    """Whether it is bad news, which puts it on the report's first screen with a mark."""
    title: str = ""
    """The claim without its figures. With it, the report shows `evidence` and not `summary`."""
    evidence: Sequence[KeyFigure | Figure | Text] = ()
    preview: Sequence[tuple[Image, str]] = ()
    """Up to four pictures with their captions, which put it on the first screen."""
    choices: Mapping[str, str] | None = None
    """The analysis's lists that `entry` may go into, each with what that choice says. The report
    lets a reader choose, and writes the lines for the spec."""


@dataclass(frozen=True)
class Gap:
    """What an analysis did not cover for one kind of finding. It misses a limit on that kind."""

    kind: str
    reason: str
    """A clause, such as "there are no training photos to compare with"."""
    remedy: str
    """A sentence without its full stop that says how to have it covered."""
    model: str | None = None
    classes: Sequence[str] = ()
    """The classes that were left out, if others were covered. A limit may skip them on purpose."""


@dataclass(frozen=True)
class File:
    """Written to the run folder as it is. Later analyses find it in `evidence.files`."""

    name: str
    """A path with a folder, such as models/repaired.safetensors."""
    content: bytes


Output = Text | Table | Figure | Finding | Gap | File | KeyFigure | Terms
