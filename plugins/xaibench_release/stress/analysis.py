"""The analysis itself: which photos and levels are tried, and what is reported."""

from collections.abc import Iterator
from typing import Self, get_args

import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

import xaibench
from xaibench.contracts import Gap, Output, Plan, Terms
from xaibench.errors import listing
from xaibench.stats import in_turns
from xaibench_release.slices.outcomes import strata
from xaibench_release.stress import reporting
from xaibench_release.stress.conditions import CONDITIONS, ConditionName
from xaibench_release.stress.judging import LEAST_PHOTOS, class_losses, judged_levels
from xaibench_release.stress.reporting import KIND
from xaibench_release.stress.trial import Level, Trial

_PHOTOS_IN_DOUBT = 4
"""A mild level that is near the limit is tried on this multiple of `photos`."""
_NEAR_THE_LIMIT = (0.5, 2)
"""A loss is near the limit between these multiples of it, unless it is confirmed."""


class Stress(xaibench.Analysis):
    """How far the light, focus, noise, compression and position may drift before decisions do."""

    name = "stress"
    standalone = True
    title = "Stress"
    question = "Do the decisions hold when conditions change?"
    findings = (KIND,)
    conditions: list[ConditionName] = Field(list(get_args(ConditionName)), min_length=1)
    """Those to try."""
    mild: dict[ConditionName, PositiveFloat] = {}
    """The largest change that must not cost much, where it differs from the default: exposure 0.5
    (stops), contrast 20 (%), white-balance 500 (kelvin), blur 1 (σ in the model's pixels), noise 5
    (σ in grey levels), compression 75 (JPEG quality), shift 2 (%), rotation 2 (°), scale 5 (%)."""
    max_loss: float = Field(0.1, gt=0, le=1)
    """A change costs much if the errors rise by this share of any one class's photos."""
    photos: PositiveInt = 120
    """How many evaluation photos are tried, evenly from the classes."""
    full_size: bool = False
    """Whether all changes are made at the photo's own size, as noise and compression always are.
    The others act alike on a copy that is reduced to 512 pixels, which is much quicker."""

    @model_validator(mode="after")
    def _amounts_exist(self) -> Self:
        for name, amount in self.mild.items():
            if amount >= (condition := CONDITIONS[name]).limit:
                raise ValueError(
                    f"a mild {name} must be under {condition.limit:g} ({condition.axis})"
                )
        return self

    def passes(self, plan: Plan) -> float:
        return min(self.photos, len(plan.split.evaluation)) * (2 + len(self._levels()))

    def analyse(self, evidence: xaibench.Evidence) -> Iterator[Output]:
        tables: dict[str, list[pd.DataFrame]] = {"stress": [], "stress-by-class": []}
        for name in evidence.models:
            photos = _evaluated_photos(evidence, name)
            if photos.empty:
                yield Gap(KIND, "it makes no decisions to compare", "Limit another model", name)
                continue
            decisions = self._decisions(Trial(evidence, name, self.full_size), photos)
            if decisions.empty:
                yield Gap(KIND, "grey photos have no white balance", "Add `conditions`", name)
                continue
            losses = class_losses(decisions)
            levels = judged_levels(decisions, losses, self._mild(), self.max_loss)
            found = list(reporting.findings(name, levels, decisions, self.max_loss))
            yield from self._report(name, decisions, losses, levels, found)
            yield from _gaps(name, photos, decisions, found)
            for parts, table in zip(tables.values(), (levels, losses), strict=True):
                parts.append(table.assign(model=name)[["model", *table]])
        for name, parts in tables.items():
            if parts:
                yield xaibench.Table(name, pd.concat(parts), in_report=False)

    def _mild(self) -> dict[str, float]:
        return {name: self.mild.get(name, CONDITIONS[name].mild) for name in self.conditions}

    def _levels(self) -> list[Level]:
        return [
            (name, float(level))
            for name, mild in self._mild().items()
            for level in CONDITIONS[name].levels(mild)
        ]

    def _decisions(self, trial: Trial, photos: pd.DataFrame) -> pd.DataFrame:
        """All levels on the first photos, and the mild ones that are in doubt on more."""
        first = trial.decisions(photos[: self.photos], self._levels())
        if first["is_grey"].all():
            first = first[first["condition"] != "white-balance"]
        more = photos[self.photos : _PHOTOS_IN_DOUBT * self.photos]
        if more.empty or first.empty:
            return first
        levels = judged_levels(first, class_losses(first), self._mild(), self.max_loss)
        is_near = levels["loss"].between(*(self.max_loss * factor for factor in _NEAR_THE_LIMIT))
        in_doubt = levels["verdict"].isin(["suspected", "inconclusive"]) | (
            is_near & (levels["verdict"] == "holds")
        )
        again = levels[levels["mild"] & in_doubt]
        if again.empty:
            return first
        pairs = list(zip(again["condition"], map(float, again["level"]), strict=True))
        return pd.concat([first, trial.decisions(more, pairs)], ignore_index=True)

    def _report(
        self,
        model: str,
        decisions: pd.DataFrame,
        losses: pd.DataFrame,
        levels: pd.DataFrame,
        found: list[xaibench.Finding],
    ) -> Iterator[Output]:
        alarm = any(finding.verdict in self.counted_verdicts for finding in found)
        yield xaibench.Text(reporting.headline(model, levels, found), headline=True, alarm=alarm)
        yield reporting.ranges(model, levels, found)
        meaning = "A mild change, such as a line sees every day, makes many more decisions wrong."
        yield Terms({"fragile": meaning})
        caption = (
            f"The errors of {model} on at least {levels['n'].min()} photos, changed before its own "
            "preprocessing. In the shaded range, no class's errors rise by "
            f"{100 * self.max_loss:g} points. Changes up to the dotted lines count as `mild`."
        )
        if not decisions["is_labelled"].all():
            caption += " Where a photo is neither right nor wrong, an error is a changed decision."
        if set(self.conditions) - set(levels["condition"]):
            caption += " The photos are grey, and so have no white balance."
        chart = reporting.chart(levels, losses, self._mild(), self.max_loss)
        yield xaibench.Figure(f"stress/{model}", chart, caption)
        yield from found


def _evaluated_photos(evidence: xaibench.Evidence, model: str) -> pd.DataFrame:
    """A model's evaluated photos from each class in turn, with a group's second photo late."""
    rows = evidence.grouped(evidence.predictions).dropna(subset="predicted")
    rows = rows[rows["model"] == model]
    is_classifier = evidence.models[model].task.name == "classification"
    classes = strata(evidence, rows).fillna(rows["predicted"] if is_classifier else "unlabelled")
    rows = rows.assign(**{"class": classes})
    return in_turns(rows, "class", evidence.seed)


def _gaps(
    model: str, photos: pd.DataFrame, decisions: pd.DataFrame, found: list[xaibench.Finding]
) -> Iterator[Gap]:
    remedy = "Give `stress` more `photos`, or add evaluation photos"
    counts = decisions.groupby(["condition", "level", "class"]).size().groupby("class").min()
    if few := sorted(set(photos["class"]) - set(counts.index[counts >= LEAST_PHOTOS])):
        yield Gap(KIND, f"under {LEAST_PHOTOS} photos were tried", remedy, model, few)
    if undecided := reporting.conditions_with(found, "inconclusive"):
        reason = f"the photos are too few to judge the effect of {listing(undecided)}"
        yield Gap(KIND, reason, remedy, model)
