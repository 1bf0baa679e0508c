"""From one model's table of scores to the explainers to use. Nothing here runs a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pandas as pd

from xaibench.stats import Bounds
from xaibench_standard.analyses.ranking.contest import Contest, together

FAITHFULNESS, RANDOMISATION = "faithfulness", "randomisation"
COLUMNS = ["case", "group", "explainer", "metric", "value"]
OTHER_PHOTO = "its own map of another photo"
# A map that is merely sparse, stable or quick wins the other categories.
_DECIDING = (FAITHFULNESS, "localisation")


@dataclass(frozen=True)
class MetricRule:
    """What a decision needs to know of a metric."""

    category: str | None = None
    higher_is_better: bool = True
    bounds: Bounds = (None, None)
    is_preferred: bool = False
    """Whether it decides alone where it is present."""
    pass_mark: float | None = None
    """For a randomisation test: the worst mean that passes. Without one, the controls' best."""
    misleads: bool = False
    """Whether it is unfit for this kind of model, and so counts only if `by` names it."""


@dataclass(frozen=True)
class Rules:
    """All that a decision depends on besides the scores."""

    metrics: Mapping[str, MetricRule]
    controls: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    """The metrics that decide, if the user has chosen them."""
    level: float = 0.05
    seed: int = 0


@dataclass(frozen=True)
class Objection:
    """Why an explainer isn't recommended."""

    kind: Literal["failed-test", "worse", "unproven", "unscored"]
    """It fails a randomisation test, is worse than a control, isn't shown to beat one, or has no
    score on faithfulness."""
    names: list[str] = field(default_factory=list)
    """Those tests or controls."""
    groups_needed: float = math.inf
    """If unproven: how many groups in all would show that it beats them."""


def _no_scores() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS)


@dataclass(frozen=True)
class Decision:
    """Which explainers to use, as a function of the scores and the rules alone.

    `scores` has the columns `case`, `group`, `explainer`, `metric` and `value`. The other two
    tables have the same columns, and rows for only some explainers and cases.
    """

    scores: pd.DataFrame
    rules: Rules
    other_photo_scores: pd.DataFrame = field(default_factory=_no_scores)
    """On one metric: the scores of maps that the explainer made for another case."""
    test_scores: pd.DataFrame = field(default_factory=_no_scores)
    """Those of randomisation tests that the run didn't ask for."""

    @cached_property
    def metrics(self) -> dict[str, Contest]:
        """A contest for each metric that has a value."""
        rows = self.scores.dropna(subset="value")
        return {name: self._contest(name, own) for name, own in rows.groupby("metric", sort=False)}

    @cached_property
    def deciding(self) -> list[str]:
        """The metrics that order the explainers."""
        if self.rules.by:
            return [name for name in self._compared if name in self.rules.by]
        rest = [name for name in self._compared if self._category(name) != RANDOMISATION]
        telling = [name for name in rest if self._category(name) in _DECIDING]
        return self.preferred or telling or rest

    @cached_property
    def preferred(self) -> list[str]:
        return [name for name in self._compared if self.rules.metrics[name].is_preferred]

    @cached_property
    def faithfulness(self) -> list[str]:
        """The metrics on which the controls must be beaten, if the run has any."""
        every = [name for name in self._compared if self._category(name) == FAITHFULNESS]
        return [name for name in every if name in self.deciding] or self.preferred or every

    @cached_property
    def overall(self) -> Contest | None:
        return self._combined(self.deciding)

    @cached_property
    def against_controls(self) -> Contest | None:
        if not self.faithfulness or self.faithfulness == self.deciding:
            return self.overall
        return self._combined(self.faithfulness)

    @cached_property
    def other_photo(self) -> dict[str, Contest]:
        """Per explainer: its maps against the same maps on the wrong photos."""
        contests = {}
        rows = self.other_photo_scores.dropna(subset="value")
        for (name, metric), swapped in rows.groupby(["explainer", "metric"], sort=False):
            contest = self.metrics[metric]
            values = contest.values[[name]].assign(
                **{OTHER_PHOTO: swapped.set_index("case")["value"]}
            )
            contests[name] = replace(
                contest, values=values, controls=(OTHER_PHOTO,), level=contest.level_for_controls
            )
        return contests

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Each explainer's mean in each randomisation test, with the pass mark."""
        rows = []
        for scores in (self.scores, self.test_scores):
            for metric, own in scores.dropna(subset="value").groupby("metric", sort=False):
                rule = self.rules.metrics[metric]
                if rule.category != RANDOMISATION:
                    continue
                means = own.groupby("explainer", sort=False)["value"].mean()
                sign = 1 if rule.higher_is_better else -1
                is_control = means.index.isin(self.rules.controls)
                mark = rule.pass_mark
                if mark is None and is_control.any():
                    mark = sign * (sign * means[is_control]).max()
                if mark is not None:
                    rows += [
                        (name, metric, mean, mark, bool(sign * mean > sign * mark))
                        for name, mean in means[~is_control].items()
                    ]
        return pd.DataFrame(rows, columns=["explainer", "test", "mean", "pass_mark", "passed"])

    @cached_property
    def objections(self) -> dict[str, Objection]:
        """For each explainer that has one, best first."""
        names = self.overall.explainers if self.overall else []
        return {name: objection for name in names if (objection := self._objection(name))}

    @property
    def sound(self) -> list[str]:
        """The explainers that pass every test and beat every control, best first."""
        names = self.overall.explainers if self.overall else []
        return [name for name in names if name not in self.objections]

    @property
    def chosen(self) -> list[str]:
        """The best of the sound explainers, and those of them that it isn't shown to beat."""
        if self.overall is None or self.has_too_little_data:
            return []
        sound = self.sound
        chosen = [name for name in sound if (sound[0], name) not in self.overall.wins]
        # Without a control, a tie of all may be a tie of useless ones.
        has_a_reference = self.has_controls or self.other_photo
        return (
            chosen if has_a_reference or not chosen[1:] or chosen != self.overall.explainers else []
        )

    @property
    def photos(self) -> int:
        """How many have a deciding score."""
        assert self.overall is not None
        values, scores = self.overall.values, self.scores
        scored = scores[scores["case"].isin(values.index[values.notna().any(axis=1)])]
        return int(scored.get("image", scored["case"]).nunique())

    @property
    def has_controls(self) -> bool:
        return bool(self.against_controls and self.against_controls.controls_to_beat)

    @property
    def compares_nothing(self) -> bool:
        """Whether no metric scored two of them, counting the controls."""
        return all(contest.values.shape[1] < 2 for contest in self.metrics.values())

    @property
    def has_too_little_data(self) -> bool:
        contest = self.against_controls
        return contest is not None and contest.group_count < contest.fewest_groups

    @property
    def groups_needed(self) -> float:
        """How many groups in all would settle what is open, if the leads stay as they are.

        That is one explainer beating the controls, or else the best beating those tied with it.
        """
        if self.overall is None or not self.sound:
            return min((one.groups_needed for one in self.objections.values()), default=math.inf)
        best, *others = self.sound
        tied = [name for name in others if (best, name) not in self.overall.wins]
        return max((self.overall.groups_to_beat(best, name) for name in tied), default=0)

    def _objection(self, name: str) -> Objection | None:
        failed = self.tests[(self.tests["explainer"] == name) & ~self.tests["passed"].astype(bool)]
        if len(failed):
            return Objection("failed-test", list(failed["test"]))
        assert self.against_controls is not None
        if name not in self.against_controls.explainers:
            return Objection("unscored")
        for contest in filter(None, [self.against_controls, self.other_photo.get(name)]):
            unbeaten = contest.unbeaten_controls(name)
            if ahead := [control for control in unbeaten if (control, name) in contest.wins]:
                return Objection("worse", ahead)
            if unbeaten:
                needed = max(contest.groups_to_beat(name, control) for control in unbeaten)
                return Objection("unproven", unbeaten, needed)
        return None

    @property
    def set_aside(self) -> list[str]:
        """The metrics that have scores, but no say."""
        unfit = (name for name in self.metrics if self.rules.metrics[name].misleads)
        return [name for name in unfit if name not in self.rules.by]

    @property
    def _compared(self) -> list[str]:
        fit = {name: one for name, one in self.metrics.items() if name not in self.set_aside}
        return [name for name, contest in fit.items() if contest.values.shape[1] > 1]

    def _category(self, metric: str) -> str | None:
        return self.rules.metrics[metric].category

    def _contest(self, metric: str, rows: pd.DataFrame) -> Contest:
        groups, rules = self.scores.groupby("case")["group"].first(), self.rules
        values = rows.pivot(index="case", columns="explainer", values="value")
        values = values.reindex(index=groups.index, columns=list(rows["explainer"].unique()))
        rule = rules.metrics[metric]
        settings = (rules.controls, rule.higher_is_better, rule.bounds, rules.level, rules.seed)
        last_cases = self.scores.groupby("explainer")["case"].max()[values.columns].to_numpy()
        not_tried = values.index.to_numpy()[:, None] > last_cases
        dropped = pd.DataFrame(not_tried, values.index, values.columns)
        return Contest(metric, values, groups.to_numpy(), *settings, not_tried=dropped)

    def _combined(self, metrics: list[str]) -> Contest | None:
        if len(metrics) < 2:
            return self.metrics[metrics[0]].with_blanks_as_worst() if metrics else None
        categories: dict[str, list[Contest]] = {}
        for name in metrics:
            categories.setdefault(self._category(name) or name, []).append(self.metrics[name])
        return together("overall", list(categories.values()))
