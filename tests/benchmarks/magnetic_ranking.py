"""Ranks eight explainers and two controls on the magnetic tiles' real masks.

    python tests/benchmarks/magnetic_ranking.py FOLDER OUT

FOLDER is what magnetic_training.py wrote. Two photos of each faulty test tile are explained.
"""

import sys
from pathlib import Path

import pandas as pd
import yaml

import xaibench

STUDY = """
title: Which explainer to use on magnetic tiles
target: label
explainers:
  - gradient
  - input-x-gradient
  - {use: integrated-gradients, steps: 16}
  - guided-backprop
  - deconvnet
  - lrp
  - grad-cam
  - layer-cam
  - controls
metrics:
  - localisation
  - {use: faithfulness, steps: 16, fill: mean}
  - {use: model-randomisation, steps: 2}
  - random-logit
analyses: [ranking]
"""

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    faulty = pd.read_csv(folder / "labels.csv").query("split == 'test' and label != 'Free'")
    chosen = faulty.sample(frac=1, random_state=0).groupby("group").head(2)
    spec = yaml.safe_load((folder / "spec.yaml").read_text()) | yaml.safe_load(STUDY)
    run = xaibench.run(spec | {"sample": {"images": list(chosen["image"])}}, out=sys.argv[2])
    ranking = run.tables["ranking"]
    cells = ranking.assign(cell=ranking.apply("{0[mean]:.2f} ({0[rank]})".format, axis=1))
    table = cells.pivot(index="explainer", columns="metric", values="cell")
    print(table.loc[ranking["explainer"].unique(), ranking["metric"].unique()].to_csv(sep="|"))
    print(run.accuracy(), run.scores["status"].value_counts(), *run.failures, sep="\n")
    print(*(finding["summary"] for finding in run.findings), sep="\n")
