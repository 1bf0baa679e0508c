"""A repair's edits give any photo the cue or take it away, and say nothing about its class."""

from random import Random

import pandas as pd
import pytest

import xaibench
from audit import rules
from audit.rules import SIDE, write_photos
from xaibench_audit.repair.shortcut import rebuilt
from xaibench_audit.shortcuts.entries import Example, LookOf
from xaibench_audit.shortcuts.pool import Pool


class Redrawn(xaibench.Analysis):
    """How red each photo is, at most and on average, with and without the cue."""

    name = "redrawn"
    cue: Example | LookOf

    def analyse(self, evidence):
        audit = xaibench.resolve("analysis", {"use": "shortcuts", "encoder": "colour-texture"})
        pool = Pool(evidence, "rule", *audit.selections(evidence, "rule", [self.cue]))
        shortcut = rebuilt(*audit.audits(pool, ["bad"], for_training=True), self.cue, True)
        way, random, rows = next(way for way in shortcut.ways if way.redraw), Random(0), []
        for index, owner in enumerate(pool.owners):
            red, green, _ = pool.image(index)
            if (red - green).max() > 0.2 and not shortcut.change(way, index):
                continue  # The small encoder overlooks some shades, which is no matter of the edit.
            for has_cue in (True, False):
                image = way.redraw.levelled(pool.image(index), index, random)
                red, green, _ = way.redraw.drawn(image, index, has_cue, random)
                rows.append(
                    [owner, has_cue, float((red - green).max()), float((red - green).mean())]
                )
        yield xaibench.Table("red", pd.DataFrame(rows, columns=["class", "cue", "most", "mean"]))


@xaibench.hookimpl
def xaibench_analyses():
    return [Redrawn]


def redness(entry, cue):
    model = {"use": "python", "id": "rule", "factory": f"{rules.__file__}:Rule", "size": SIDE}
    model |= {"args": {"relies_on": cue}, "mean": 0, "std": 1, "classes": ["bad", "good"]}
    spec = {
        "dataset": {"use": "folder", "root": "photos"},
        "models": [model],
        "plugins": [__file__],
    }
    run = xaibench.run(spec | {"analyses": [{"use": "redrawn", "cue": entry}]}, "out")
    assert not run.failures
    return run.tables["red"]


def test_a_thing_is_on_all_classes_or_on_none(tmp_path):
    write_photos(tmp_path, "object", count=30)
    red, green, _ = xaibench.read_photo("photos/bad/1.png").image
    places = (red - green > 0.2).nonzero().flip(1)
    box = [*(places.amin(0) / SIDE).tolist(), *((places.amax(0) + 1) / SIDE).tolist()]
    table = redness({"like": "bad/1.png", "box": box}, "object")
    shown = (table["most"] > 0.2).groupby([table["cue"], table["class"]]).mean()
    assert len(table) > 2 * 45
    assert shown.tolist() == pytest.approx([0, 0, 1, 1], abs=0.1)


def test_a_look_is_as_strong_on_all_classes(tmp_path):
    write_photos(tmp_path, "cast", count=30)
    medians = redness({"look_of": "bad"}, "cast").groupby(["cue", "class"])["mean"].median()
    assert medians.tolist() == pytest.approx([0, 0, 0.12, 0.12], abs=0.04)
