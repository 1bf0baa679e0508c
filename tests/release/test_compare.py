import pytest
import torch
from safetensors.torch import save_file
from scipy import stats

import xaibench
from support import cli, model_entry, save_image, write_spec

NET = """
from torch import nn
def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
"""


def run_with_threshold(folder, threshold, name, steps=4):
    """A model that says "light" above a threshold."""
    state = {
        "2.weight": torch.tensor([[0.0] * 3, [1.0] * 3]),
        "2.bias": torch.tensor([3 * threshold, 0]),
    }
    save_file(state, folder / "net.safetensors")
    model = model_entry(
        id=name, factory="net.py:build", args={}, weights="net.safetensors", mean=0, std=1
    )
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

    def finding_in(*classes):
        found = [
            {"kind": "shortcut", "verdict": "confirmed", "model": "net", "class": c, "summary": c}
            for c in classes
        ]
        section = {"id": "shortcuts", "status": "ok", "findings": found}
        return xaibench.contracts.Run(run.folder, run.index | {"sections": [section]}, run.load)

    assert xaibench.compare(finding_in("a", "b"), finding_in("b", "c")).statements[-3:] == [
        "Confirmed only in A: a",
        "Confirmed only in B: c",
        "Confirmed in A, and now in B: b",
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
