import shutil
from collections import Counter

import pytest

import xaibench
from support import model_entry, photo_folder, write_spec
from xaibench.data.split import choose_sample, divide
from xaibench.spec.schema import Sample, Settings


def items(sizes, group=lambda number: None, split=lambda number: None):
    made = [
        xaibench.Item(f"{label}/{n}", label, group=group(n), split=split(n))
        for label, size in sizes.items()
        for n in range(size)
    ]
    return {item.name: item for item in made}


def labels(names):
    return Counter(name.partition("/")[0] for name in names)


def test_a_stratified_fifth_is_held_out_only_for_training():
    given = items({"a": 100, "b": 20, "c": 2, "d": 1})
    split = divide(given, Settings(), trains=True)
    assert labels(split.evaluation) == {"a": 20, "b": 4, "c": 1}
    assert sorted(split.training + split.validation + split.evaluation) == sorted(given)
    assert set(labels(split.training)) == set("abcd")
    assert divide(dict(reversed(given.items())), Settings(), True).evaluation == split.evaluation
    assert divide(given, Settings(seed=1), True).evaluation != split.evaluation
    assert divide(given, Settings(), trains=False).evaluation == list(given)


@pytest.mark.parametrize(
    ("parts", "evaluated"), [(("train", "val", "test"), "test"), (("train", "val"), "val")]
)
@pytest.mark.parametrize("trains", [True, False])
def test_a_datasets_own_split_wins(parts, evaluated, trains):
    given = items({"a": 12, "b": 12}, split=lambda number: parts[number % len(parts)])
    split = divide(given, Settings(), trains)
    assert set(split.evaluation) == {
        name for name, item in given.items() if item.split == evaluated
    }
    assert {given[name].split for name in split.training} == {"train"}
    assert not set(split.validation) & set(split.evaluation)


@pytest.mark.parametrize("seed", range(5))
def test_groups_and_twins_stay_on_one_side(seed):
    given = items({"a": 60, "b": 60}, group=lambda number: f"part {number // 3}")
    twins = [["a/0", "b/59"], ["a/30", "a/58"]]
    split = divide(given, Settings(seed=seed), True, lambda names: twins)
    roles = split.roles()
    for together in [
        ["a/0", "a/2", "b/59", "a/57", "a/30", "b/31"],
        *([f"a/{n}", f"b/{n + 2}"] for n in range(0, 60, 3)),
    ]:
        assert len({roles[name] for name in together}) == 1
    assert 18 <= len(split.evaluation) <= 30


def test_twins_count_once_in_intervals_though_nothing_is_held_out(tmp_path):
    spec = write_spec(tmp_path, explainers=["gradient"], metrics=["hoyer"])
    once = xaibench.run(spec).summary()
    for photo in list(tmp_path.glob("photos/*/*.png")):
        shutil.copy(photo, photo.with_stem(f"{photo.stem} copy"))
    twice = xaibench.run(spec).summary()
    assert (once["n"].item(), twice["n"].item()) == (6, 12)
    assert twice["low"].item() == pytest.approx(once["low"].item())


def test_samples_nest_and_obey_their_filters():
    given = {name: item.label for name, item in items({"a": 9, "b": 9, "OK": 2}).items()}

    def sample(**options):
        return choose_sample(given, {"a/1", "b/2"}, Sample(**options), 0)

    assert labels(sample(per_class=3)) == {"a": 3, "b": 3, "OK": 2}
    assert set(sample(per_class=2)) < set(sample(per_class=3))
    assert labels(sample(total=4, skip_classes="ok")) == {"a": 2, "b": 2}
    assert sample(only="wrong", classes=["b"]) == ["b/2"]
    assert sample(images=["a/1", "a/2"], only="correct") == ["a/2"]


def test_an_unlabelled_folder_is_predicted_and_explained(tmp_path):
    dataset = {"use": "folder", "root": str(photo_folder(tmp_path / "loose") / "a")}
    spec = write_spec(
        tmp_path,
        dataset=dataset,
        explainers=["gradient"],
        metrics=["hoyer"],
        analyses=["classification"],
    )
    run = xaibench.run(spec)
    assert not run.failures
    assert run.scores["status"].tolist() == ["ok", "ok"]
    assert run.predictions["label"].isna().all()
    assert run.index["sections"][0]["status"] == "not-applicable"


def test_classes_give_the_output_order_and_target_picks_what_is_explained(tmp_path):
    classes = ["c", "absent", "a", "b"]
    spec = write_spec(
        tmp_path,
        models=[model_entry(4) | {"classes": classes}],
        explainers=["gradient"],
        target="label",
    )
    maps = xaibench.run(spec).maps
    assert maps["target"].tolist() == [classes.index(name[0]) for name in maps["image"]]


def test_a_class_folder_from_macos_matches_its_typed_name(tmp_path):
    photo_folder(tmp_path / "photos", ["Pru\u0308fung", "b"])
    model = model_entry(2) | {"classes": ["Pr\u00fcfung", "b"]}
    run = xaibench.run(write_spec(tmp_path, models=[model]))
    assert set(run.predictions["label"]) == {"Pr\u00fcfung", "b"}
