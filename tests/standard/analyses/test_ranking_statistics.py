import numpy as np
import pandas as pd
import pytest
from scipy import stats

import xaibench
from benchmarks.bench_ranking import simulate
from xaibench_standard.analyses.ranking import inference
from xaibench_standard.analyses.ranking.contest import by_metric, together
from xaibench_standard.analyses.ranking.verdict import Verdict


def contest(columns, higher=True, groups=None):
    values = pd.DataFrame(columns, dtype=float)
    groups = np.arange(len(values)) if groups is None else np.asarray(groups)
    return by_metric("metric", values, higher, groups, 0.05, 0)


@pytest.mark.parametrize(("count", "tolerance"), [(9, 1e-12), (15, 0.02)])
def test_p_values_match_an_exact_permutation_test(count, tolerance):
    random = np.random.default_rng(1)
    leads = random.normal(0.4, 1, (count, 3))
    exact = stats.permutation_test(
        (leads,), np.mean, permutation_type="samples", n_resamples=np.inf
    ).pvalue
    assert inference.sign_flip_tests(leads, 8192, random) == pytest.approx(exact, abs=tolerance)


@pytest.mark.parametrize("explainers", [2, 4])
def test_a_clean_sweep_counts_from_the_stated_number_of_groups(explainers):
    needed = inference.groups_needed(explainers * (explainers - 1) // 2, 0.05)
    for count in (needed - 1, needed):
        swept = contest({name: [name] * count for name in range(explainers)})
        assert bool(swept.wins) == (count == needed)


def test_intervals_of_normal_scores_are_students():
    values = np.random.default_rng(0).normal(size=(60, 1))
    ends = inference.bootstrap_intervals(values, np.arange(60), np.random.default_rng(0))
    assert np.concatenate(ends) == pytest.approx(
        xaibench.stats.mean_interval(values[:, 0]), abs=0.03
    )


def test_copies_of_a_photo_in_its_group_add_no_evidence():
    values = pd.DataFrame(np.random.default_rng(0).normal([0.5, 0], 1, (10, 2)), columns=["a", "b"])
    once = contest(values)
    copied = contest(values.loc[values.index.repeat(6)].to_dict("list"), groups=np.arange(60) // 6)
    for column in ("lead", "low", "high", "p", "effect_size", "groups"):
        assert copied.pairs[column][0] == pytest.approx(once.pairs[column][0])


def test_effect_sizes_by_hand_where_lower_is_better():
    (pair,) = contest({"a": [3, 5, 4, 1], "b": [1, 1, 4, 3]}, higher=False).pairs.itertuples()
    assert (pair.explainer, pair.rival, pair.lead) == ("b", "a", 1)
    assert pair.effect_size == pytest.approx(1 / np.std([2, 4, 0, -2], ddof=1))
    assert pair.win_share == 2.5 / 4


def test_ties_share_a_rank_and_rounding_is_no_lead():
    base = np.linspace(1, 2, 20)
    standings = contest({"c": base - 1, "a": base * (1 + 1e-7), "b": base}).standings
    assert standings[["explainer", "rank", "tied_with"]].values.tolist() == [
        ["a", 1, "b"],
        ["b", 1, "a"],
        ["c", 3, ""],
    ]


def test_pairs_use_the_photos_that_both_have():
    (pair,) = contest({"a": [2, 2, None, 100], "b": [1, 1, 50, None]}).pairs.itertuples()
    assert (pair.n, pair.lead) == (2, 1)


def test_twenty_misses_leave_room_for_hits():
    standings = contest({"a": [0] * 20, "b": [1] * 20}).standings.set_index("explainer")
    assert standings.loc["a", "high"] == pytest.approx(0.161, abs=0.001)


def test_categories_count_equally_whatever_their_units():
    small, huge = contest({"a": [0.2], "b": [0.1]}), contest({"a": [0], "b": [1e9]})
    overall = together("overall", [[small], [huge, huge, small]], ["a", "b"])
    assert overall.values.loc[0].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_a_missing_value_loses_but_a_metric_that_does_not_apply_is_no_loss():
    patchy = contest({"a": [9, None, None, None], "b": [1, 1, 1, None], "c": [None] * 4})
    other = contest({"b": [0] * 4, "c": [1] * 4})
    means = together("overall", [[patchy, other]], ["a", "b", "c"]).values.mean()
    assert means[["a", "c"]].tolist() == pytest.approx([1 / 3, 1])


def test_a_leader_that_does_not_beat_the_control_is_not_recommended():
    erratic = [9] * 10 + [-1] * 4
    scores = contest({"erratic": erratic, "steady": [1] * 14, "control": [0] * 14})
    overall = together("faithfulness", [[scores]], list(scores.values))
    finding = Verdict("net", [scores], [overall], overall, ["control"]).recommendation()
    assert finding.details == {"explainers": ["steady"]}
    assert finding.summary.startswith("Use steady on net: erratic leads on faithfulness")


@pytest.mark.parametrize("shape", ["normal", "skewed"])
def test_simulated_intervals_cover_and_equal_explainers_tie(shape):
    rates = simulate(shape, groups=15, most_photos=4, runs=80)
    assert 0.92 <= rates["mean covered"] <= 0.98
    assert rates["any false difference"] <= 0.05
    assert rates["overall"] <= 0.05
