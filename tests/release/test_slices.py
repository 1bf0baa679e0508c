import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import xaibench
from parts import detector, inspected_parts, scores
from support import cli, write_spec
from xaibench_release.slices import clusters, confounders
from xaibench_release.slices.columns import categories, metadata_table, slices_of
from xaibench_release.slices.excess import excess_p
from xaibench_release.slices.outcomes import Outcomes
from xaibench_release.slices.weakness import slice_tests, weak_among

SLICES = {"use": "slices", "encoder": "colour-texture"}


def outcomes(labels, right, **columns):
    names = [str(n) for n in range(len(labels))]
    rows = pd.DataFrame({"image": names, "label": labels, "correct": right, "group": names})
    other = rows["label"].map({"defect": "ok", "ok": "defect"})
    rows = rows.assign(predicted=rows["label"].where(rows["correct"], other), confidence=0.9)
    return Outcomes(rows.assign(**columns))


def weak_by(values, results, origin="column"):
    table = pd.DataFrame({"x": list(map(str, values))}, index=results.rows["image"])
    return weak_among(list(slice_tests(slices_of(table, origin), results)), 0.05)


def test_one_stratum_is_fishers_test_and_copies_count_once():
    hits = np.repeat([True, False, True, False], [6, 6, 5, 43])
    inside, zeros = np.arange(60) < 12, np.zeros(60, int)
    expected = stats.fisher_exact([[6, 6], [5, 43]], alternative="greater").pvalue
    assert excess_p(hits, inside, zeros, np.arange(60)) == pytest.approx(expected)
    copied = [np.repeat(one, 20) for one in (hits, inside, zeros, np.arange(60))]
    assert expected / 5 < excess_p(*copied) < expected


def test_a_slice_is_not_weak_for_holding_the_harder_class():
    labels = np.repeat(["defect", "ok", "defect", "ok"], [180, 20, 20, 180])
    right = np.where(labels == "defect", np.arange(400) % 2 == 0, True)
    assert not weak_by(np.arange(400) < 200, outcomes(labels, right))


def test_a_column_that_runs_through_all_lots_is_judged_on_their_photos():
    random, labels = np.random.default_rng(0), np.tile(["defect", "ok"], 400)
    camera = np.arange(800) // 2 % 2
    right = random.random(800) > np.where(camera, 0.4, 0.1)
    (weak,) = weak_by(camera, outcomes(labels, right, group=np.arange(800) // 80))
    assert (weak.slice.value, weak.gap) == ("1", pytest.approx(0.3, abs=0.06))
    # One bad part that was photographed forty times shows nothing about its camera.
    groups = np.maximum(np.arange(800), 39)
    right = (groups > 39) & (random.random(800) > 0.1)
    assert not weak_by(np.arange(800) < 45, outcomes(labels, right, group=groups))


def test_photos_that_look_like_the_other_class_are_no_weak_group():
    random, labels = np.random.default_rng(0), np.tile(["defect", "ok"], 300)
    score = random.normal(np.where(labels == "defect", 1, -1))
    right, confidence = (score > 0) == (labels == "defect"), 1 / (1 + np.exp(-2 * abs(score)))
    results = outcomes(labels, right, confidence=confidence)
    features = np.column_stack([score.clip(0), -score.clip(max=0), random.normal(0, 0.2, (600, 6))])
    assert not weak_among(clusters.proposed_clusters(results, [features], 0), 0.05)


def test_dark_defects_that_all_escape_are_weak_though_every_dark_photo_passes():
    """The model goes by brightness, so no other photo with that prediction is there to compare."""
    labels = np.repeat(["ok", "defect", "defect"], [90, 10, 200])
    place = np.arange(300)
    weak = weak_by(place, outcomes(labels, (place < 90) | (place >= 100)), "property")
    assert [(one.slice.value, one.label, one.own.value) for one in weak] == [
        ("0 to 99", "defect", 0)
    ]


def test_numbers_and_dates_are_cut_into_ranges_and_row_numbers_dropped():
    items = {
        str(n): xaibench.Item(
            str(n),
            metadata={"row": str(n), "day": f"2024-03-{n + 1:02}", "mm": f"{n},5", "line": "1"},
        )
        for n in range(30)
    }
    table = metadata_table(items)
    assert list(table) == ["day", "mm"]
    assert categories(table["mm"].replace("3,5", "NA")).nunique() == 4
    assert categories(table["day"])["12"] == "2024-03-11 to 2024-03-20"
    assert [one.value for one in slices_of(table[["mm"]])] == [
        "0,5 to 9,5",
        "10,5 to 19,5",
        "20,5 to 29,5",
    ]


def test_many_small_lots_of_one_class_each_are_a_confounder_and_mixed_ones_are_not():
    labels, names = np.repeat(["defect", "ok"], 90), list(map(str, range(180)))
    lots = np.char.add("lot ", (np.arange(180) // 3).astype(str))
    table = pd.DataFrame({"pure": lots, "mixed": np.random.default_rng(0).permutation(lots)}, names)
    photos = pd.DataFrame({"label": labels, "group": names, "part": "training"}, names)
    assert list(confounders.confounders(confounders.associations(table, photos))) == ["pure"]


@pytest.mark.usefixtures("all_bundles")
def test_a_weak_cell_type_is_found_and_misses_the_worst_slice_limits(tmp_path):
    table = pd.DataFrame(
        {"label": np.tile(["defect", "ok"], 60), "cell <type>": np.repeat(["mono", "poly"], 60)}
    )
    escapes = table.index.isin([0, *range(60, 96, 2)])
    table["score"] = scores(table["label"], ~escapes & (table.index != 1))
    limit = {"recall": 0.6, "class": "defect"}
    spec = write_spec(
        tmp_path,
        dataset=inspected_parts(tmp_path, table),
        models=[detector()],
        analyses=[SLICES | {"properties": []}],
        require=[limit, limit | {"slice": "worst"}, {"precision": 0.8}, {"findings": "weak-slice"}],
    )
    assert cli("run", spec).exit_code == 1
    run = xaibench.open_run("runs/spec")
    (finding,) = run.findings
    assert (finding["class"], finding["details"]["value"]) == ("defect", "poly")
    assert finding["effect"] == pytest.approx(29 / 30 - 12 / 30)
    by_class = run.tables["slices"].dropna(subset="class")
    assert by_class["accuracy"].tolist() == pytest.approx([29 / 30, 29 / 30, 12 / 30, 1])

    results = json.loads((run.folder / "requirements.json").read_text())
    assert [one["met"] for one in results] == [True, False, False, False]
    pair = run.predictions["label"], run.predictions["predicted"]
    expected = [41 / 60, 12 / 30, metrics.precision_score(*pair, average=None).min(), 1]
    assert [one["details"]["value"] for one in results] == pytest.approx(expected)
    (suite,) = ElementTree.parse(run.folder / "junit.xml").getroot()
    failures = [case.find("failure") for case in suite]
    assert [one is None for one in failures] == [True, False, False, False, True]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("5", "3", "0")
    assert "cell <type> = poly" in failures[1].get("message")
    assert finding["summary"] in failures[3].text

    # The table's columns need no analysis, and a folder keeps no result of a limit that is gone.
    for slicing in ("worst", "cell <type>"):
        limits = json.dumps([limit | {"slice": slicing}])
        plain = xaibench.run(spec, overrides=["analyses=[]", f"require={limits}"])
        assert plain.index["requirements"][0]["details"]["value"] == pytest.approx(12 / 30)
    xaibench.run(spec, overrides=["analyses=[]", "require=[]"])
    assert not (run.folder / "junit.xml").exists()


@pytest.mark.usefixtures("drawn_figures", "all_bundles")
def test_a_weak_group_is_found_by_its_look_and_measured_on_one_half(tmp_path):
    random, labels = np.random.default_rng(0), np.tile(["defect", "ok"], 100)
    is_blue = np.arange(200) < 50
    right = random.random(200) > np.where(is_blue, 0.7, 0.03)
    table = pd.DataFrame({"label": labels, "score": scores(labels, right), "tint": 50 * is_blue})
    spec = {"dataset": inspected_parts(tmp_path, table), "models": [detector()]}
    limits = [{"accuracy": 0.5, "slice": "worst"}, {"findings": "confounder"}]
    run = xaibench.run(spec | {"analyses": [SLICES | {"properties": []}], "require": limits})
    (finding,) = run.findings
    assert 15 <= len(finding["images"]) <= 35
    assert max(finding["images"]) < "photos/050.png"
    worst, unmeasured = run.index["requirements"]
    assert worst["details"]["value"] == finding["details"]["accuracy"] < 0.5
    assert not unmeasured["met"]
    assert (run.folder / "figures/slices/net-weak.jpg").is_file()


@pytest.mark.parametrize("unusual", [0, 6])
@pytest.mark.usefixtures("all_bundles")
def test_a_model_that_reads_the_cell_type_misses_the_gate(tmp_path, unusual):
    labels = np.repeat(["defect", "ok"], 30)
    usual = np.tile(np.arange(30) >= unusual, 2)
    table = pd.DataFrame({"label": labels, "score": scores(labels, usual)})
    table["cell_type"] = np.where(table["score"] > 0, "mono", "poly")
    table["defect_grade"] = np.where(labels == "defect", "2", "0")
    spec = {"dataset": inspected_parts(tmp_path, table), "models": [detector()]}
    spec["require"] = [{"findings": "confounder"}]
    run = xaibench.run(spec | {"analyses": [SLICES]})
    (finding,) = (one for one in run.findings if one["kind"] == "confounder")
    details = finding["details"]
    assert (details["column"], bool(run.failures)) == ("cell_type", True)
    if unusual:
        figures = [details[name]["value"] for name in ("agree", "disagree", "balanced")]
        assert (finding["verdict"], figures) == ("confirmed", [1, 0, 0.5])
    else:
        assert (finding["verdict"], "balanced" in details) == ("suspected", False)
        assert "could come from cell_type alone" in finding["summary"]
        accepting = SLICES | {"accepted": finding["entry"]}
        assert not xaibench.run(spec | {"analyses": [accepting]}).failures


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"recall": 0.9, "class": "d"}, "no class of the dataset"),
        ({"accuracy": 0.9, "class": "a"}, "only a limit on recall or precision"),
        ({"accuracy": 0.9, "slice": "worst"}, "Add the analysis `slices`"),
        ({"accuracy": 0.9, "slice": "camera"}, "no column"),
        ({"recall": 0.9, "precision": 0.9}, "exactly one"),
    ],
)
def test_a_limit_that_cannot_be_judged_stops_the_run_at_once(tmp_path, limit, message):
    with pytest.raises(xaibench.InputError, match=message):
        xaibench.run(write_spec(tmp_path, require=[limit]))


@pytest.mark.usefixtures("all_bundles")
def test_what_has_too_few_photos_to_measure_is_missed(tmp_path):
    limits = [{"accuracy": 0, "slice": "worst"}, {"findings": "weak-slice"}]
    run = xaibench.run(write_spec(tmp_path, analyses=["slices"], require=limits))
    assert [one["met"] for one in run.index["requirements"]] == [False, False]
    assert not run.index["failures"]
