"""The rows of a run, as store/index.json holds them. A `key` names a stored result."""

from typing import Any, NotRequired, TypedDict

NO_MAP = "no map: "
"""How the note of a score starts whose map is missing. The map's own note follows."""


class ImageRow(TypedDict):
    """A photo of the dataset. One that was skipped has the reason, and no size."""

    image: str
    label: str | None
    split: str | None
    group: str | None
    width: int | None
    height: int | None
    format: str | None
    has_mask: bool | None
    explained: bool
    skipped: str | None


class PredictionRow(TypedDict):
    """A model's decision on a photo. `predicted` is None where the outputs weren't finite."""

    model: str
    image: str
    label: str | None
    predicted: str | None
    confidence: float
    correct: bool | None
    key: NotRequired[str | None]


class Repeat(TypedDict):
    """A score under one of the run's seeds."""

    repeat: int
    value: float
    key: str | None


class ResultRow(TypedDict):
    """A map, which has `seconds`; or a score, which has the other optional fields."""

    model: str
    explainer: str
    image: str
    target: NotRequired[int]
    status: str
    note: str
    key: str | None
    seconds: NotRequired[float]
    metric: NotRequired[str]
    value: NotRequired[float]
    label: NotRequired[str | None]
    predicted: NotRequired[str | None]
    confidence: NotRequired[float]
    repeat: NotRequired[int]
    """Only until the repeats are pooled."""
    repeats: NotRequired[list[Repeat]]
    """With several seeds: the scores that `value` is the mean of."""


class Section(TypedDict):
    """One analysis. Its tables, figures and text are stored under its key."""

    id: str
    title: str
    question: str
    status: str
    note: str
    key: str | None
    findings: list[dict[str, Any]]
    gaps: list[dict[str, Any]]
    settings: NotRequired[dict[str, Any]]
    """Its entry in the spec, without the defaults."""


class Index(TypedDict):
    """All that a run consists of. Components are by id, with what their classes declare."""

    title: str
    synthetic: bool
    manifest: dict[str, Any]
    models: dict[str, dict[str, Any]]
    explainers: dict[str, dict[str, Any]]
    metrics: dict[str, dict[str, Any]]
    images: list[ImageRow]
    predictions: list[PredictionRow]
    quality: list[dict[str, Any]]
    maps: list[ResultRow]
    scores: list[ResultRow]
    sections: list[Section]
    requirements: list[dict[str, Any]]
    failures: list[str]
    unasked: dict[str, str]
    """The questions of the installed analyses that the spec doesn't use."""
    thumbnails: dict[str, dict[str, str]]
    unfinished: NotRequired[str]
    """A sentence, if the run is still going or its budget cut it short."""
    pixels: NotRequired[dict[str, str]]
    """A digest of each explained photo."""
    class_names: NotRequired[dict[str, str]]
    photos: NotRequired[dict[str, dict[str, str]]]
    """By model and image: the key of each explained photo, as that model saw it."""
