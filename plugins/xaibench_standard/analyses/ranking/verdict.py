"""What the contests on one model come to, in words."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

import xaibench
from xaibench_standard.analyses.ranking.contest import Contest

BEST, WEAK, DISAGREEMENT = "best-explainer", "no-better-than-control", "metrics-disagree"


@dataclass(frozen=True)
class Verdict:
    """One model's comparisons of explainers: by metric, by category and overall."""

    model: str
    metrics: list[Contest]
    categories: list[Contest]
    """The deciding metrics, together per category."""
    overall: Contest | None
    controls: list[str]

    @property
    def contests(self) -> list[Contest]:
        return [self.overall, *self.metrics] if self.overall else self.metrics

    def recommendation(self) -> xaibench.Finding:
        verdict, sentence, chosen = self._decided()
        details = {"explainers": chosen}
        return xaibench.Finding(BEST, verdict, sentence, self.model, details=details)

    def weak_explainers(self) -> Iterator[xaibench.Finding]:
        """Those that don't beat every control overall: confirmed if a control beats them."""
        overall = self.overall
        if overall is None or overall.group_count < overall.groups_needed:
            return
        for name in overall.standings["explainer"]:
            if name in self.controls or not (unbeaten := overall.unbeaten(name, self.controls)):
                continue
            ahead = [control for control in unbeaten if (control, name) in overall.wins]
            how = "is worse than" if ahead else "is not shown to beat"
            summary = (
                f"On {self.model}, {name} {how} {_controls(ahead or unbeaten)} on {self._basis}."
            )
            details = {"explainer": name, "controls": unbeaten}
            verdict = "confirmed" if ahead else "suspected"
            yield xaibench.Finding(WEAK, verdict, summary, self.model, details=details)

    def reversals(self) -> pd.DataFrame:
        """Two explainers that one metric tells apart one way round, and another the other way."""
        rows = [
            (self.model, one.name, winner, other.name, loser)
            for one, other in itertools.combinations(self.metrics, 2)
            for winner, loser in sorted(one.wins)
            if (loser, winner) in other.wins and not {winner, loser} & set(self.controls)
        ]
        columns = ["model", "metric", "prefers", "other_metric", "other_prefers"]
        return pd.DataFrame(rows, columns=columns)

    def disagreement(self) -> Iterator[xaibench.Finding]:
        by_metrics = self.reversals().groupby(["metric", "other_metric"], sort=False)
        if len(by_metrics):
            worst = max((rows for _, rows in by_metrics), key=len)
            _, metric, winner, other, loser = worst.iloc[0]
            summary = (
                f"On {self.model}, {_counted(len(by_metrics), 'pair')} of metrics put explainers "
                f"in opposite orders, {metric} and {other} most often: {metric} prefers {winner} "
                f"to {loser}, and {other} the reverse."
            )
            yield xaibench.Finding(DISAGREEMENT, "confirmed", summary, self.model)

    def _decided(self) -> tuple[str, str, list[str]]:
        unknown = f"The data can't tell which explainer to use on {self.model}"
        overall = self.overall
        if overall is None:
            advice = "" if self.controls else " Add `controls` to the explainers."
            return "inconclusive", f"{unknown}: no metric scored two explainers.{advice}", []
        order = [name for name in overall.standings["explainer"] if name not in self.controls]
        controls = [name for name in self.controls if name in overall.values]
        if not order:
            return "inconclusive", f"{unknown}: only controls were scored.", []
        if overall.group_count < overall.groups_needed:
            reason = (
                f"there is too little data ({self._sample}). Comparing {overall.values.shape[1]} "
                f"explainers takes at least {overall.groups_needed} independent photos"
            )
            return "inconclusive", f"{unknown}: {reason}. Enlarge `sample`.", []
        basis = f"on {self._basis} ({self._sample})"
        sound = [name for name in order if not overall.unbeaten(name, controls)]
        if not sound:
            reason = f"none is shown to beat {_controls(controls)} {basis}"
            return "inconclusive", f"{unknown}: {reason}.", []
        leader = sound[0]
        tied = overall.unbeaten(leader, [name for name in order if name != leader])
        chosen = [leader, *(name for name in tied if name in sound)]
        if controls:
            check = self._against_controls(leader, controls)
        else:
            check = "No control was scored, so even the best may be no better than chance."
            if tied and len(chosen) == len(order):
                reason = f"none stands out from the other {len(order) - 1} {basis}"
                return "inconclusive", f"{unknown}: {reason}. {check}", []
        if leader != order[0]:
            sentence = (
                f"Use {_joined(chosen, 'or')} on {self.model}: {order[0]} leads {basis}, but isn't "
                f"shown to beat {_controls(overall.unbeaten(order[0], controls))}. {check}"
            )
            return "tied", sentence, chosen
        if not tied:
            claim = "beats every other explainer" if order[1:] else "is the only explainer scored"
            return "confirmed", f"Use {leader} on {self.model}: it {claim} {basis}. {check}", chosen
        sentence = (
            f"Use {_joined(chosen, 'or')} on {self.model}: {leader} leads {basis}, but the data "
            f"can't tell it from {_joined(tied, 'or')}. {check}"
        )
        return "tied", sentence, chosen

    def _against_controls(self, name: str, controls: list[str]) -> str:
        claim = f"Overall, {name} beats {_controls(controls)}"
        weak = [part.name for part in self.categories if part.unbeaten(name, controls)]
        if weak and len(self.categories) > 1:
            return f"{claim}, but that isn't shown for {_joined(weak, 'or')} alone."
        return f"{claim}."

    @property
    def _basis(self) -> str:
        names = [part.name for part in self.categories]
        return _joined(names, "and") + " taken together" * (len(names) > 1)

    @property
    def _sample(self) -> str:
        assert self.overall is not None
        photos, groups = self.overall.values.notna().any(axis=1).sum(), self.overall.group_count
        in_groups = f" in {_counted(groups, 'group')}" if groups < photos else ""
        return _counted(photos, "photo") + in_groups


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * int(count != 1)}"


def _controls(names: list[str]) -> str:
    return f"the {_joined(names, 'and')} control{'s' * (len(names) > 1)}"


def _joined(names: list[str], word: str, most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
