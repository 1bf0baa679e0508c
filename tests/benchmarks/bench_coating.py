"""Time and peak memory of a coating study, and two checks on what it learned from and measured.

    python tests/benchmarks/bench_coating.py run coating FOLDER
    python tests/benchmarks/bench_coating.py colour
    python tests/benchmarks/bench_coating.py float64 FOLDER

`colour` fits classifiers to the mean colour of the synthetic parts. `float64` compares
`feature-sensitivity` with the finite difference that defines it, on a finished run's model.
"""

import copy
import math
import resource
import sys
import time

import numpy as np
import pandas as pd
import torch

import xaibench

CONFIDENCE = 0.999999


def timed_run(study, folder):
    start = time.perf_counter()
    run = xaibench.run(study, folder, progress=True)
    for name in ("classification", "verdict-intervals", "verdict-seconds", "verdict-iou"):
        print(run.tables[name].round(4).to_string(index=False), end="\n\n")
    print(*run.failures, *(finding["summary"] for finding in run.findings), sep="\n")
    print(
        f"{time.perf_counter() - start:.0f} s, {time.process_time():.0f} s of CPU, "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def mean_colour():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import cross_val_score

    dataset = xaibench.resolve("dataset", "rings")
    items = list(dataset.items())
    colours = np.array([dataset.read(item).image.mean((1, 2)).tolist() for item in items])
    for classifier in (LinearDiscriminantAnalysis(), RandomForestClassifier(random_state=0)):
        accuracy = cross_val_score(classifier, colours, [item.label for item in items]).mean()
        print(f"{type(classifier).__name__}: {accuracy:.1%} of {len(items)} parts, five folds")


class FiniteDifference(xaibench.Analysis):
    """On one part, at the model's own confidence and with its bias raised to 0.999999."""

    name = "finite-difference"

    def analyse(self, evidence):
        model, name = evidence.maps.loc[0, ["model", "image"]]
        image, target = evidence.view(model, name).image, int(evidence.maps.loc[0, "target"])
        module = copy.deepcopy(evidence.models[model].module).cpu().requires_grad_(False)
        maps = {e: evidence.attribution(model, e, name) for e in evidence.plan.explainers}
        # A map halfway to the gradient, where the sigmoid's bend matters most.
        halfway = sum(m.values.double() / m.values.double().norm() for m in maps.values())
        maps["sum of the three"] = xaibench.Attribution(halfway.float(), kind="sensitivity")

        exact, x = copy.deepcopy(module).double(), image.double()[None].requires_grad_()
        logits = exact(x)[0]
        (gradient,) = torch.autograd.grad(logits.softmax(0)[target], x)
        directions = {"reference": gradient} | {e: m.values.double() for e, m in maps.items()}
        x, logits = x.detach(), logits.detach()
        stepped = {e: exact(x - 1e-5 * x.norm() * a / a.norm())[0] for e, a in directions.items()}

        own = logits.softmax(0)[target]
        rows = []
        for confidence in (float(own), CONFIDENCE):
            # A bias shifts the log-odds and leaves their gradient, so the passes above still hold.
            bias = torch.zeros_like(logits)
            bias[target] = math.log(confidence / (1 - confidence)) - own.logit()
            shifted = copy.deepcopy(module)
            shifted.network.fc.bias += bias.float()
            drops = {e: confidence - (z + bias).softmax(0)[target] for e, z in stepped.items()}
            images = image.expand(len(maps), -1, -1, -1)
            scores = xaibench.score(
                shifted, images, maps.values(), "feature-sensitivity", target=target
            )
            for explainer, score in zip(maps, scores, strict=True):
                expected = float(drops[explainer] / drops["reference"])
                rows.append([confidence, explainer, score.details["cosine"], score.value, expected])
        table = pd.DataFrame(rows, columns=["confidence", "map", "cosine", "score", "float64"])
        yield xaibench.Table(self.name, table.assign(error=table["score"] - table["float64"]))


def float64(folder):
    spec = xaibench.open_run(folder).manifest["spec"]
    spec["analyses"].append(FiniteDifference())
    run = xaibench.run(spec, folder)
    print(*run.failures, run.tables[FiniteDifference.name].to_string(index=False), sep="\n")


if __name__ == "__main__":
    {"run": timed_run, "colour": mean_colour, "float64": float64}[sys.argv[1]](*sys.argv[2:])
