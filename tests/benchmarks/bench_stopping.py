"""Simulates how often stopping early gives a false verdict, in the ranking and in the audit.

python tests/benchmarks/bench_stopping.py [RUNS]
"""

import sys

import numpy as np
import pandas as pd

from xaibench.contracts import AUTO_SIZES
from xaibench_audit.shortcuts import trial
from xaibench_audit.shortcuts.flips import Flips
from xaibench_standard.analyses.ranking import stopping
from xaibench_standard.analyses.ranking.decision import Decision, MetricRule, Rules

LIMIT, MOST_PHOTOS = 0.1, 150
MEANS = {
    "all as good as the control": [0, 0, 0, 0],
    "four equally good": [1.5, 1.5, 1.5, 1.5],
    "two good, two useless": [1, 1, 0, 0],
    "one best": [3, 1.5, 1, 0],
}


def ranked(means, random):
    """The decision at which `sample: auto` stops. The control's mean is 0."""
    truth = {f"e{n}": mean for n, mean in enumerate(means)} | {"control": 0}
    level = stopping.level_per_look(0.05)
    rules = Rules({"gap": MetricRule("faithfulness")}, ("control",), level=level)
    rows, running, start = [], list(truth), 0
    for end in AUTO_SIZES:
        for case in range(start, end):
            rows += [(case, case, name, "gap", random.normal(truth[name])) for name in running]
        columns = ["case", "group", "explainer", "metric", "value"]
        decision, start = Decision(pd.DataFrame(rows, columns=columns), rules), end
        if not (running := [name for name in running if name in stopping.undecided(decision)]):
            break
    is_false = any(truth[winner] <= truth[loser] for winner, loser in decision.overall.wins)
    return {"false verdict": is_false, "decided": bool(decision.chosen), "photos": end}


def audited(flipped, by_control, random):
    """A cue's interval when its test stops."""
    edited, control = (random.random((2, MOST_PHOTOS)) < [[flipped], [by_control]]).tolist()
    for count in [*range(trial.ROUND, MOST_PHOTOS, trial.ROUND), MOST_PHOTOS]:
        flips = Flips(list(range(count)), edited[:count], control[:count])
        if trial.is_settled(flips, LIMIT):
            break
    low, high = flips.interval
    return {"called large": low >= LIMIT, "cleared": high < LIMIT, "photos": count}


if __name__ == "__main__":
    runs, random = int(sys.argv[1]) if sys.argv[1:] else 200, np.random.default_rng(0)
    for name, means in MEANS.items():
        print(name, pd.DataFrame(ranked(means, random) for _ in range(runs)).mean().to_dict())
    for control in (0, 0.05, 0.3):
        table = pd.DataFrame(audited(control + LIMIT, control, random) for _ in range(10 * runs))
        print(f"An effect just at the limit, control {control}:", table.mean().to_dict())
