from pathlib import Path

import pytest

import xaibench
from support import model_entry, photo_folder

PLUGIN = """
import torch, xaibench

class Graded(xaibench.Explainer):
    "Carries the score that the metrics read."
    name = "graded"
    grade: float = 0
    salt: int = 0
    def explain(self, case):
        luck = torch.rand(10, generator=case.generator)[self.salt]
        return xaibench.Attribution(case.image, {"grade": self.grade + float(luck)})

class Chance(Graded):
    name, control = "chance", True

class Grade(xaibench.Metric):
    name, better, category = "grade", "higher", "faithfulness"
    def score(self, case, attribution):
        return attribution.details["grade"]

class Contrary(Grade):
    name, better, category = "contrary", "lower", "complexity"

class Toy(Contrary):
    name, category = "toy", None

@xaibench.hookimpl
def xaibench_explainers():
    return [Graded, Chance]

@xaibench.hookimpl
def xaibench_metrics():
    return [Grade, Contrary, Toy]
"""


def ranked(grades, control=True, photos=12, group_size=1, **changes):
    Path("graded.py").write_text(PLUGIN)
    photo_folder(Path("photos"), ["a"], photos, (8, 8))
    rows = [f"photos/a/{n}.png,a,{n // group_size}" for n in range(photos)]
    Path("labels.csv").write_text("\n".join(["image,label,group", *rows]))
    explainers = [
        {"use": "graded", "id": name, "grade": grade, "salt": salt}
        for salt, (name, grade) in enumerate(grades.items())
    ]
    spec = {
        "dataset": {"use": "table", "file": "labels.csv"},
        "models": [model_entry(size=(8, 8)) | {"classes": ["a", "b", "c"]}],
        "explainers": explainers + ["chance"] * control,
        "metrics": ["grade"],
        "analyses": ["ranking"],
        "plugins": ["graded.py"],
    }
    run = xaibench.run(spec | changes, out="out")
    assert not run.failures
    return run


def answer(run):
    (section,) = run.index["sections"]
    (headline,) = [block["text"] for block in run.blocks(section) if block.get("headline")]
    assert run.findings[0]["summary"] == headline
    return run.findings[0]["verdict"], headline


@pytest.mark.usefixtures("drawn_figures")
def test_a_winner_weak_explainers_disagreement_and_figures():
    run = ranked({"even": 0, "good": 2, "bad": -2}, metrics=["grade", "contrary"])
    assert answer(run) == (
        "confirmed",
        "Use good on net. It beats every other explainer on grade (12 photos). "
        "It beats every control. Whether good depends on the model wasn't tested. "
        "Add `removal-gap` to the metrics.",
    )
    weak = [f for f in run.findings if f["kind"] == "no-better-than-control"]
    flagged = {finding["details"]["explainer"]: finding["verdict"] for finding in weak}
    assert flagged == {"even": "suspected", "bad": "confirmed"}
    table = run.tables["ranking"].set_index(["metric", "explainer"])
    assert table.loc["grade", "rank"][["good", "bad"]].tolist() == [1, 4]
    assert table.loc["contrary", "letters"].dropna().to_dict() == {
        "bad": "a",
        "even": "b",
        "good": "c",
    }
    assert run.tables["ranking-verdict"].set_index("explainer")["verdict"].to_dict() == {
        "good": "recommended",
        "even": "is not shown to beat the chance control",
        "chance": "control",
        "bad": "is worse than the chance control",
    }
    assert table.loc["grade"].query("beats_controls == True").index.tolist() == ["good"]
    means = run.summary().set_index(["metric", "explainer"])[["mean", "low", "high"]]
    assert table.loc[means.index, list(means)].to_numpy() == pytest.approx(means.to_numpy())
    reversals = run.tables["ranking-disagreements"].values.tolist()
    assert len(reversals) == 3
    assert ["net", "grade", "good", "contrary", "bad"] in reversals
    assert Path("out/figures/ranking/net-agreement.png").stat().st_size


def test_equal_explainers_are_offered_together():
    run = ranked({"one": 2, "two": 2})
    verdict, sentence = answer(run)
    assert verdict == "tied"
    assert "could be chance" in sentence
    assert sorted(run.findings[0]["details"]["explainers"]) == ["one", "two"]


@pytest.mark.parametrize(
    ("grades", "options", "words"),
    [
        ({"a": 0, "b": 0}, {}, "None passes every check on grade (12 photos)."),
        ({"a": 2, "b": 4}, {"photos": 1}, "too little data (1 photo)"),
        ({"a": 2, "b": 4}, {"group_size": 4}, "too little data (12 photos in 3 groups)"),
        ({"a": 0, "b": 0}, {"control": False}, "No control was scored"),
        ({"a": 2}, {"control": False}, "No metric scored two explainers. Add `controls`"),
        ({}, {"explainers": [{"use": "chance", "sweep": {"salt": [0, 1]}}]}, "Only controls"),
    ],
)
def test_it_says_why_the_data_cannot_tell(grades, options, words):
    verdict, sentence = answer(ranked(grades, **options))
    assert verdict == "inconclusive"
    assert sentence.startswith("The data can't tell which explainer to use on net")
    assert words in sentence


def test_a_winner_without_controls_comes_with_a_warning():
    sentence = answer(ranked({"a": 0, "b": 2}, control=False))[1]
    assert sentence.startswith("Use b on net")
    assert "No control was scored" in sentence


@pytest.mark.parametrize(("metrics", "best"), [(["grade", "toy"], "a"), (["toy"], "b")])
def test_a_metric_without_a_category_decides_only_alone(metrics, best):
    assert answer(ranked({"a": 2, "b": -2}, metrics=metrics))[1].startswith(f"Use {best} on net")


def test_by_chooses_what_decides():
    options = {"metrics": ["grade", "contrary"]}
    run = ranked({"a": 4, "b": 2}, **options, analyses=[{"use": "ranking", "by": ["complexity"]}])
    assert answer(run)[1].startswith("Use b on net")
    with pytest.raises(xaibench.InputError, match="Did you mean 'contrary'"):
        ranked({"a": 2}, **options, analyses=[{"use": "ranking", "by": ["contrar"]}])


@pytest.mark.parametrize(
    ("metrics", "note"), [([], "no metrics"), (["iou"], "no score has a value")]
)
def test_without_scores_it_is_left_out(metrics, note):
    (section,) = ranked({"a": 2}, metrics=metrics).index["sections"]
    assert section["status"] == "not-applicable"
    assert note in section["note"]
