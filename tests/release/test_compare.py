import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from scipy import stats

import xaibench
from parts import detector, inspected_parts, scores
from support import cli, model_entry, save_image, write_spec

NET = """
from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
"""


def lighter_than(threshold, **changes):
    """A model that says "light" above a threshold."""
    state = {
        "2.weight": torch.tensor([[0.0] * 3, [1.0] * 3]),
        "2.bias": torch.tensor([3 * threshold, 0]),
    }
    save_file(state, "net.safetensors")
    entry = model_entry(factory="net.py:build", args={}, weights="net.safetensors", mean=0, std=1)
    return entry | changes


def run_with_threshold(folder, threshold, name, steps=4):
    model = lighter_than(threshold, id=name)
    metrics = [{"use": "deletion", "steps": steps}, {"use": "insertion", "steps": 4}]
    return xaibench.run(
        write_spec(folder, models=[model], explainers=["random"], metrics=metrics, target="label"),
        name,
    )


def test_two_versions_of_a_model_are_paired_by_photo(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    for level in range(20):
        save_image(
            tmp_path / "photos" / ("dark" if level < 10 else "light") / f"{level}.png",
            torch.full((3, 24, 24), level / 20),
        )
    old, new = (
        run_with_threshold(tmp_path, 0.125, "old"),
        run_with_threshold(tmp_path, 0.525, "new", steps=5),
    )
    result = xaibench.compare("old", "new")
    p = stats.binomtest(7, 8).pvalue
    assert (
        f"Accuracy goes from 65.0% to 95.0%: B fixes 7 and breaks 1, "
        f"which chance can explain (p = {p:.2g})." in result.statements
    )
    assert "Settings differ for deletion, which is left out." in result.statements
    assert result.changed["image"].tolist() == [
        "light/10.png",
        *(f"dark/{n}.png" for n in range(3, 10)),
    ]
    (row,) = result.scores.itertuples()
    before, after = (run.scores.query("metric == 'insertion'")["value"] for run in (old, new))
    assert (row.low, row.high) == pytest.approx(
        stats.ttest_rel(after, before).confidence_interval()
    )
    assert "B fixes 7" in cli("compare", "old", "new").stdout
    assert "0 of 20 photos" in cli("compare", "old", "old").stdout


def test_a_finding_is_said_to_be_gone_new_or_still_there(tmp_path):
    run = xaibench.run(write_spec(tmp_path))

    def finding_in(*columns):
        found = [
            {"kind": "confounder", "verdict": "suspected", "model": "net", "summary": column}
            | {"details": {"column": column}}
            for column in columns
        ]
        section = {"id": "slices", "status": "failed", "findings": found}
        return xaibench.contracts.Run(run.folder, run.index | {"sections": [section]}, run.load)

    assert xaibench.compare(finding_in("a", "b"), finding_in("b", "c")).statements[-3:] == [
        "Suspected only in A: a",
        "Suspected only in B: c",
        "Suspected in B (A had it too): b",
    ]


@pytest.mark.parametrize("swapped", [False, True])
def test_no_model_is_ahead_if_photos_and_groups_disagree(tmp_path, swapped):
    run = xaibench.run(write_spec(tmp_path))
    images = [{"image": str(n), "group": "lot" if n >= 8 else None} for n in range(20)]

    def right_on(numbers):
        rows = [
            {"model": "net", "image": str(n), "label": "a", "predicted": "ba"[n in numbers]}
            | {"correct": n in numbers}
            for n in range(20)
        ]
        return xaibench.contracts.Run(
            run.folder, run.index | {"images": images, "predictions": rows}, run.load
        )

    runs = [right_on(range(8, 20)), right_on(range(8))]
    said = " ".join(xaibench.compare(*(reversed(runs) if swapped else runs)).statements)
    assert "neither is shown to be ahead" in said


def test_a_loss_in_one_slice_fails_the_comparison_though_accuracy_is_the_same(tmp_path):
    number = np.arange(80)
    labels, camera = np.where(number % 2, "ok", "defect"), np.where(number < 40, "old", "new")
    table = pd.DataFrame({"label": labels, "camera": camera})
    table["score"] = scores(labels, number >= 16)
    table["second_score"] = scores(labels, number < 64)
    spec = {"dataset": inspected_parts(tmp_path, table)}
    slices = {"use": "slices", "properties": [], "search": False}
    xaibench.run(spec | {"models": [detector()], "analyses": [slices]}, "a")
    xaibench.run(spec | {"models": [detector(channel=1, threshold=0.4)]}, "b")
    result = cli("compare", "a", "b", "--json", "--fail-if-worse")
    said = json.loads(result.stdout)
    assert result.exit_code == 1
    p = 6 * stats.binomtest(0, 16).pvalue  # two slices, each whole and in two classes
    assert said["worse"][0] == (
        f"Accuracy where camera = new falls from 100.0% to 60.0% (40 photos, p = {p:.2g})."
    )
    assert "The threshold goes from the default to 0.4." in said["statements"]
    assert len(said["changed"]) == len(pd.read_csv("a-vs-b.csv")) == 32
    assert cli("compare", "a", "b").exit_code == 0
    assert cli("compare", "b", "b", "--fail-if-worse").exit_code == 0


def test_a_model_with_less_room_for_drift_is_worse_though_no_prediction_changes(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    for number in range(24):
        label, shade = [("dark", 0.3), ("light", 0.7)][number % 2]
        save_image(tmp_path / f"photos/{label}/{number}.png", shade + 0.02 * torch.randn(3, 24, 24))
    stress = [{"use": "stress", "conditions": ["exposure", "shift"]}]
    for name, threshold in (("central", 0.5), ("close", 0.68)):
        xaibench.run(write_spec(tmp_path, models=[lighter_than(threshold)], analyses=stress), name)
    result = xaibench.compare("central", "close")
    assert result.changed.empty
    (worse,) = result.worse
    assert worse.startswith("B bears exposure worse")
    assert "the light photos change by +100 points, and by +0 for A" in worse
    assert "Under mild stress, there is no clear change for shift." in result.statements
    assert not xaibench.compare("close", "central").worse
