"""Answers first, `--budget` and `sample: auto`. The clock is one that the explainer winds."""

import time
from pathlib import Path

import pandas as pd
import pytest

import xaibench
from support import cli, photo_folder, write_plugin, write_spec
from xaibench.engine import budget

PLUGIN = """
import pathlib

def log(text):
    with open("log", "a") as file:
        print(text, file=file)

class Graded(xaibench.Explainer):
    name = "graded"
    grade: float = 0
    spread: float = 0.01
    def explain(self, case):
        log(f"map {self.grade}")
        for report in pathlib.Path().glob("out/report.html"):
            pathlib.Path("seen.html").write_bytes(report.read_bytes())
        draw = float(case.image.flatten()[int(self.grade * 10)]) * 255 * 7919 % 1
        return torch.full((2, 2), self.grade + self.spread * draw) + torch.eye(2) / 1000

class Blind(Graded):
    name, control = "blind", True

class Level(xaibench.Metric):
    name, better, category = "level", "higher", "faithfulness"
    def score(self, case, attribution):
        return float(attribution.values.mean())

class Slow(xaibench.Analysis):
    name, standalone = "slow", True
    steps: int = 1
    def analyse(self, evidence):
        for step in range(self.steps):
            log("analysis")
            evidence.photos.progress("thinking", step, self.steps)
        yield xaibench.Text("An early answer.", headline=True)

class Later(xaibench.Analysis):
    name = "later"
    def analyse(self, evidence):
        yield xaibench.Text(f"{len(evidence.findings)} findings")
"""


def logged():
    return Path("log").read_text().splitlines() if Path("log").exists() else []


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """Each line of the log takes a minute."""
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 60 * len(logged()))
    photo_folder(tmp_path / "photos", per_class=10)
    plugin = write_plugin(tmp_path / "mine.py", PLUGIN, "Graded, Blind", "Level", "Slow, Later")
    usual = {"plugins": [plugin], "explainers": ["graded"], "metrics": ["level"]}
    return lambda **sections: write_spec(tmp_path, **usual | sections)


def test_an_analysis_without_maps_comes_first_and_is_readable_while_the_run_goes_on(spec):
    run = xaibench.run(spec(analyses=["ranking", "slow"], sample={"total": 3}), "out")
    assert logged() == ["analysis", *["map 0"] * 3]
    assert [section["id"] for section in run.index["sections"]] == ["ranking", "slow"]
    assert "An early answer." in (seen := Path("seen.html").read_text())
    assert "The run has not ended" in seen
    assert "predictions.csv" not in seen  # which isn't written yet
    assert "The run has not ended" not in Path("out/report.html").read_text()


def test_a_budget_gives_an_even_sample_fails_a_gate_and_a_later_run_equals_a_fresh_one(spec):
    path = spec(require=[{"metric": "level", "min": -1}])
    short = xaibench.run(path, "out", budget="14m")
    assert short.scores["label"].value_counts().tolist() == [4, 4, 4]
    assert "the maps of some photos" in short.index["unfinished"]
    assert ["budget" in failure for failure in short.failures] == [True]
    assert cli("clean", "out").exit_code == 2
    whole = xaibench.run(path, "out", budget="2h")
    assert (len(logged()), whole.failures, "unfinished" in whole.index) == (30, [], False)
    pd.testing.assert_frame_equal(whole.scores, xaibench.run(path, "fresh").scores)


def test_a_budget_ends_an_analysis_and_withholds_what_rests_on_it(spec):
    path = spec(explainers=[], metrics=[], analyses=[{"use": "slow", "steps": 9}, "later"])
    short = xaibench.run(path, "out", budget=200)
    assert len(logged()) == 4
    assert [section["status"] for section in short.index["sections"]] == ["missing"] * 2
    assert not short.failures
    assert [one["status"] for one in xaibench.run(path, "out").index["sections"]] == ["ok"] * 2


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10 min", 600), ("1h30m", 5400)])
def test_durations(text, seconds):
    assert budget.Budget(text).left == pytest.approx(seconds, abs=5)


@pytest.mark.parametrize("text", ["10", "0m", "soon", "-5m"])
def test_a_budget_that_is_no_duration_is_refused(spec, text):
    refused = cli("run", spec(), "--budget", text)
    assert (refused.exit_code, "such as 90s" in refused.stderr) == (2, True)


def test_piped_progress_has_counts(spec):
    said = cli("run", spec(sample={"total": 6})).stderr
    assert "net: explaining: 4 of 6" in said


def graded(*grades, **more):
    entries = [{"use": "graded", "id": f"g{n}", "grade": g} | more for n, g in enumerate(grades)]
    return {"explainers": [*entries, "blind"], "analyses": ["ranking"], "sample": "auto"}


def best(run):
    return next(f for f in run.findings if f["kind"] == "best-explainer")["details"]["explainers"]


def test_auto_stops_once_the_ranking_has_decided_and_a_given_sample_is_computed_in_full(spec):
    run = xaibench.run(path := spec(**graded(2, 1)), "out")
    assert (best(run), run.images["explained"].sum()) == (["g0"], 12)
    assert xaibench.run(path, "out").manifest["computed"] == 0
    assert len(xaibench.run(path, "out", overrides=["sample.total=20"]).maps) == 60


def test_auto_goes_on_without_the_explainers_that_have_lost(spec, monkeypatch):
    from xaibench_standard.analyses.ranking import stopping

    def undecided(decision):
        return ["g0", "blind"] if decision.overall.group_count < 24 else []

    monkeypatch.setattr(stopping, "undecided", undecided)
    run = xaibench.run(spec(**graded(2, 1)), "out")
    assert run.maps["explainer"].value_counts().to_dict() == {"g0": 24, "blind": 24, "g1": 12}
    assert best(run) == ["g0"]
    assert not [one for one in run.findings if one["kind"] == "no-better-than-control"]
