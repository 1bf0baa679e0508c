import numpy as np
import pandas as pd
import pytest
from scipy import stats

import xaibench


def test_intervals_match_scipy():
    values = np.random.default_rng(0).normal(size=9)
    assert xaibench.stats.mean_interval(values) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert xaibench.stats.share_interval(7, 30) == pytest.approx(
        stats.binomtest(7, 30).proportion_ci(method="wilson")
    )


def test_copies_within_a_group_add_no_certainty():
    values = np.array([0.1, 0.5, 0.2, 0.9])
    copied = xaibench.stats.mean_interval(values.repeat(6), np.arange(4).repeat(6))
    assert copied == pytest.approx(xaibench.stats.mean_interval(values))
    rows = pd.DataFrame({"model": "m", "correct": [True, True, True, False], "group": range(4)})
    (row,) = xaibench.stats.accuracy(pd.concat([rows] * 6, ignore_index=True)).itertuples()
    assert (row.n, row.low, row.high) == pytest.approx((24, *xaibench.stats.share_interval(3, 4)))


def test_a_mean_says_how_many_it_left_out():
    rows = pd.DataFrame({"metric": list("aaab"), "value": [1, np.nan, 3, np.nan]})
    table = xaibench.summarise(rows, ["metric"])
    assert table[["n", "left_out"]].values.tolist() == [[2, 1], [0, 1]]
    assert table["mean"].tolist() == pytest.approx([2, np.nan], nan_ok=True)


def test_holm_against_a_hand_worked_case():
    assert xaibench.stats.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert xaibench.stats.holm([0.6, 0.7]).tolist() == [1, 1]


@pytest.mark.parametrize("copies", [2, 30, 1000])
def test_copies_of_one_photo_narrow_no_interval(copies):
    values, sizes = np.array([0.5, 0.1, 0.9, 0.3, 0.7]), [copies, 1, 1, 1, 1]
    groups = np.arange(5).repeat(sizes)
    low, high = xaibench.stats.mean_interval(values.repeat(sizes), groups)
    alone = xaibench.stats.mean_interval(values)
    assert low < alone[0] < alone[1] < high
    perfect = xaibench.stats.grouped_share_interval(np.ones(len(groups)), groups)
    assert perfect[0] < xaibench.stats.share_interval(5, 5)[0]
