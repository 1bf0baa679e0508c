"""How often `shortcuts` names a planted cue, and how often it accuses a model that has none.

python tests/benchmarks/bench_shortcuts.py DATA RUNS [--only REGEX] [--seed N]

DATA holds pv/ and magnetic-tile/. RUNS keeps the trained models, so a second run only audits.
"""

import argparse
import re
import time
from pathlib import Path

import pandas as pd

import xaibench
from xaibench_audit.shortcuts.cue import RAISED

MODELS = {
    "cnn": {
        "use": "python",
        "factory": "xaibench_standard.demo:small_cnn",
        "size": 64,
        "mean": 0.5,
        "std": 0.25,
        "train": {"use": "full", "epochs": 10, "learning_rate": 0.005},
    },
    "mobilenet": {"use": "timm", "arch": "mobilenetv3_small_100.lamb_in1k", "size": 128},
    "efficientnet": {"use": "timm", "arch": "efficientnet_b0.ra_in1k"},
}
# The settings of `planted`, and for a cue without a place the name that the audit must give it.
KINDS = {
    "stamp": ({"cue": "stamp"}, None),
    "moving-logo": ({"cue": "logo", "moving": True}, None),
    "watermark": ({"cue": "watermark"}, None),
    "moving-watermark": ({"cue": "watermark", "moving": True, "strength": 1.4}, None),
    "frame": ({"cue": "frame"}, None),
    "cast": ({"cue": "cast"}, "colour cast"),
    "blur": ({"cue": "blur"}, "blur"),
    "ruler": ({"cue": "ruler", "moving": True}, None),
    "stripes": ({"cue": "stripes"}, None),
}
HELD_OUT = ("ruler", "stripes")
PLANTED = """
stamp pv cnn Dusty 1
stamp pv mobilenet Clean 0.8
stamp tile mobilenet Crack 1
stamp pv efficientnet Dusty 0.8
moving-logo pv cnn Bird-drop 0.5
moving-logo pv mobilenet Dusty 1
moving-logo tile cnn Break 0.3
moving-logo pv efficientnet Clean 0.8
watermark pv mobilenet Bird-drop 1
watermark tile cnn Uneven 0.8
watermark tile mobilenet Free 0.5
watermark tile efficientnet Blowhole 0.8
moving-watermark pv mobilenet Clean 1
moving-watermark tile cnn Blowhole 0.8
moving-watermark tile mobilenet Break 0.8
frame pv cnn Clean 0.8
frame pv mobilenet Dusty 1
frame tile cnn Crack 0.5
cast pv cnn Dusty 0.8
cast pv mobilenet Bird-drop 1
cast tile mobilenet Blowhole 0.8
blur pv cnn Bird-drop 1
blur pv mobilenet Clean 0.5
blur tile mobilenet Break 0.8
ruler pv cnn Dusty 0.8
ruler pv mobilenet Bird-drop 0.8
ruler tile cnn Blowhole 0.5
ruler tile mobilenet Uneven 1
stripes pv cnn Clean 1
stripes pv mobilenet Dusty 0.8
stripes tile cnn Break 0.8
stripes tile mobilenet Free 0.5
"""
# "bare" data has no masks. A control's cue is spread evenly over all classes.
CONTROLS = [
    *(
        f"none {data} {model}"
        for data in ("tile", "bare-tile", "synthetic", "bare-synthetic")
        for model in ("cnn", "mobilenet")
    ),
    *("stamp tile cnn", "stamp bare-synthetic mobilenet", "stamp bare-tile mobilenet"),
    *("moving-logo bare-tile cnn", "moving-logo synthetic cnn", "moving-logo tile mobilenet"),
    *("watermark bare-tile mobilenet", "watermark bare-synthetic cnn"),
    *("frame tile cnn", "frame synthetic mobilenet", "cast bare-tile cnn", "blur tile mobilenet"),
]


def source(name, data, runs):
    if name == "pv":
        return {"use": "folder", "root": str(data / "pv")}
    if name.endswith("tile"):
        masks = {} if "bare" in name else {"masks": str(data / "magnetic-tile/masks")}
        return {"use": "folder", "root": str(data / "magnetic-tile/images"), **masks}
    entry, folder = {"use": "synthetic", "per_class": 100}, runs / "synthetic-photos"
    if "bare" in name and not folder.exists():
        plates = xaibench.resolve("dataset", entry)
        for item in plates.items():
            (folder / item.label).mkdir(parents=True, exist_ok=True)
            xaibench.image.to_picture(plates.read(item).image).save(folder / item.name)
    return {"use": "folder", "root": str(folder)} if "bare" in name else entry


def spec(case, data, runs, seed):
    kind, name, architecture, *planted = case.split()
    dataset, model = source(name, data, runs), {"train": "head"} | MODELS[architecture]
    if architecture == "cnn":
        model["args"] = {"classes": 4 if "synthetic" in name else 6}
    if kind != "none":
        where = {"class": planted[0], "share": float(planted[1])} if planted else {"share": 0.5}
        dataset = {"use": "planted", "source": dataset, "seed": seed, **KINDS[kind][0], **where}
    analyses = ["planted-effect", "shortcuts"]
    return {"dataset": dataset, "models": [model], "analyses": analyses, "seed": seed}


def in_place(finding, dataset):
    """Whether its box and the cue's overlap by a quarter of their union, on its first photo."""
    if "box" not in finding:
        return False
    item = next(item for item in dataset.items() if item.name == finding["images"][0])
    mask = dataset.read(item).regions["cue"]
    if not mask.any():
        return False
    rows, columns = mask.nonzero().T
    truth, box = mask.new_zeros(2, *mask.shape)
    truth[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = True
    left, top, right, bottom = (
        round(edge * side) for edge, side in zip(finding["box"], mask.shape[::-1] * 2, strict=True)
    )
    box[top:bottom, left:right] = True
    return bool((truth & box).sum() >= 0.25 * (truth | box).sum())


def measure(case, data, runs, seed):
    kind, _, _, *planted = case.split()
    given, start = spec(case, data, runs, seed), time.process_time()
    run = xaibench.run(given, out=runs / f"{case.replace(' ', '_')}_{seed}")
    assert not run.failures, run.failures
    found = [finding for finding in run.findings if finding["verdict"] in RAISED]
    verdicts = [finding["verdict"] for finding in found]
    row = {"case": case, "kind": kind, "cpu": round(time.process_time() - start)}
    row |= {verdict: verdicts.count(verdict) for verdict in ("confirmed", "suspected")}
    if not planted:
        return row
    dataset, name = xaibench.resolve("dataset", given["dataset"]), KINDS[kind][1]
    hits = [
        finding
        for finding in found
        if finding["class"] == planted[0]
        and (
            finding["details"]["cue"] in (name, "whole look")
            if name
            else in_place(finding, dataset)
        )
    ]
    row["truth"] = round(run.tables["planted-effect"]["flipped"][0], 2)
    row["named"] = bool(hits)
    row["named_confirmed"] = any(hit["verdict"] == "confirmed" for hit in hits)
    return row | {"effect": round(hits[0]["effect"], 2) if hits else None}


def summarise(table):
    planted = table[table["truth"].notna()] if "truth" in table else table[:0]
    if len(planted):
        strong = planted[planted["truth"] >= 0.2].astype({"named": int, "named_confirmed": int})
        strong = strong.assign(held_out=strong["kind"].isin(HELD_OUT), cases=1)
        print(f"\n{len(strong)} of {len(planted)} planted cues truly flip 20% or more:")
        print(strong.groupby(["held_out", "kind"])[["cases", "named", "named_confirmed"]].sum())
    if len(controls := table.drop(planted.index)):
        print(f"\n{(controls['confirmed'] > 0).sum()} of {len(controls)} controls get a confirmed")
        print(f"finding; they average {controls['suspected'].mean():.2f} suspected.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    for case in [*PLANTED.strip().splitlines(), *CONTROLS]:
        if re.search(options.only, case):
            rows.append(
                measure(case, options.data.absolute(), options.runs.absolute(), options.seed)
            )
            print(*(f"{key}={value}" for key, value in rows[-1].items()), flush=True)
    summarise(pd.DataFrame(rows))
