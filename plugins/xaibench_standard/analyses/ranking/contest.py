"""One comparison of explainers on one model: by a metric, or by several together."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from xaibench.stats import Bounds, holm, mean_interval, summarise
from xaibench_standard.analyses.ranking import inference

# Two scores this close differ by float32 rounding, which can have the same sign on every photo.
_ROUNDING = 1e-6
_FEWEST_FLIPS = 4096
# So that the smallest p-value lies well below the strictest threshold.
_FLIPS_PER_THRESHOLD = 20


@dataclass(frozen=True)
class Contest:
    """Explainers and controls compared case by case. A case is a photo with one target."""

    name: str
    values: pd.DataFrame
    """Cases × explainers; NaN where there is no value."""
    groups: np.ndarray
    """Each case's group."""
    controls: tuple[str, ...] = ()
    higher_is_better: bool = True
    bounds: Bounds = (None, None)
    level: float = 0.05
    seed: int = 0
    pairwise: np.ndarray | None = None
    """For several metrics together, cases × explainers × explainers: the first one's lead."""
    not_tried: pd.DataFrame | None = None
    """As `values`: true where an explainer had been dropped, and so has no blank map."""

    @cached_property
    def order(self) -> list[str]:
        """Explainers and controls by their means, best first."""
        means = self.values.mean().sort_values(ascending=not self.higher_is_better, kind="stable")
        return list(means.index)

    @property
    def explainers(self) -> list[str]:
        """Without the controls, best first."""
        return [name for name in self.order if name not in self.controls]

    @cached_property
    def controls_to_beat(self) -> list[str]:
        """All but those that apply to so few photos that no explainer could beat them."""
        enough = min(self.fewest_groups, self.group_count)
        scored = self.values.notna().groupby(self.groups).any().sum()
        return [name for name in self.order if name in self.controls and scored[name] >= enough]

    @property
    def group_count(self) -> int:
        return len(set(self.groups[self.values.notna().any(axis=1)]))

    @property
    def level_for_controls(self) -> float:
        """Each explainer's share of `level`.

        It must beat all controls, so their number needs no correction. The tests are two-sided,
        so false wins over the controls use up half of `level`.
        """
        return self.level / max(1, len(self.explainers))

    @property
    def level_for_explainers(self) -> float:
        """For all pairs of explainers together: what the controls leave of `level`."""
        return self.level if self.order == self.explainers else self.level / 2

    @property
    def fewest_groups(self) -> int:
        """With fewer, not even a win in every group beats a control."""
        return inference.fewest_groups(self.level_for_controls)

    @cached_property
    def leads(self) -> np.ndarray:
        """Cases × explainers × explainers: by how much the first is better than the second."""
        if self.pairwise is not None:
            return self.pairwise
        values = self.values.to_numpy(float) * (1 if self.higher_is_better else -1)
        first, second = values[:, :, None], values[:, None, :]
        return np.where(np.isclose(first, second, rtol=_ROUNDING, atol=0), 0, first - second)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Each explainer against each other one and each control, the one in the lead first."""
        names, is_control = self.values.columns, self.values.columns.isin(self.controls)
        places = itertools.combinations(range(len(names)), 2)
        tested = [pair for pair in places if not is_control[list(pair)].all()]
        first, second = np.array(tested, dtype=int).reshape(-1, 2).T
        behind = np.nansum(self.leads[:, first, second], axis=0) < 0
        first, second = np.where(behind, second, first), np.where(behind, first, second)
        leads = self.leads[:, first, second]
        sums, counts = inference.group_totals(leads, self.groups)
        flips = math.ceil(_FLIPS_PER_THRESHOLD * len(tested) / self.level)
        random = np.random.default_rng(self.seed)
        p_values = inference.sign_flip_tests(sums, max(_FEWEST_FLIPS, flips), random)
        adjusted = self._adjusted(p_values, is_control[first], is_control[second])
        ends = [
            mean_interval(lead[known], self.groups[known])
            for lead, known in zip(leads.T, ~np.isnan(leads.T), strict=True)
        ]
        by_group = pd.DataFrame(sums / np.where(counts > 0, counts, np.nan))
        return pd.DataFrame(
            {
                "explainer": names[first],
                "rival": names[second],
                "n": counts.sum(0).astype(int),
                "groups": by_group.count(),
                "lead": pd.DataFrame(leads).mean(),
                "low": [low for low, _ in ends],
                "high": [high for _, high in ends],
                "effect_size": by_group.mean() / by_group.std().where(lambda sd: sd > 0),
                "win_share": (1 + np.sign(by_group).mean()) / 2,
                "p": p_values,
                "p_adjusted": adjusted,
                "different": adjusted <= self.level,
            }
        )

    def _adjusted(
        self, p_values: np.ndarray, control_leads: np.ndarray, control_trails: np.ndarray
    ) -> np.ndarray:
        adjusted = p_values * self.level / self.level_for_controls
        # To be worse than any one control is a claim with as many chances as there are controls.
        adjusted[control_leads] *= len(self.order) - len(self.explainers)
        between_explainers = ~control_leads & ~control_trails
        share = self.level_for_explainers / self.level
        adjusted[between_explainers] = holm(p_values[between_explainers]) / share
        return adjusted.clip(max=1)

    @cached_property
    def wins(self) -> set[tuple[str, str]]:
        """(winner, loser) for each difference that passes the corrected test."""
        shown = self.pairs[self.pairs["different"]]
        return set(zip(shown["explainer"], shown["rival"], strict=True))

    @cached_property
    def standings(self) -> pd.DataFrame:
        """By their means, best first. Two explainers that share a letter may be equally good."""
        rows = self.values.assign(group=self.groups).set_index("group")
        rows = rows.melt(var_name="explainer", ignore_index=False).reset_index()
        table = summarise(rows, ["explainer"], bounds=self.bounds).set_index("explainer")
        among = [pair for pair in sorted(self.wins) if not set(pair) & set(self.controls)]
        ascending = not self.higher_is_better
        ranks = table["mean"].rank(method="min", ascending=ascending, na_option="bottom")
        table = table.loc[self.order].assign(
            rank=ranks.astype(int),
            letters=pd.Series(inference.letters(self.explainers, among), dtype=object),
            groups=self.values.notna().groupby(self.groups).any().sum(),
            tied_with=[", ".join(self.tied_with(name)) for name in self.order],
        )
        columns = ["rank", "letters", "mean", "low", "high", "n", "groups", "left_out", "tied_with"]
        return table[columns].reset_index()

    def tied_with(self, name: str) -> list[str]:
        """Those that it is tested against and can't be told from."""
        return [
            other
            for other in (self.explainers if name in self.controls else self.order)
            if other != name and not {(name, other), (other, name)} & self.wins
        ]

    def unbeaten_controls(self, name: str) -> list[str]:
        """Those that it isn't shown to beat, best first."""
        return [control for control in self.controls_to_beat if (name, control) not in self.wins]

    def groups_to_beat(self, name: str, rival: str) -> float:
        """How many groups in all would show its lead, if that stays as it is."""
        level = self.level_for_controls
        if rival not in self.controls:  # the strictest of Holm's thresholds
            level = self.level_for_explainers / math.comb(len(self.explainers), 2)
        pair = self.pairs[(self.pairs["explainer"] == name) & (self.pairs["rival"] == rival)]
        if pair.empty or not pair["lead"].item() > 0:
            return math.inf
        # A lead without any spread has no effect size, and needs only the fewest groups.
        return inference.groups_to_show(pair["effect_size"].fillna(math.inf).item(), level)

    def with_blanks_as_worst(self) -> "Contest":
        """An explainer without a value, as for a blank map, gets the worst of any on that case.

        Otherwise it could raise its mean by skipping the hard photos.
        """
        worst = self.values.min(axis=1) if self.higher_is_better else self.values.max(axis=1)
        filled = self.values.fillna(dict.fromkeys(self.explainers, worst))
        filled = filled if self.not_tried is None else filled.mask(self.not_tried)
        if filled.equals(self.values):
            return self
        return replace(self, name=f"{self.name}, with blank maps", values=filled)


def together(name: str, categories: list[list[Contest]]) -> Contest:
    """Explainers compared by which of two wins each case, so that units don't matter.

    Categories count equally, as do the metrics within one. Two explainers are compared on the
    metrics that scored both. The value is the share of such comparisons that an explainer wins.
    """
    contests = [contest for category in categories for contest in category]
    names = list(dict.fromkeys(name for contest in contests for name in contest.values))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        parts = [
            np.nanmean([_pairwise_outcomes(c, names) for c in part], axis=0) for part in categories
        ]
        leads = np.nanmean(parts, axis=0)
        shares = (1 + np.nanmean(leads, axis=2)) / 2
    values = pd.DataFrame(shares, contests[0].values.index, names)
    changes = {"higher_is_better": True, "bounds": (0, 1), "pairwise": leads, "not_tried": None}
    return replace(contests[0], name=name, values=values, **changes)


def _pairwise_outcomes(contest: Contest, names: list[str]) -> np.ndarray:
    """1 for a win, −1 for a loss. An explainer that has no value where its rival has one loses."""
    has_value = contest.values.notna().to_numpy()
    is_missing = ~has_value & ~contest.values.columns.isin(contest.controls)
    if contest.not_tried is not None:
        is_missing &= ~contest.not_tried.to_numpy()
    loses = is_missing[:, :, None] & has_value[:, None, :]
    outcomes = np.select([loses, loses.transpose(0, 2, 1)], [-1, 1], np.sign(contest.leads))
    places = np.array([names.index(name) for name in contest.values])
    pairwise = np.full((len(outcomes), len(names), len(names)), np.nan)
    pairwise[:, places[:, None], places] = outcomes
    pairwise[:, places, places] = np.nan
    return pairwise
