"""Simulates how often the ranking's intervals cover, and equal explainers are called different.

python tests/benchmarks/bench_ranking.py [RUNS | time]
"""

import sys
import time

import numpy as np
import pandas as pd

from xaibench_standard.analyses.ranking.contest import by_metric, together

EXPLAINERS = list("abcdefgh")
# How a standard normal draw becomes a score, and the true mean of that score.
SHAPES = {
    "normal": (lambda z: z, 0.0),
    "skewed": (lambda z: np.exp(0.75 * z), np.exp(0.75**2 / 2)),
    "hit or miss": (lambda z: (z > 0.8416212).astype(float), 0.2),
}


def equal_explainers(random, shape, groups, most_photos):
    """Scores that share a photo's difficulty, and each explainer's luck with a whole group."""
    group = np.repeat(np.arange(groups), random.integers(1, most_photos + 1, groups))
    difficulty = random.normal(size=(groups, 1))[group]
    luck = random.normal(size=(groups, len(EXPLAINERS)))[group]
    draws = (difficulty + luck + random.normal(size=luck.shape)) / np.sqrt(3)
    values = pd.DataFrame(SHAPES[shape][0](draws), columns=EXPLAINERS)
    return by_metric(shape, values, True, group, 0.05, int(random.integers(2**31)))


def simulate(shape, groups, most_photos, runs):
    random, truth = np.random.default_rng(0), SHAPES[shape][1]
    rows = []
    for _ in range(runs):
        contest = equal_explainers(random, shape, groups, most_photos)
        standings, pairs = contest.standings, contest.pairs
        rows.append(
            {
                "mean covered": standings.eval(f"low <= {truth} <= high").mean(),
                "lead covered": pairs.eval("low <= 0 <= high").mean(),
                "any false difference": bool(contest.wins),
                "overall": bool(together("overall", [[contest]], EXPLAINERS).wins),
            }
        )
    return pd.DataFrame(rows).mean()


def timings():
    random = np.random.default_rng(0)
    for photos, explainers in ((24, 7), (10_000, 8), (10_000, 20)):
        values = pd.DataFrame(random.normal(size=(photos, explainers))).rename(columns=str)
        start = time.process_time()
        ranked = by_metric("normal", values, True, np.arange(photos), 0.05, 0).standings
        print(f"{photos} photos, {len(ranked)} explainers: {time.process_time() - start:.2f} s")


if sys.argv[1:] == ["time"]:
    timings()
elif __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    designs = [(shape, *size) for shape in SHAPES for size in ((15, 1), (15, 6), (50, 1))]
    table = pd.DataFrame({design: simulate(*design, runs) for design in designs}).T
    print(table.rename_axis(["scores", "groups", "photos per group, at most"]).round(3).to_string())
