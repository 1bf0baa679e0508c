"""After any fault, a rerun gives the scores of an undisturbed run."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import xaibench
from host.engine.running import reference_run
from support import cli, model_entry, write_plugin, write_spec
from xaibench.engine import store
from xaibench.engine.folder import claimed

FAULTY = """
    import os, pathlib, time

    class Shaky(xaibench.Explainer):
        name = "shaky"
        def explain(self, case):
            with open("calls.log", "a") as calls:
                print(case.name, file=calls)
            fault = os.environ.get("FAULT") if case.name == "b/0.png" else None
            time.sleep(60 if fault == "hangs" else float(os.environ.get("PAUSE", 0)))
            values = case.model.gradient(case.image[None], case.target)[0].abs()
            if fault == "raises":
                raise ValueError("on purpose")
            if fault == "exits":
                raise SystemExit
            if fault == "scribbles":
                case.image.zero_()
                case.model.module.network[0].weight.data.zero_()
            return {"shape": values[:2], "nan": values / 0 * 0, "none": None}.get(fault, values)

    class Scribbler(xaibench.Metric):
        name = "scribbler"
        better = "higher"
        def score(self, case, attribution):
            logits = case.model.module(case.image[None]).detach()
            total = float(case.image.sum() + attribution.values.sum() + logits.sum())
            case.image.zero_(), attribution.values.zero_(), attribution.heat.zero_()
            faulty = os.environ.get("FAULT") == "nan score" and case.name == "b/0.png"
            return float("nan") if faulty else total
"""


def faulty_spec(folder, **sections):
    plugin = write_plugin(folder / "faulty.py", FAULTY, "Shaky", "Scribbler")
    metrics = ["scribbler", "hoyer", {"use": "deletion", "steps": 4}]
    return write_spec(
        folder, explainers=["shaky", "edges"], metrics=metrics, plugins=[plugin], **sections
    )


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The scores of `faulty_spec` without a fault: with all its metrics, and with hoyer alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("undisturbed"))
        patch.setattr(sys, "path", list(sys.path))
        spec = faulty_spec(folder)
        alone = reference_run(spec, "alone", overrides=["metrics=[hoyer]"])
        return {"all": reference_run(spec, "all").scores, "hoyer": alone.scores}


def assert_resumes_to(expected, spec):
    resumed = xaibench.run(spec, "out")
    assert set(expected["status"]) == {"ok"}
    pd.testing.assert_frame_equal(resumed.scores, expected, rtol=1e-5)
    assert json.loads(Path("out/manifest.json").read_text())["complete"]
    return resumed


@pytest.mark.parametrize(
    ("fault", "status", "count", "note"),
    [
        ("raises", "failed", 3, "ValueError: on purpose"),
        ("exits", "failed", 3, "SystemExit"),
        ("shape", "failed", 3, "its shape is (2, 24, 24)"),
        ("none", "failed", 3, "not NoneType"),
        ("nan", "undefined", 3, "NaN"),
        ("nan score", "failed", 2, "returned nan"),
        ("scribbles", "ok", 0, ""),
    ],
)
def test_a_faulty_plugin_spoils_its_own_rows_and_is_tried_again(
    tmp_path, monkeypatch, undisturbed, fault, status, count, note
):
    spec = faulty_spec(tmp_path)
    monkeypatch.setenv("FAULT", fault)
    assert cli("run", spec, "--out", "out").exit_code == (status == "failed")
    spoiled = xaibench.open_run("out").scores.query("status != 'ok'")
    assert spoiled[["image", "status"]].values.tolist() == [["b/0.png", status]] * count
    assert all(note in text for text in spoiled["note"])
    assert spoiled["value"].isna().all()
    monkeypatch.delenv("FAULT")
    scores = assert_resumes_to(undisturbed["all"], spec).scores.query("metric == 'hoyer'")
    assert scores["value"].tolist() == undisturbed["hoyer"]["value"].tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_twenty_kills_in_a_row_lose_nothing_and_repeat_only_the_work_in_flight(tmp_path):
    spec = faulty_spec(
        tmp_path,
        dataset={"use": "synthetic", "per_class": 30, "size": 32},
        models=[model_entry(4, train={"use": "full", "epochs": 6})],
        analyses=["ranking"],
        split={"keep_groups": False},
    )
    # "net: " is whichever of training, predicting and explaining comes next.
    steps = ["Reading", *["net: "] * 4, *["explaining"] * 11, *["Analysis"] * 2, *["Writing"] * 2]
    script = Path(__file__).with_name("kill_repeatedly.py")
    subprocess.run(
        [sys.executable, script, spec, "out", *steps],
        check=True,
        env=os.environ | {"PAUSE": "0.06"},
    )
    calls = Path("calls.log").read_text().split()
    assert len(set(calls)) == 24
    assert len(calls) <= 24 + 15
    expected = reference_run(spec, "undisturbed").scores
    assert assert_resumes_to(expected, spec).manifest["computed"] == 0


def test_ctrl_c_ends_promptly_and_says_how_to_resume(tmp_path, undisturbed):
    spec, log = faulty_spec(tmp_path), Path("calls.log")
    log.touch()
    command = [sys.executable, "-m", "xaibench", "run", spec, "--out", "out"]

    def default_interrupt():  # a background job inherits "ignore"
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command,
        env=os.environ | {"FAULT": "hangs"},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=default_interrupt,
    ) as process:
        while "b/0.png" not in log.read_text() and process.poll() is None:
            time.sleep(0.05)
        second = cli("run", spec, "--out", "out")
        process.send_signal(signal.SIGINT)
        message = process.communicate()[1]
    assert (second.exit_code, "Another run is using" in second.output) == (2, True)
    assert process.returncode == 130
    assert "run the same command again" in message
    assert "Traceback" not in message
    assert log.read_text().split() == ["a/0.png", "a/1.png", "b/0.png"]
    assert "unfinished" in cli("report", "out").output
    assert assert_resumes_to(undisturbed["all"], spec).manifest["computed"] == 4 * 8


@pytest.mark.parametrize("room", [1, 5, 14, 17])
def test_a_full_disk_ends_the_run_with_a_message(tmp_path, monkeypatch, undisturbed, room):
    spec, write, writes = faulty_spec(tmp_path), Path.write_bytes, []

    def until_full(path, content):
        writes.append(path)
        if len(writes) <= room:
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", until_full)
        result = cli("run", spec, "--out", "out")
    assert result.exit_code == 1
    assert "No space left on device" in result.output
    assert_resumes_to(undisturbed["all"], spec)


def test_a_full_database_is_not_blamed_on_a_plugin(tmp_path, monkeypatch, undisturbed):
    spec = faulty_spec(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(store, "_SCHEMA", store._SCHEMA + "; PRAGMA max_page_count = 5")
        result = cli("run", spec, "--out", "out")
    assert result.exit_code == 1
    assert "disk is full" in result.output
    assert_resumes_to(undisturbed["all"], spec)


def test_a_failed_model_or_analysis_leaves_the_others(tmp_path):
    source = (
        "class Bad(xaibench.Analysis):\n name = 'bad'\n def analyse(self, evidence): yield 1 / 0"
    )
    diverging = model_entry(id="wild", train={"use": "full", "learning_rate": 1e30, "batch": 1})
    spec = write_spec(
        tmp_path,
        models=[diverging, model_entry()],
        analyses=["bad", "classification"],
        plugins=[write_plugin(tmp_path / "bad.py", source, analyses="Bad")],
    )
    run = xaibench.run(spec)
    assert [failure.partition(":")[0] for failure in run.failures] == [
        "The model wild failed",
        "The analysis bad failed",
    ]
    assert run.tables["classification"]["model"].tolist() == ["net"]


def test_a_failed_report_costs_no_result_and_leaves_no_stale_page(tmp_path, monkeypatch):
    spec = write_spec(tmp_path, explainers=["edges"], metrics=["hoyer"])
    xaibench.run(spec, "out")
    monkeypatch.setattr("xaibench.engine.interim._LEAST_WAIT", 0)
    monkeypatch.setattr("xaibench_standard.report.page.render", lambda *_: 1 / 0)
    run = xaibench.run(spec, "out", overrides=["explainers=[centre]"])
    assert run.failures == ["The report can't be written: ZeroDivisionError: division by zero"]
    assert pd.read_csv("out/scores.csv")["explainer"].tolist() == ["centre"] * 6
    assert not Path("out/report.html").exists()
    assert cli("report", "out").exit_code == 2


def test_a_newer_format_is_refused_by_name_and_a_held_folder_at_once(tmp_path):
    spec = write_spec(tmp_path)
    manifest = xaibench.run(spec, "out").folder / "manifest.json"
    with claimed(manifest.parent), pytest.raises(xaibench.InputError, match="Another run"):
        xaibench.run(spec, "out")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    for command in (["report", "out"], ["run", spec, "--out", "out"]):
        result = cli(*command)
        assert (result.exit_code, "format version 99" in result.output) == (2, True)
