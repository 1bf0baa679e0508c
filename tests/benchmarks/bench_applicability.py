"""Runs every explainer on five networks, and rewrites the table in docs/explainers.md.

    python tests/benchmarks/bench_applicability.py PHOTO OUT

Sample counts are cut, as they don't change what applies.
"""

import re
import shutil
import sys
from pathlib import Path

import xaibench
from xaibench.spec.registry import Registry, kind_of

NETWORKS = {
    "ResNet50": {"use": "timm", "arch": "resnet50.tv_in1k"},
    "VGG16": {"use": "timm", "arch": "vgg16.tv_in1k"},
    "InceptionV3": {"use": "timm", "arch": "inception_v3.tv_in1k"},
    "EfficientNetB0": {"use": "timm", "arch": "efficientnet_b0.ra_in1k"},
    "ViT-B/16": {"use": "huggingface", "repo": "google/vit-base-patch16-224"},
}
FEWER = {"samples": 32, "steps": 8, "segments": 16, "orders": 2, "maps": 32}
FEWER |= {"patch": 56, "stride": 56, "cells": 3}
PAGE = Path(__file__).parents[2] / "docs" / "explainers.md"


def explainers():
    for name, registered in sorted(Registry().components[kind_of("explainer")].items()):
        if registered.cls.live and not registered.cls.control:
            fields = registered.cls.model_fields
            yield {"use": name} | {key: value for key, value in FEWER.items() if key in fields}


def cell(run, row):
    if row.status == "ok":
        return "ok (flat)" if run.attribution(row.model, row.explainer, row.image).is_flat else "ok"
    step = re.search(r"(?:no rule for|uses) (\w+)", row.note)
    return f"no: {step[1] if step else row.note}" if row.status == "not-applicable" else row.status


def table(run):
    cells = run.maps.assign(cell=[cell(run, row) for row in run.maps.itertuples()])
    grid = cells.pivot(index="explainer", columns="model", values="cell")[list(NETWORKS)]
    grid = grid.replace("no: the network shows no attention", "no: attention")
    rows = [["Explainer", *grid.columns], ["---"] * (len(NETWORKS) + 1)]
    rows += [[f"`{name}`", *row] for name, row in grid.iterrows()]
    rows += [[f"**ok, of {len(grid)}**", *map(str, (grid == "ok").sum())]]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(photo, out):
    (out / "photos").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(photo, out / "photos" / photo.name)
    spec = {
        "dataset": {"use": "folder", "root": str(out / "photos")},
        "models": [{"id": name, **entry} for name, entry in NETWORKS.items()],
        "explainers": list(explainers()),
    }
    run = xaibench.run(spec, out=out / "run")
    made = table(run)
    PAGE.write_text(
        re.sub(r"\| Explainer \| ResNet50 .*\n(\|.*\n)*", made, PAGE.read_text("utf-8")), "utf-8"
    )
    print(made, *run.failures, sep="\n")
    return bool(run.failures)


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).absolute() for argument in sys.argv[1:])))
