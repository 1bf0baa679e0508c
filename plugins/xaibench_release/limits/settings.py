"""What an entry of `require` may say."""

from typing import Self, get_args

from pydantic import Field, model_validator

from xaibench.contracts import Names, Plan, Requirement
from xaibench.errors import listing
from xaibench_release.rates import RateName

WORST = "worst"
"""As a limit's `slice`, it stands for every slice."""


class Settings(Requirement):
    """The keys of a limit, and which of them go together."""

    accuracy: float | None = Field(None, ge=0, le=1)
    """The least accuracy."""
    recall: float | None = Field(None, ge=0, le=1)
    """The least share of a class's photos that are predicted as it."""
    precision: float | None = Field(None, ge=0, le=1)
    """The least share of a class's predictions that are right."""
    label: str | None = Field(None, alias="class")
    """The class of a recall, a precision or a measure of quality. By default every class."""
    slice: str | None = None
    """`worst` holds every slice with ten photos to the limit; a column's name, those of it."""
    quality: str | None = None
    """A measure of the model's task, such as MAE, AUROC, IoU or mAP, to bound by min or max."""
    metric: str | None = None
    """A metric's id, whose means are bounded by min or max."""
    findings: str | None = None
    """A kind of finding, whose confirmed and suspected ones are counted."""
    min: float | None = None
    """The least value of a quality or of a metric's mean."""
    max: float | None = None
    """The greatest value of those, or the most findings."""
    model: str | None = None
    """The id of the one model that the limit is about. By default all."""
    explainer: str | None = None
    """The explainer whose mean of a metric is bounded. By default all but the controls."""
    skip_classes: Names = []
    """Classes that the limit is not about. Any other class that wasn't measured misses it."""
    max_unmeasured: float = Field(0.02, ge=0, le=1)
    """The share of the photos that may be skipped, or give no prediction or no score."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        subjects = (*get_args(RateName), "quality", "metric", "findings")
        if sum(getattr(self, subject) is not None for subject in subjects) != 1:
            raise ValueError(f"a limit takes exactly one of {listing(subjects)}")
        if (self.metric or self.quality) and self.min is None and self.max is None:
            raise ValueError(f"a limit on {self.quality or 'a metric'} needs min or max")
        if self.rate and (self.min, self.max) != (None, None):
            raise ValueError(f"{self.rate} is itself the least value, and takes no min or max")
        if self.label is not None and self.rate not in ("recall", "precision") and not self.quality:
            raise ValueError("only a limit on recall or precision takes a class, or one on quality")
        if self.label in self.skip_classes:
            raise ValueError("a limit can't skip its own class")
        if self.slice and not self.rate:
            raise ValueError("only a limit on accuracy, recall or precision takes a slice")
        if self.explainer and not self.metric:
            raise ValueError("only a limit on a metric takes an explainer")
        return self

    @property
    def rate(self) -> RateName | None:
        """Which of accuracy, recall and precision it bounds, if any."""
        return next((name for name in get_args(RateName) if getattr(self, name) is not None), None)

    def models(self, plan: Plan) -> list[str]:
        """The ids of those that it is about."""
        return [self.model] if self.model else list(plan.models)
