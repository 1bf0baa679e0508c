import math

import pandas as pd
import pytest
import torch
from scipy import stats

from xaibench_pv.analyses import correlation, lime_tables
from xaibench_pv.analyses.faithfulness import paired_lead
from xaibench_pv.analyses.lime_pictures import top_superpixels

FITS = pd.DataFrame(
    [
        ("m", "1", "a", "a", 0.90, 0.9, 100),
        ("m", "2", "a", "b", 0.95, 1.0, 100),
        ("m", "3", "a", "a", 0.50, 0.5, 100),
        ("m", "4", "b", "b", 0.80, 0.6, 100),
        ("m", "5", "b", "b", 0.85, 0.7, 100),
        ("k", "1", "a", "a", 0.70, 0.1, 200),
        ("k", "2", "a", "a", 0.30, 0.2, 200),
        ("k", "3", "a", "a", 0.60, 0.3, 200),
        ("k", "4", "b", "a", 0.50, 0.4, 200),
        ("k", "5", "b", "b", 0.40, 0.5, 300),
        ("k", "6", "b", "b", 0.50, math.nan, 100),
    ],
    columns=["model", "image", "label", "predicted", "confidence", "r2", "superpixels"],
).assign(mse=0.01, **{"class": lambda rows: rows["label"]})


def test_the_summary_pools_its_deciles():
    table = lime_tables.summary(FITS).set_index(["figure", "model"])
    # Pooled, the bottom decile of R² is 0.19 and the top decile of superpixels is 200.
    expected = {
        "r2": (0.74, 0.3),
        "r2_p10": (0.54, 0.14),
        "confidence": (0.8, 0.5),
        "superpixels": (100, 200),
        "low_r2_share": (0, 1 / 5),
        "high_k_share": (0, 1 / 6),
    }
    for figure, values in expected.items():
        assert table.loc[figure].loc[["m", "k"], "value"].tolist() == pytest.approx(values)
    assert table.loc["r2", "k"][["n", "left_out"]].tolist() == [5, 1]
    interval = stats.ttest_1samp([0.1, 0.2, 0.3, 0.4, 0.5], 0).confidence_interval()
    assert table.loc["r2", "k"][["low", "high"]].tolist() == pytest.approx(interval)


def test_the_worst_tail_is_per_model_and_class():
    def images(*weights):
        return lime_tables.worst_tail(FITS, 1, *weights)["image"].tolist()

    assert images(0, 0) == ["3", "4", "1", "4"]
    assert images(0.5, 0) == ["3", "4", "2", "4"]
    assert images(0, 0.5) == ["3", "4", "1", "5"]


def test_exemplars_and_their_fallback():
    table = lime_tables.exemplars(FITS, 0.8)
    assert table[
        ["model", "exemplar", "image", "rank", "percentile", "fallback"]
    ].values.tolist() == [
        ["m", "best", "1", 2, 0.75, False],
        ["m", "worst", "4", 4, 0.25, False],
        ["k", "best", "5", 1, 1, True],
        ["k", "worst", "1", 5, 0, True],
    ]


def test_only_positive_superpixels_are_shown():
    assert top_superpixels(torch.tensor([0.1, -0.9, 0.5, 0.3, 0.2])) == [2, 3, 4]
    assert top_superpixels(torch.tensor([0.1, -0.9, 0.0])) == [0]


def test_consistency_is_the_mean_of_both_correlations():
    rows = [
        (m, str(n), "a", "a" if n < right else "b")
        for m, right in zip("xyz", (1, 2, 3), strict=True)
        for n in range(4)
    ]
    predictions = pd.DataFrame(rows, columns=["model", "image", "label", "predicted"])
    gaps = pd.DataFrame({"model": list("xxyz"), "label": "a", "value": [0.0, 0.2, 0.5, 0.2]})
    points = correlation.class_points(predictions, gaps)
    assert points["accuracy"].tolist() == [0.25, 0.5, 0.75]
    (row,) = correlation.correlations(points).itertuples()
    pearson = 0.1 / math.sqrt(2 * (0.3 - 0.64 / 3))
    assert (row.pearson, row.spearman, row.consistency) == pytest.approx(
        (pearson, 0.5, pearson / 2 + 0.25)
    )
    (row,) = correlation.correlations(points.head(2)).itertuples()
    assert math.isnan(row.consistency)
    assert row.note == "needs 3 models"


def test_the_lead_over_a_control_is_paired_by_photo():
    rows = pd.DataFrame(
        {"model": "m", "explainer": ["ig"] * 3 + ["noise"] * 3, "image": list("123321")}
        | {"value": [0.2, 0.7, -0.2, -0.3, 0.6, 0.1]}
    )
    (row,) = paired_lead(rows, "ig").itertuples()
    assert (row.control, row.n) == ("noise", 3)
    assert (row.low, row.high) == pytest.approx((0.1, 0.1))
