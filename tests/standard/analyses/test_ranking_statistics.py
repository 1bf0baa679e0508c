import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.bench_ranking import simulate
from xaibench_standard.analyses.ranking import inference, stopping
from xaibench_standard.analyses.ranking.contest import Contest, together
from xaibench_standard.analyses.ranking.decision import Decision, MetricRule, Rules


def contest(columns, higher=True, groups=None, **settings):
    values = pd.DataFrame(columns, dtype=float)
    groups = np.arange(len(values)) if groups is None else np.asarray(groups)
    return Contest("metric", values, groups, higher_is_better=higher, **settings)


@pytest.mark.parametrize(("count", "tolerance"), [(9, 1e-12), (15, 0.02)])
def test_p_values_match_an_exact_permutation_test(count, tolerance):
    random = np.random.default_rng(1)
    leads = random.normal(0.4, 1, (count, 3))
    exact = stats.permutation_test(
        (leads,), np.mean, permutation_type="samples", n_resamples=np.inf
    ).pvalue
    assert inference.sign_flip_tests(leads, 8192, random) == pytest.approx(exact, abs=tolerance)


@pytest.mark.parametrize(("explainers", "needed"), [(1, 6), (3, 7), (10, 9)])
def test_a_clean_sweep_beats_any_number_of_controls_from_the_stated_groups(explainers, needed):
    for count in (needed - 1, needed):
        scores = {name: [name] * count for name in range(-3, explainers)}
        swept = contest(scores, controls=(-3, -2, -1))
        assert swept.fewest_groups == needed
        assert len(swept.unbeaten_controls(0)) == (0 if count == needed else 3)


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


def test_rounding_is_no_lead():
    base = np.linspace(1, 2, 20)
    standings = contest({"c": base - 1, "a": base * (1 + 1e-7), "b": base}).standings
    assert standings[["explainer", "letters", "tied_with"]].values.tolist() == [
        ["a", "a", "b"],
        ["b", "a", "a"],
        ["c", "b", ""],
    ]


def test_a_worse_mean_never_has_a_better_rank():
    """Nobody is shown to beat the erratic one, and the best is shown to beat the second."""
    scores = {"erratic": [9, -8] * 10, "second": [1] * 20, "best": [1.1] * 20}
    assert contest(scores).standings[["explainer", "rank", "letters"]].values.tolist() == [
        ["best", 1, "a"],
        ["second", 2, "b"],
        ["erratic", 3, "ab"],
    ]


def test_two_share_a_letter_exactly_if_they_are_not_different():
    names, random = list("uvwxyz"), np.random.default_rng(0)
    for _ in range(50):
        different = [pair for pair in itertools.combinations(names, 2) if random.random() < 0.5]
        letters = inference.letters(names, different)
        assert letters["u"].startswith("a")
        for one, other in itertools.combinations(names, 2):
            assert set(letters[one]).isdisjoint(letters[other]) == ((one, other) in different)


@pytest.mark.parametrize(("effect", "level"), [(0.3, 0.05), (0.5, 0.005)])
def test_the_groups_needed_give_students_test_four_chances_in_five(effect, level):
    count = inference.groups_to_show(effect, level)
    critical = stats.t.isf(level / 2, count - 1)
    assert stats.nct.sf(critical, count - 1, effect * count**0.5) == pytest.approx(0.8, abs=0.02)


def test_pairs_use_the_photos_that_both_have():
    (pair,) = contest({"a": [2, 2, None, 100], "b": [1, 1, 50, None]}).pairs.itertuples()
    assert (pair.n, pair.lead) == (2, 1)


def test_twenty_misses_leave_room_for_hits():
    standings = contest({"a": [0] * 20, "b": [1] * 20}, bounds=(0, 1)).standings
    assert standings.set_index("explainer").loc["a", "high"] == pytest.approx(0.161, abs=0.001)


def test_categories_count_equally_whatever_their_units():
    small, huge = contest({"a": [0.2], "b": [0.1]}), contest({"a": [0], "b": [1e9]})
    overall = together("overall", [[small], [huge, huge, small]])
    assert overall.values.loc[0].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_a_missing_value_loses_but_a_metric_that_does_not_apply_is_no_loss():
    patchy = contest({"a": [9, None, None, None], "b": [1, 1, 1, None]})
    other = contest({"b": [0] * 4, "c": [1] * 4})
    means = together("overall", [[patchy, other]]).values.mean()
    assert means[["a", "c"]].tolist() == pytest.approx([1 / 3, 1])


@pytest.mark.parametrize("shape", ["normal", "skewed"])
def test_simulated_intervals_cover_and_equal_explainers_tie(shape):
    rates = simulate(shape, groups=15, most_photos=4, runs=80)
    assert 0.92 <= rates["mean covered"] <= 0.98
    assert rates["false difference"] <= 0.05
    assert rates["beats the control"] <= 0.05


@pytest.mark.parametrize(
    ("means", "wanted"),
    [
        ({"a": 9, "b": 5}, []),  # decided
        ({"a": 9, "b": 9}, []),  # a tie that no sample would break
        ({"a": 9, "b": 8, "c": 3}, ["a", "b", "control"]),  # c has lost
        ({"a": 0.3, "b": -5}, ["a", "control"]),  # b is worse than the control
    ],
)
def test_who_needs_more_photos(means, wanted):
    noise = np.tile([1, -1], 6) * np.linspace(0.8, 1.2, 12)
    scores = {name: mean + (name == "a") * noise for name, mean in means.items()}
    table = pd.DataFrame(scores).assign(control=0.0, case=range(12), group=range(12))
    rows = table.melt(["case", "group"], var_name="explainer").assign(metric="gap")
    rules = Rules({"gap": MetricRule("faithfulness")}, ("control",), level=0.0125)
    assert stopping.undecided(Decision(rows, rules)) == wanted
