"""What `repair` does to the true cues of the scenes, beside three other methods.

python tests/benchmarks/bench_repair.py DATA RUNS {tuning,reporting} [--only REGEX]

Run bench_scenes.py first. The peers refit the last layer with scikit-learn, and know the truth.
"""

import copy
import itertools
import json
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scenes
import torch
from safetensors.torch import load
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import xaibench

METHODS = ["as trained", "repair", "true edits", "dfr", "projection"]


class Judge(xaibench.Analysis):
    """Each method's worst group, and the true cues' effects after the repair."""

    name = "judge"
    scene: str
    data: str

    def analyse(self, evidence):
        scene, model = scenes.Scene(self.scene, Path(self.data)), evidence.models["net"]
        repaired = model
        if weights := evidence.files.get("models/net.safetensors"):
            (module := copy.deepcopy(model.network.module)).load_state_dict(load(weights))
            repaired = model.with_network(replace(model.network, module=module))
        backbone = model.backbone()
        train, test = ([s for s in scene.samples if s.split == part] for part in ("train", "test"))
        sets = [set(c) for n in range(3) for c in itertools.combinations(scene.cues, n)]

        def images(samples, cues_of):
            photos = (xaibench.Photo(scene.render(one, cues_of(one))) for one in samples)
            return torch.stack([model.preprocessing.fit(photo).image for photo in photos])

        seen = backbone(images(train, scene.cues_of)).numpy()
        edited = [backbone(images(train, lambda _, c=cues: c)).numpy() for cues in sets]
        shown = [images(test, lambda _, c=cues: c) for cues in sets]
        features = [backbone(one).numpy() for one in shown]
        labels, truth = (np.array([one.label for one in part]) for part in (train, test))
        scaler = StandardScaler().fit(seen)

        def refit(inputs, labels, weights=None, change=scaler.transform):
            head = LogisticRegression(C=0.1, max_iter=300).fit(change(inputs), labels, weights)
            return [head.predict(change(one)) for one in features]

        groups = pd.Series([f"{one.label} {sorted(scene.cues_of(one))}" for one in train])
        balance = len(groups) / groups.nunique() / groups.map(groups.value_counts())
        shifts = [(scaler.transform(e) - scaler.transform(edited[0])).mean(0) for e in edited[1:]]
        axes = np.linalg.qr(np.stack(shifts[: len(scene.cues)]).T)[0]

        def projected(inputs):
            return (scaled := scaler.transform(inputs)) - scaled @ axes @ axes.T

        predictions = [
            *([one(batch).argmax(1).numpy() for batch in shown] for one in (model, repaired)),
            refit(np.concatenate(edited), np.tile(labels, len(sets))),
            refit(seen, labels, balance),
            refit(seen, labels, change=projected),
        ]
        row = {
            name: min((p[truth == label] == label).mean() for p in each for label in set(truth))
            for name, each in zip(METHODS, predictions, strict=True)
        }
        for name, one in (("flips before", model), ("flips after", repaired)):
            row[name] = max(scene.true_effect(one, cue) for cue in scene.cues)
        yield xaibench.Table("judged", pd.DataFrame([row]).round(2))


@xaibench.hookimpl
def xaibench_analyses():
    return [Judge]


def measure(scene, runs, encoder):
    folder = runs / scene.text.replace(" ", "_")
    irrelevant = json.loads((folder / "entries.json").read_text())
    # The search was made before, and would find the same.
    audit = {"use": "shortcuts", "encoder": encoder, "irrelevant": irrelevant, "search": False}
    judge = {"use": "judge", "scene": scene.text, "data": str(scene.data)}
    spec = scene.spec(folder) | {"analyses": [audit, "repair", judge], "plugins": [__file__]}
    run = xaibench.run(spec, folder / "run")
    assert not run.failures, run.failures
    said = [
        (finding["verdict"], round(finding.get("details", {}).get("flipped", math.nan), 2))
        for finding in run.findings
        if finding["kind"] == "repair"
    ]
    return run.tables["judged"].iloc[0].to_dict() | {"said": said}


if __name__ == "__main__":
    from bench_scenes import options

    given, rows = options(__doc__), []
    for text in given.scenes:
        if not (scene := scenes.Scene(text, given.data)).is_fair:
            start = time.process_time()
            row = measure(scene, given.runs, given.encoder)
            rows.append({"scene": text, "cpu": round(time.process_time() - start)} | row)
            print(json.dumps(rows[-1]), flush=True)
    table = pd.DataFrame(rows)
    print(
        f"In {(table['flips after'] <= 0.1).sum()} of {len(table)}, the cue now flips 10% at most."
    )
    print("Mean accuracy of the worst group:", table[METHODS].mean().round(3).to_dict())
