"""Simulates how often the ranking's intervals cover, and equal explainers are called different.

python tests/benchmarks/bench_ranking.py [RUNS | time]
"""

import sys
import time

import numpy as np
import pandas as pd

from xaibench_standard.analyses.ranking.contest import Contest

EXPLAINERS = list("abcdefgh")
# How a standard normal draw becomes a score, and the true mean of that score.
SHAPES = {
    "normal": (lambda z: z, 0.0),
    "skewed": (lambda z: np.exp(0.75 * z), np.exp(0.75**2 / 2)),
    "hit or miss": (lambda z: (z > 0.8416212).astype(float), 0.2),
}


def equal_explainers(random, shape, groups, most_photos):
    """Scores that share a photo's difficulty, and each explainer's luck with a whole group.

    The one control is as good as the explainers, which is the worst case for recommending one.
    """
    names = [*EXPLAINERS, "control"]
    group = np.repeat(np.arange(groups), random.integers(1, most_photos + 1, groups))
    difficulty = random.normal(size=(groups, 1))[group]
    luck = random.normal(size=(groups, len(names)))[group]
    draws = (difficulty + luck + random.normal(size=luck.shape)) / np.sqrt(3)
    values = pd.DataFrame(SHAPES[shape][0](draws), columns=names)
    bounds = (0, 1) if shape == "hit or miss" else (None, None)
    seed = int(random.integers(2**31))
    return Contest(shape, values, group, ("control",), bounds=bounds, seed=seed)


def simulate(shape, groups, most_photos, runs):
    random, truth = np.random.default_rng(0), SHAPES[shape][1]
    rows = []
    for _ in range(runs):
        contest = equal_explainers(random, shape, groups, most_photos)
        standings, pairs = contest.standings, contest.pairs
        rows.append(
            {
                "mean covered": ((standings["low"] <= truth) & (truth <= standings["high"])).mean(),
                "lead covered": ((pairs["low"] <= 0) & (pairs["high"] >= 0)).mean(),
                "false difference": any("control" not in pair for pair in contest.wins),
                "beats the control": any(loser == "control" for _, loser in contest.wins),
            }
        )
    table = pd.DataFrame(rows)
    return table.assign(either=table["false difference"] | table["beats the control"]).mean()


def timings():
    random = np.random.default_rng(0)
    for photos, explainers in ((24, 7), (10_000, 8), (10_000, 20)):
        values = pd.DataFrame(random.normal(size=(photos, explainers))).rename(columns=str)
        start = time.process_time()
        ranked = Contest("normal", values, np.arange(photos)).standings
        print(f"{photos} photos, {len(ranked)} explainers: {time.process_time() - start:.2f} s")


if sys.argv[1:] == ["time"]:
    timings()
elif __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    designs = [(shape, *size) for shape in SHAPES for size in ((15, 6), (24, 1))]
    table = pd.DataFrame({design: simulate(*design, runs) for design in designs}).T
    print(table.rename_axis(["scores", "groups", "photos per group, at most"]).round(3).to_string())
