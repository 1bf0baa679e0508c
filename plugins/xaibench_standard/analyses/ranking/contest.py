"""One comparison of explainers on one model: by a metric, or by several together."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xaibench.stats import holm, share_interval
from xaibench_standard.analyses.ranking import inference

# Two scores this close differ by float32 rounding, which can have the same sign on every photo.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Contest:
    """The explainers compared photo by photo, on one metric or on several together."""

    name: str
    values: pd.DataFrame
    """Photos × explainers; NaN where there is no value."""
    leads: np.ndarray
    """Photos × explainers × explainers: by how much the first is better than the second."""
    groups: np.ndarray
    level: float
    seed: int
    higher_is_better: bool = True

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Each two explainers on the photos that they share, the one in the lead first."""
        first, second = np.triu_indices(self.values.shape[1], 1)
        behind = np.nansum(self.leads[:, first, second], axis=0) < 0
        first, second = np.where(behind, second, first), np.where(behind, first, second)
        leads = self.leads[:, first, second]
        random = np.random.default_rng(self.seed)
        sums, counts = inference.group_totals(leads, self.groups)
        # Enough flips that the smallest p-value lies well below Holm's first threshold.
        flips = max(4096, math.ceil(20 * len(first) / self.level))
        p_values = inference.sign_flip_tests(sums, flips, random)
        adjusted = holm(p_values)
        low, high = inference.bootstrap_intervals(leads, self.groups, random)
        by_group = pd.DataFrame(sums / np.where(counts > 0, counts, np.nan))
        return pd.DataFrame(
            {
                "explainer": self.values.columns[first],
                "rival": self.values.columns[second],
                "n": counts.sum(0).astype(int),
                "groups": by_group.count(),
                "lead": pd.DataFrame(leads).mean(),
                "low": low,
                "high": high,
                "effect_size": by_group.mean() / by_group.std().where(lambda sd: sd > 0),
                "win_share": (1 + np.sign(by_group).mean()) / 2,
                "p": p_values,
                "p_adjusted": adjusted,
                "different": adjusted <= self.level,
            }
        )

    @cached_property
    def wins(self) -> set[tuple[str, str]]:
        """(winner, loser) for each difference that passes the corrected test."""
        shown = self.pairs[self.pairs["different"]]
        return set(zip(shown["explainer"], shown["rival"], strict=True))

    @cached_property
    def standings(self) -> pd.DataFrame:
        """The explainers, best first. One's rank is 1 plus the number shown to be better."""
        names, values = list(self.values), self.values.to_numpy(float)
        counts = inference.group_totals(values, self.groups)[1]
        low, high = self._intervals(values, counts)
        table = pd.DataFrame(
            {
                "explainer": names,
                "rank": [1 + sum((other, name) in self.wins for other in names) for name in names],
                "mean": self.values.mean().to_numpy(),
                "low": low,
                "high": high,
                "n": counts.sum(0).astype(int),
                "groups": (counts > 0).sum(0),
                "left_out": self.values.isna().sum().to_numpy(),
                "tied_with": [", ".join(self.tied_with(name)) for name in names],
            }
        )
        return table.sort_values(["rank", "mean"], ascending=[True, not self.higher_is_better])

    def tied_with(self, name: str) -> list[str]:
        """Those that it can't be told from."""
        return [
            other
            for other in self.values
            if other != name and not {(name, other), (other, name)} & self.wins
        ]

    def unbeaten(self, name: str, rivals: list[str]) -> list[str]:
        """Those of `rivals` in this contest that it isn't shown to beat."""
        return [
            rival for rival in rivals if rival in self.values and (name, rival) not in self.wins
        ]

    @property
    def groups_needed(self) -> int:
        return inference.groups_needed(len(self.pairs), self.level)

    @property
    def group_count(self) -> int:
        return len(set(self.groups[self.values.notna().any(axis=1)]))

    def _intervals(self, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known = values[~np.isnan(values)]
        if known.min() < 0 or known.max() > 1 or np.isin(known, (0, 1)).mean() < 0.8:
            return inference.bootstrap_intervals(
                values, self.groups, np.random.default_rng(self.seed)
            )
        # Hits and misses: a bootstrap of twenty misses would claim exactly 0.
        draws = counts.sum(0) ** 2 / (counts**2).sum(0).clip(min=1)
        ends = map(share_interval, self.values.mean() * draws, draws)
        low, high = np.array(list(ends)).T
        return low, high


def by_metric(
    name: str, values: pd.DataFrame, higher: bool, groups: np.ndarray, level: float, seed: int
) -> Contest:
    """Explainers compared by the size of their scores."""
    values = values.dropna(axis=1, how="all")
    leads = _leads(values.to_numpy(float) * (1 if higher else -1))
    return Contest(name, values, leads, groups, level, seed, higher)


def together(name: str, categories: list[list[Contest]], explainers: list[str]) -> Contest:
    """Explainers compared by which of two wins each photo, so that units don't matter.

    Categories count equally, as do the metrics within one. Two explainers meet on the metrics
    that scored both. The value is the share of such meetings that an explainer wins.
    """
    contests = [contest for category in categories for contest in category]
    names = [name for name in explainers if any(name in contest.values for contest in contests)]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        parts = [np.nanmean([_meetings(c, names) for c in part], axis=0) for part in categories]
        leads = np.nanmean(parts, axis=0)
        shares = (1 + np.nanmean(leads, axis=2)) / 2
    like = contests[0]
    values = pd.DataFrame(shares, like.values.index, names)
    return Contest(name, values, leads, like.groups, like.level, like.seed)


def _meetings(contest: Contest, names: list[str]) -> np.ndarray:
    """1 for a win, −1 for a loss. To have no value where the rival has one is to lose."""
    has_value = contest.values.notna().to_numpy(float)
    forfeits = has_value[:, :, None] - has_value[:, None, :]
    outcomes = np.where(forfeits == 0, np.sign(contest.leads), forfeits)
    places = np.array([names.index(name) for name in contest.values])
    meetings = np.full((len(outcomes), len(names), len(names)), np.nan)
    meetings[:, places[:, None], places] = outcomes
    meetings[:, places, places] = np.nan
    return meetings


def _leads(values: np.ndarray) -> np.ndarray:
    first, second = values[:, :, None], values[:, None, :]
    return np.where(np.isclose(first, second, rtol=_ROUNDING, atol=0), 0, first - second)
