from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import xaibench
from support import save_image
from xaibench_standard.models.class_order import Confusion

# It tells how bright a photo is, in steps of 0.08 from 0.1.
NET = """
import torch
class Level(torch.nn.Module):
    def __init__(self, levels):
        super().__init__()
        self.levels = levels
    def forward(self, x):
        return -((x.mean((1, 2, 3))[:, None] - 0.1) / 0.08 - torch.arange(self.levels)) ** 2
"""


def run(classes, /, per_class=6, **model):
    """The classes are in the network's order."""
    Path("net.py").write_text(NET)
    for level, name in enumerate(classes):
        for number in range(per_class):
            image = 0.1 + 0.08 * level + 0.1 * (torch.rand(3, 16, 16) - 0.5)
            if not (path := Path(f"photos/{name}/{name}-{number}.png")).exists():
                save_image(path, image)
    entry = {"use": "python", "factory": "net.py:Level", "args": {"levels": len(classes)}}
    entry |= {"size": 16, "mean": 0, "std": 1} | model
    return xaibench.run({"dataset": {"use": "folder", "root": "photos"}, "models": [entry]})


def test_numbers_are_ordered_as_numbers():
    classes = ["-1", "0.5", "2", "10", "100"]
    assert run(classes, per_class=1).accuracy()["accuracy"].item() == 1


def test_two_exchanged_classes_among_many_stop_the_run():
    classes = list("abcdfegh")
    with pytest.raises(xaibench.InputError, match=r'75%.*100%.*"d", "f", "e", "g", "h"\]`'):
        run(classes)
    assert not Path("runs/run/report.html").exists()
    assert run(classes, classes=classes).accuracy()["accuracy"].item() == 1


def test_a_stated_order_is_believed():
    assert run(["b", "a"], classes=["a", "b"]).accuracy()["accuracy"].item() == 0


def test_copies_are_no_evidence_for_another_order():
    labels, predicted = [0] * 30 + [1] * 30, [1] * 30 + [0] * 30
    assert Confusion(labels, predicted, 2).better_order() == [1, 0]
    assert Confusion(labels, predicted, 2, groups=labels).better_order() == [0, 1]


def test_balanced_accuracy_is_scikit_learns():
    labels, predicted = np.random.default_rng(0).choice(4, (2, 200), p=[0.6, 0.2, 0.1, 0.1])
    order = np.array([2, 0, 3, 1])
    found = Confusion(labels, predicted, 4).balanced_accuracy(order)
    assert found == pytest.approx(balanced_accuracy_score(labels, order[predicted]))


@pytest.mark.parametrize("classes", [2, 5, 20])
def test_weak_and_constant_models_keep_their_order(classes):
    generator, given = np.random.default_rng(0), list(range(classes))
    labels = np.repeat(given, 8)
    assert Confusion(labels, 0 * labels, classes).better_order() == given
    guesses = (Confusion(labels, generator.permutation(labels), classes) for _ in range(100))
    stops = [g for g in guesses if g.better_order(0.3, 0.5) != given and g.chance() <= 0.01]
    assert len(stops) <= 2


def expect(text):
    Path("mine.csv").write_text(text)
    return run(["ok", "worn"], expect="mine.csv")


def test_expect_reads_paths_indices_and_either_confidence():
    rows = run(["ok", "worn"]).predictions
    worn = rows["confidence"].where(rows["predicted"] == "worn", 1 - rows["confidence"])
    forms = [
        (rows["image"], rows["predicted"], rows["confidence"]),
        ("C:\\data\\" + rows["image"].str.replace("/", "\\"), (worn > 0.5).astype(int), worn),
        (rows["image"].str.partition("/")[2], rows["predicted"], worn.round(2)),
    ]
    for columns in forms:
        lines = [";".join(map(str, cells)) for cells in zip(*columns, strict=True)]
        (said,) = expect("\n".join(["Image;Predicted;Confidence", *lines])).manifest["verified"][
            "python"
        ]
        assert "confidences equal those in mine.csv, on 12 of 12 photos" in said


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ok-0.png,worn,\nworn-0.png,ok,", "2 of 2 photos get another class.*order in `classes`"),
        ("ok-0.png,ok,0.999", "1 more another confidence.*`interpolation`"),
        ("other.png,ok,", "none of the evaluated photos"),
        ("ok-0.png,fine,", "line 2: 'fine' is no class"),
    ],
)
def test_expect_stops_on_a_difference(rows, message):
    with pytest.raises(xaibench.InputError, match=message):
        expect(f"image,predicted,confidence\n{rows}")
