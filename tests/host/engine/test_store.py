"""What the store keeps, how much disk that takes, and `clean`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import xaibench
from support import cli, model_entry, write_spec
from xaibench.engine import estimate
from xaibench.engine.setup import set_up


def stored_bytes(folder):
    return sum(file.stat().st_size for file in Path(folder, "store").rglob("*") if file.is_file())


def test_coarse_maps_are_stored_coarse_and_check_knows_their_size(tmp_path):
    explainers = [{"use": "occlusion", "patch": 64, "stride": 48}, "gradient"]
    sections = {"models": [model_entry(size=(192, 192))], "explainers": explainers}
    spec = write_spec(tmp_path, **sections)
    expected = estimate.estimate(set_up(spec), tmp_path / "out").set_index("step")["bytes"]
    run = xaibench.run(spec, "out")
    assert run.attribution("net", "occlusion", "a/0.png").values.shape == (1, 192, 192)
    assert expected["occlusion"] < 6 * 192 * 192 / 4
    assert expected["gradient"] == pytest.approx(6 * 12 * 192 * 192, rel=0.01)
    assert stored_bytes("out") == pytest.approx(expected.sum(), rel=0.05)
    assert estimate.missing_jobs(set_up(spec), tmp_path / "out") == []


def test_a_run_that_will_not_fit_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "free_space", lambda folder: 2_000_000)
    sections = {"models": [model_entry(size=(192, 192))]}
    result = cli("run", write_spec(tmp_path, explainers=["gradient"], **sections), "--out", "out")
    assert (result.exit_code, "gradient takes 2.7 MB" in result.output) == (2, True)
    assert not Path("out/store").exists()
    coarse = [{"use": "occlusion", "patch": 64, "stride": 48}]
    assert not xaibench.run(write_spec(tmp_path, explainers=coarse, **sections), "out").failures


def test_clean_drops_just_what_the_last_run_did_not_use(tmp_path):
    dataset = {"use": "synthetic", "per_class": 5, "size": 32}
    sections = {"dataset": dataset, "metrics": [{"use": "faithfulness-gap", "steps": 2}]}

    def rows_after(explainers, epochs=2):
        models = [model_entry(4, train={"use": "head", "epochs": epochs})]
        spec = write_spec(tmp_path, models=models, explainers=explainers, **sections)
        xaibench.run(spec, "out")
        return rows()

    def rows():
        with closing(sqlite3.connect("out/store/results.sqlite")) as store:
            return {key for (key,) in store.execute("SELECT key FROM results")}

    needed = rows_after(["edges"])
    assert rows_after(["edges", "gradient"]) > needed
    rows_after(["edges"])
    assert "Dropped 16 results" in cli("clean", "out").output
    assert rows() == needed == rows_after(["edges"])
    assert all(
        file.name.partition(".")[0] in needed for file in Path("out/store").glob("arrays/*/*")
    )


def test_a_changed_digit_in_the_store_is_noticed(tmp_path):
    spec = write_spec(tmp_path, explainers=["edges"], metrics=["entropy"])
    before = xaibench.run(spec, "out")
    with closing(sqlite3.connect("out/store/results.sqlite")) as store, store:
        change = (json.dumps({"value": 1.5}), before.index["scores"][0]["key"])
        store.execute("UPDATE results SET value = ? WHERE key = ?", change)
        assert store.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    after = xaibench.run(spec, "out")
    assert after.scores.equals(before.scores)
    assert after.manifest["computed"] == 1
