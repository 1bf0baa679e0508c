"""A two-class model at its threshold, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import xaibench
from parts import detector, inspected_parts
from support import cli, write_spec
from xaibench_standard.analyses.classification.calibration import Forecasts
from xaibench_standard.analyses.classification.defect_names import defect_among
from xaibench_standard.analyses.classification.thresholds import Aim, flagged, threshold_for


def parts(splits):
    random = np.random.default_rng(0)
    is_defect = np.arange(len(splits)) % 2 == 0
    scores = (random.normal(2 * is_defect - 1, 1.2) * 16).round() / 16
    table = pd.DataFrame({"label": np.where(is_defect, "defect", "ok"), "score": scores})
    return table.assign(split=splits)


def chance(table):
    return 1 / (1 + np.exp(-table["score"]))


@pytest.mark.parametrize(("defect_first", "threshold"), [(False, 0.18), (True, 0.82)])
@pytest.mark.usefixtures("report_page")
def test_the_figures_are_the_same_in_either_class_order(tmp_path, defect_first, threshold):
    table = parts(["val"] * 40 + ["test"] * 50)
    spec = write_spec(
        tmp_path,
        dataset=inspected_parts(tmp_path, table),
        models=[detector(defect_first=defect_first, threshold=threshold)],
        analyses=[{"use": "classification", "recall": 0.8}],
    )
    said = cli("run", spec).stdout
    run = xaibench.open_run("runs/spec")
    validation, test = table[:40], table[40:]
    truth = test["label"] == "defect"
    recalls, limits = metrics.roc_curve(
        validation["label"] == "defect", chance(validation), drop_intermediate=False
    )[1:]
    in_use, proposed = run.tables["operating-point"].itertuples()
    # At a recall of 80%, at most one of 20 defects escapes 7% of the time, and at most two 21%.
    chosen = limits[np.argmax(recalls >= 19 / 20)]
    assert proposed.origin == "validation"
    assert proposed.threshold == pytest.approx(1 - chosen if defect_first else chosen, abs=1e-3)
    for row, limit in ((in_use, 0.18), (proposed, chosen)):
        flags = chance(test) >= limit
        (_, false_rejects), (escapes, _) = metrics.confusion_matrix(truth, flags, normalize="true")
        assert (row.escapes, row.false_rejects) == pytest.approx((escapes, false_rejects))
        assert row.precision == pytest.approx(metrics.precision_score(truth, flags))
    assert in_use.roc_auc == pytest.approx(metrics.roc_auc_score(truth, test["score"]))
    assert in_use.average_precision == pytest.approx(
        metrics.average_precision_score(truth, test["score"])
    )
    brier = metrics.brier_score_loss(truth, chance(test))
    assert run.tables["calibration"]["brier"].item() == pytest.approx(brier, abs=1e-5)
    first_screen = (run.folder / "report.html").read_text().split("</section>")[0]
    for text in (said, first_screen):
        assert f"its threshold of {threshold}, net lets {in_use.escapes:.1%} of the defect" in text
        assert ("over 0.18" in text) == defect_first


@pytest.mark.usefixtures("drawn_figures")
def test_without_validation_photos_a_threshold_is_judged_on_photos_that_did_not_choose_it(tmp_path):
    table = parts([""] * 40)
    spec = {"dataset": inspected_parts(tmp_path, table), "models": [detector()]}
    run = xaibench.run(spec | {"analyses": [{"use": "classification", "recall": 1}]})
    in_use, proposed = run.tables["operating-point"].itertuples()
    assert (in_use.origin, proposed.origin) == ("default", "cross-validation")
    assert run.quality.set_index("name")["value"]["threshold"] == 0.5
    lowest = chance(table)[table["label"] == "defect"].min()
    assert proposed.threshold == pytest.approx(lowest, abs=1e-3)
    assert proposed.escapes > 0  # at least the faintest defect, when it is held out
    assert "catches all 20 defect photos that chose it" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("copies", [1, 4])
def test_a_proposed_threshold_keeps_its_recall_on_new_defects(copies):
    """The defects' probabilities are uniform, so a threshold t has a true recall of 1 − t."""
    aim, groups = Aim(0.9, 0.9), pd.Series(np.repeat(range(100), copies))
    defects = np.random.default_rng(0).random((2000, 100)).repeat(copies, axis=1)
    chosen = np.sort(defects)[:, aim.allowed_escapes(groups)]
    photos = pd.DataFrame({"probability": defects[0], "positive": True, "group": groups})
    assert threshold_for(aim, photos, True) == pytest.approx(chosen[0], abs=1e-3)
    assert 0.9 <= (1 - chosen >= 0.9).mean() < 0.96
    assert [Aim(recall, 0.9).defects_needed for recall in (0.9, 0.95, 0.99)] == [22, 45, 230]


@pytest.mark.parametrize("is_second", [False, True])
def test_a_threshold_is_found_among_saturated_probabilities(is_second):
    defect = np.array([1e-12, 1e-9, 1e-7, 0.3, 1 - 1e-9, 1])
    probability = pd.Series(defect if is_second else 1 - defect)
    photos = pd.DataFrame(
        {"probability": probability, "positive": [False, True] * 3, "group": range(6)}
    )
    for recall, count in ((1, 5), (0.6, 3), (0.1, 1)):
        threshold = threshold_for(Aim(recall), photos, is_second)
        assert 0 < threshold < 1
        assert flagged(probability, threshold, is_second).sum() == count


@pytest.mark.parametrize(
    ("defect", "good"),
    [
        *(("NG", "OK"), ("not_ok", "ok"), ("def_front", "ok_front"), ("Faulty", "Fine")),
        *(("defect", "defect-free"), ("Defective", "NonDefective"), ("crack", "no_crack")),
        *(("cracked", "uncracked"), ("abnormal", "normal"), ("rust", "flawless")),
    ],
)
def test_the_defect_is_told_by_name(defect, good):
    assert defect_among([defect, good]) == defect_among([good, defect]) == defect


@pytest.mark.parametrize("classes", [["cat", "dog"], ["crack", "scratch"], ["0", "1"]])
def test_no_defect_is_guessed(classes):
    assert defect_among(classes) is None


def test_calibration_matches_scikit_learn_and_blames_only_a_miscalibrated_model():
    random = np.random.default_rng(0)
    probability = random.random(500)
    calibrated = Forecasts("x", probability, random.random(500) < probability)
    observed, stated = calibration_curve(calibrated.came_true, probability, n_bins=10)
    curve = calibrated.curve()
    assert curve["observed"].tolist() == pytest.approx(observed)
    error = np.average(abs(observed - stated), weights=curve["n"])
    assert calibrated.error(calibrated.came_true) == pytest.approx(error)
    too_sure = calibrated.error(random.random(500) < 0.25 + probability / 2)
    assert error < calibrated.error_by_chance(0) < too_sure
