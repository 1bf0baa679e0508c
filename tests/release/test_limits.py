"""A limit is met only by what was measured, and its message says how to narrow it."""

import re

import pytest
import yaml

import xaibench
from support import photo_folder, write_plugin, write_spec

PLUGIN = """
class Partial(xaibench.Metric):
    name = "partial"
    better = "higher"
    bounds = (0, 1)
    def score(self, case, attribution):
        if case.name.startswith("c/"):
            raise xaibench.Undefined("nothing to find")
        return float(case.name != "a/0.png")

class Review(xaibench.Analysis):
    name = "review"
    findings = ("smudge", "glare")
    def analyse(self, evidence):
        yield xaibench.Finding("smudge", "suspected", "Perhaps.", label="a")
        yield xaibench.Finding("smudge", "cleared", "No.", label="b")
        yield xaibench.contracts.Gap("glare", "too dark", "Add light", classes=["b"])
"""


def verdicts(folder, *limits, **sections):
    run = xaibench.run(write_spec(folder, require=list(limits), **sections))
    return [(verdict["met"], verdict["summary"]) for verdict in run.index["requirements"]]


def advice(summary):
    """The keys that a message suggests."""
    return yaml.safe_load("\n".join(re.findall(r"`(\w+: [^`]+)`", summary)))


@pytest.fixture
def plugin(tmp_path):
    return [write_plugin(tmp_path / "own.py", PLUGIN, metrics="Partial", analyses="Review")]


def test_two_percent_may_be_skipped_and_more_only_on_purpose(tmp_path):
    photos = photo_folder(tmp_path / "photos", "ab", per_class=25)
    (photos / "c").mkdir()
    (photos / "b/1.png").rename(photos / "c/0.png")
    (photos / "a/0.png").write_text("no photo")
    assert verdicts(tmp_path, {"accuracy": 0})[0][0]
    (photos / "a/1.png").write_text("no photo")
    ((met, summary),) = verdicts(tmp_path, {"accuracy": 0})
    assert not met
    assert "2 of 50 photos were skipped" in summary
    assert advice(summary) == {"max_unmeasured": 0.04}
    assert verdicts(tmp_path, {"accuracy": 0} | advice(summary))[0][0]


def test_a_skipped_class_misses_however_small_its_share(tmp_path):
    for path in photo_folder(tmp_path / "photos").glob("c/*"):
        path.write_text("no photo")
    lenient = {"accuracy": 0, "max_unmeasured": 1}
    missed, narrowed = verdicts(tmp_path, lenient, {"accuracy": 0, "skip_classes": "c"})
    assert (missed[0], advice(missed[1]), narrowed[0]) == (False, {"skip_classes": ["c"]}, True)


def test_photos_without_a_score_miss_unless_they_are_left_out_on_purpose(tmp_path, plugin):
    limit = {"metric": "partial", "min": 0.75}
    sections = {"plugins": plugin, "explainers": ["gradient"], "metrics": ["partial"]}
    missed, narrowed = verdicts(tmp_path, limit, limit | {"skip_classes": ["c"]}, **sections)
    assert (missed[0], narrowed[0]) == (False, True)
    assert "2 of 6 photos gave no score" in missed[1]
    # Student's interval of 0, 1, 1, 1 is −0.05 to 1.55.
    summary = xaibench.open_run("runs/spec").summary()
    assert summary[["low", "mean", "high"]].values.tolist() == [[0, 0.75, 1]]
    assert verdicts(tmp_path, limit, sample={"skip_classes": "C"}, **sections)[0][0]


def test_suspected_findings_count_and_a_gap_misses_only_its_kind(tmp_path, plugin):
    limits = [
        {"findings": "smudge"},
        {"findings": "smudge", "max": 1},
        {"findings": "glare"},
        {"findings": "glare", "skip_classes": "b"},
    ]
    found = verdicts(tmp_path, *limits, plugins=plugin, analyses=["review"])
    assert [met for met, _ in found] == [False, True, False, True]
    assert "b: too dark. Add light" in found[2][1]
