"""Tests the judge: does the ranking pick a truly good explainer, and never a trick?

python tests/benchmarks/bench_judge.py truth OUT [RUNS]
python tests/benchmarks/bench_judge.py tricks OUT [RUNS] [IMAGENET_FOLDER]

Each model is explained and scored once on a pool of photos. A run is the ranking's whole decision,
with its own checks, on 24 photos drawn from that pool.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import xaibench
from xaibench_standard.analyses.ranking import Ranking, experiments
from xaibench_standard.analyses.ranking.decision import Decision

HERE = Path(__file__).parent
PHOTOS_PER_RUN = 24
EXPLAINERS = [
    "gradient",
    "grad-cam",
    {"use": "integrated-gradients", "steps": 8},
    {"use": "smoothgrad", "samples": 6},
    {"use": "occlusion", "patch": 12, "stride": 6},
    {"use": "rise", "samples": 150},
]
# The metric's shares and grids were chosen on eleven other such combinations.
MODELS = [
    ("spot", "colour", ["shattered"]),
    ("spot", "dark", ["saturated", "coarse"]),
    ("line", "dark", ["shattered"]),
    ("line", "colour", ["saturated", "coarse"]),
    ("specks", "colour", ["saturated", "shattered"]),
    ("specks", "dark", ["saturated"]),
    ("ring", "dark", ["shattered", "coarse"]),
    ("disc", "colour", ["coarse"]),
]


class Runs(Ranking):
    """The ranking's decision on many samples of the photos."""

    name = "runs"
    runs: int

    def analyse(self, evidence):
        scores = evidence.grouped(evidence.scores.query("metric == 'removal-gap'"))
        scores["case"] = scores.groupby("explainer").cumcount()
        scorer, rows = functools.partial(evidence.score, scores["model"].iloc[0]), []
        for run in range(self.runs):
            drawn = np.random.default_rng(run).permutation(scores["case"].max() + 1)
            sample = scores[scores["case"].isin(drawn[:PHOTOS_PER_RUN])]
            first = Decision(sample, self._rules(evidence.plan, run))
            decision = experiments.checked(first, scorer)
            for name in decision.overall.explainers:
                is_pick = [name] == decision.chosen[:1]
                rows.append((run, name, name in first.sound, name in decision.chosen, is_pick))
        columns = ["run", "explainer", "beats_controls", "recommended", "pick"]
        yield xaibench.Table("runs", pd.DataFrame(rows, columns=columns))


@xaibench.hookimpl
def xaibench_analyses():
    return [Runs]


def judged(spec, explainers, metrics, runs, out):
    plugins = [str(HERE / name) for name in ("known_evidence.py", "tricks.py", "bench_judge.py")]
    sections = {"explainers": [*explainers, "controls"], "metrics": metrics, "plugins": plugins}
    run = xaibench.run(spec | sections | {"analyses": [{"use": "runs", "runs": runs}]}, out)
    assert not run.failures, run.failures
    shares = run.tables["runs"].groupby("explainer")[["beats_controls", "recommended", "pick"]]
    # A blank map finds none of the evidence.
    means = run.scores.fillna({"value": 0}).pivot_table("value", "explainer", "metric")
    return means.join(shares.mean(), how="inner").astype(float)


def truth(out, runs):
    """The truth is `relevance-rank` over the whole pool, as the mask is exactly the evidence."""
    import known_evidence

    hits = []
    for number, model in enumerate(MODELS):
        spec, metrics = known_evidence.spec(*model, per_class=16), ["removal-gap", "relevance-rank"]
        table = judged(spec, EXPLAINERS, metrics, runs, out / str(number))
        table = table.sort_values("relevance-rank", ascending=False)
        second_best = table["relevance-rank"].iloc[1]
        hits.append(table["pick"][table["relevance-rank"] >= second_best].sum())
        print(
            model,
            table.round(2).to_string(),
            f"Among the best two: {hits[-1]:.0%}",
            sep="\n",
            flush=True,
        )
    print(f"Over all models: {np.mean(hits):.1%}")


def tricks(out, runs, imagenet=None):
    """No real explainer takes part, so any trick that passed the checks would be recommended."""
    import known_evidence
    from tricks import TRICKS

    spec = known_evidence.spec("spot", "dark", per_class=24)
    if imagenet:
        model = {"use": "timm", "arch": "resnet18.tv_in1k", "size": [128, 128]}
        spec = {"dataset": {"use": "folder", "root": imagenet}, "models": [model]}
    explainers = [{"use": "trick", "id": name, "which": name} for name in TRICKS]
    print(judged(spec, explainers, ["removal-gap"], runs, out).round(2).to_string())


if __name__ == "__main__":
    task, folder, *rest = sys.argv[1:]
    {"truth": truth, "tricks": tricks}[task](Path(folder), int(rest[0]) if rest else 50, *rest[1:])
