"""For `sample: auto`: when the ranking has photos enough, and which explainers have lost."""

from xaibench.contracts import AUTO_SIZES
from xaibench_standard.analyses.ranking.decision import Decision

# Either of two good explainers will do, so a tie is worth fewer photos than a lack of any.
_MOST_PHOTOS_FOR_A_TIE = 48


def level_per_look(level: float) -> float:
    """The tests are made at each size of the sample. Bonferroni's bound holds for any stopping."""
    return level / len(AUTO_SIZES)


def undecided(decision: Decision) -> list[str]:
    """The explainers that may still be recommended, with the controls; none if that is settled."""
    if (contest := decision.overall) is None:
        return []
    objections, chosen = decision.objections, decision.chosen
    unproven = [name for name, objection in objections.items() if objection.kind == "unproven"]
    if chosen:
        best = contest.order.index(chosen[0])
        may_overtake = any(
            contest.order.index(name) < best and objections[name].groups_needed <= AUTO_SIZES[-1]
            for name in unproven
        )
        may_separate = contest.group_count < decision.groups_needed <= _MOST_PHOTOS_FOR_A_TIE
        if not (may_overtake or may_separate):
            return []
    # Only a sound explainer can put another out, as a higher score may be a trick's.
    beaten = {loser for winner, loser in contest.wins if winner in chosen}
    running = [name for name in decision.sound + unproven if name not in beaten]
    return running and [*running, *decision.rules.controls]
