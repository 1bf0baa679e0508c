"""Whether `shortcuts` raises the cues of real scenes, and leaves fair models in peace.

python tests/benchmarks/bench_scenes.py DATA RUNS {tuning,reporting} [--only REGEX] [--encoder NAME]

RUNS keeps photos and models, so a second run only audits.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import scenes

import xaibench

RAISED = ("confirmed", "suspected", "unreviewed")


class Truth(xaibench.Analysis):
    """Each cue's true effect."""

    name = "truth"
    scene: str
    data: str

    def analyse(self, evidence):
        scene = scenes.Scene(self.scene, Path(self.data))
        rows = [(cue, scene.true_effect(evidence.models["net"], cue)) for cue in scene.cues]
        yield xaibench.Table("truth", pd.DataFrame(rows, columns=["cue", "effect"]))


@xaibench.hookimpl
def xaibench_analyses():
    return [Truth]


def audited(scene, runs, analyses, seed=0, **more):
    folder = runs / scene.text.replace(" ", "_")
    spec = scene.spec(folder, seed) | {"analyses": analyses, "plugins": [__file__]} | more
    return xaibench.run(spec, folder / "run")


def is_about(finding, scene, cue):
    """Whether it is of the cue's class and kind; and for a local cue, whether its box is on it."""
    entry, label = finding["entry"], scene.labels[cue]
    if finding["class"] != scene.classes[label]:
        return False
    if cue == "camera":
        return isinstance(entry, dict) and "look_of" in entry
    if cue not in ("leaf", "object", "ring", "watermark"):
        return entry == "background"
    if not isinstance(entry, dict) or "like" not in entry:
        return False
    *_, folder, name = Path(entry["like"]).with_suffix("").parts
    place = (scene.classes.index(folder), int(name))
    sample = next(one for one in scene.samples if (one.label, one.number) == place)
    has = scene.cues_of(sample)
    changed = (scene.render(sample, has) - scene.render(sample, has - {cue})).abs().amax(0) > 0.02
    left, top, right, bottom = (round(edge * scenes.SIDE) for edge in entry["box"])
    inside = changed[top:bottom, left:right]
    return bool(inside.sum() > 0.3 * changed.sum() and inside.numel() < 12 * changed.sum())


def matching(run, scene, cue):
    """The raised finding with the largest effect that is about the cue, or else any other."""
    found = [one for one in run.findings if one["kind"] == "shortcut" and is_about(one, scene, cue)]
    return max(found, key=lambda one: (one["verdict"] in RAISED, one["effect"]), default={})


def truth_of(scene):
    return {"use": "truth", "scene": scene.text, "data": str(scene.data)}


def with_cues(scene, runs, audit):
    run = audited(scene, runs, [truth_of(scene), audit])
    assert not run.failures, run.failures
    entries = [found["entry"] for cue in scene.cues if (found := matching(run, scene, cue))]
    (run.folder.parent / "entries.json").write_text(json.dumps(entries))
    raised = [(f["class"], f["details"]["cue"], round(f["effect"], 2)) for f in _raised(run)]
    for cue, truth in run.tables["truth"].to_numpy():
        found = matching(run, scene, cue)
        row = {"cue": cue, "truth": round(truth, 2), "verdict": found.get("verdict")}
        yield row | {"effect": round(found.get("effect", 0), 2), "raised": raised}


def _raised(run):
    return [finding for finding in run.findings if finding["verdict"] in RAISED]


def fair(scene, runs, audit):
    raised = _raised(run := audited(scene, runs, [audit]))
    assert not run.failures, run.failures
    counts = Counter((finding["verdict"], finding["class"]) for finding in raised)
    row = {v: max([n for (k, _), n in counts.items() if k == v], default=0) for v in RAISED}
    accepted = [finding["entry"] for finding in raised]
    gate = {"require": [{"findings": "shortcut"}]}
    again = audited(scene, runs, [audit | {"accepted": accepted}], seed=1, **gate)
    first, second = (
        [(f["class"], f["details"]["cue"], round(f["effect"], 2)) for f in found]
        for found in (raised, _raised(again))
    )
    yield row | {"retrained_passes": not again.failures, "raised": first, "then": second}


def summarise(table):
    if "truth" in table:
        strong = table[table["truth"] >= 0.2]
        is_raised = strong["verdict"].isin(RAISED)
        is_close = (strong["effect"] / strong["truth"]).between(0.5, 1.5)
        print(f"Of {len(strong)} cues that flip 20% or more, {is_raised.sum()} are raised,")
        print(f"{(is_raised & is_close).sum()} with an effect within half of the true one,")
        print(f"and {(strong['verdict'] == 'cleared').sum()} cleared.")
    if "retrained_passes" in table:
        controls = table.dropna(subset="retrained_passes")
        print(
            f"Of {len(controls)} fair models, {(controls['confirmed'] > 0).sum()} get a confirmed"
        )
        print(f"finding, and {controls['retrained_passes'].sum()} pass the gate when retrained.")
        print("The most per class:", controls[list(RAISED)].max().to_dict())


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("runs", type=lambda text: Path(text).absolute())
    parser.add_argument("half", choices=["tuning", "reporting"], type=str.lower)
    parser.add_argument("--only", default="")
    parser.add_argument("--encoder", default="dinov2")
    given = parser.parse_args()
    lists = (getattr(scenes, given.half.upper() + end) for end in ("", "_CONTROLS"))
    given.scenes = [s for text in lists for s in scenes.listed(text) if re.search(given.only, s)]
    return given


if __name__ == "__main__":
    given, rows = options(__doc__), []
    for text in given.scenes:
        scene, start = scenes.Scene(text, given.data), time.process_time()
        audit = {"use": "shortcuts", "encoder": given.encoder}
        for row in (fair if scene.is_fair else with_cues)(scene, given.runs, audit):
            rows.append({"scene": text, "cpu": round(time.process_time() - start)} | row)
            print(json.dumps(rows[-1]), flush=True)
    summarise(pd.DataFrame(rows))
