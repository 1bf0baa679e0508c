"""Repeats over seeds, and heat rules: what each recomputes, and what the tables then hold."""

import numpy as np
import pandas as pd
import pytest
import torch

import xaibench
from support import model_entry, photo_folder, small_net, smooth_images, write_plugin, write_spec
from xaibench.stats import mean_interval

PLUGIN = """
import random
import numpy as np

class Drawing(xaibench.Explainer):
    name = "drawing"
    source: str

    def explain(self, case):
        draws = {
            "torch": lambda: float(torch.rand(())),
            "numpy": np.random.rand,
            "python": random.random,
            "seed": lambda: case.seed % 1000,
            "other": lambda: float(torch.rand((), generator=case.generator_for("x"))),
        }
        return case.image * draws[self.source]()

class Peak(xaibench.Metric):
    name = "peak"
    better = "higher"

    def score(self, case, attribution):
        return float(attribution.values.max())

class Fickle(Peak):
    name = "fickle"
    fails: bool = False

    def score(self, case, attribution):
        if (drawn := float(torch.rand(()))) < 0.3:
            raise (ValueError if self.fails else xaibench.Undefined)("too small")
        return drawn
"""


def run(folder, out="out", **sections):
    plugin = write_plugin(folder / "plugin.py", PLUGIN, "Drawing", "Peak, Fickle")
    return xaibench.run(write_spec(folder, plugins=plugin, **sections), out=out)


def test_repeats_compute_only_what_draws_and_resume_as_a_fresh_run(tmp_path):
    sections = {"explainers": ["gradient", "random"], "metrics": ["hoyer", "road"]}
    once = run(tmp_path, **sections)
    resumed = run(tmp_path, repeats=3, **sections)
    # For each photo and further repeat: the random map, its two scores, and ROAD of the gradient.
    assert resumed.manifest["computed"] == 6 * 2 * 4
    fresh = run(tmp_path, "fresh", repeats=3, **sections)
    assert fresh.manifest["computed"] == 6 * (6 + 2 * 4)
    pd.testing.assert_frame_equal(resumed.scores, fresh.scores)
    assert fresh.repeats.query("repeat == 0")["value"].tolist() == once.scores["value"].tolist()
    assert run(tmp_path, **sections).scores.equals(once.scores)

    values = fresh.repeats.query("explainer == 'random' and metric == 'road'")
    assert values["value"].nunique() == 18
    per_photo = values.groupby("image")["value"].mean()
    (row,) = fresh.summary().query("explainer == 'random' and metric == 'road'").itertuples()
    assert (row.n, row.mean) == (6, pytest.approx(per_photo.mean()))
    assert (row.low, row.high) == pytest.approx(mean_interval(per_photo, bounds=(0, 1)))
    assert len(fresh.maps) == 12


def test_every_way_to_draw_differs_between_repeats(tmp_path):
    sources = {"source": ["torch", "numpy", "python", "seed", "other"]}
    made = run(
        tmp_path,
        explainers=[{"use": "drawing", "sweep": sources}],
        metrics=["peak"],
        sample={"total": 1},
        repeats=3,
    )
    assert made.repeats.groupby("explainer")["value"].nunique().tolist() == [3] * 5


def test_a_repeat_without_a_value_is_counted_and_a_failed_one_shows(tmp_path):
    metrics = ["fickle", {"use": "fickle", "id": "failing", "fails": True}]
    made = run(tmp_path, explainers=["edges"], metrics=metrics, repeats=4)
    counts = made.repeats.query("metric == 'fickle'").groupby("image").size()
    partial = counts[counts < 4]
    scores = made.scores.set_index(["metric", "image"])
    assert len(partial)
    for image, count in partial.items():
        assert scores.loc["fickle", image]["note"] == f"{count} of 4 repeats have a value"
        assert scores.loc["failing", image]["status"] == "failed"
    assert made.failures


def test_another_heat_rule_scores_the_same_maps_again(tmp_path):
    def with_rule(out, **rule):
        explainers = [{"use": "integrated-gradients", "id": "ig", "steps": 2, **rule}]
        return run(tmp_path, out, explainers=explainers, metrics=["entropy", "mprt"])

    before, after = with_rule("out"), with_rule("out", heat_rule="positive")
    assert after.manifest["computed"] == 12
    assert (before.scores["value"] != after.scores["value"]).all()
    assert after.scores.equals(with_rule("fresh", heat_rule="positive").scores)
    assert with_rule("out", heat_rule="absolute").manifest["computed"] == 0
    stored = after.attribution("net", "ig", "a/0.png")
    positive = stored.values.sum(0).clamp(min=0)
    torch.testing.assert_close(stored.heat, positive / positive.max())
    assert after.manifest["spec"]["explainers"][0]["heat_rule"] == "positive"


def test_a_heat_rule_outside_a_run_and_when_explaining_again():
    class Again(xaibench.Metric):
        name, better = "again", "lower"

        def score(self, case, attribution):
            return float((case.explain().heat - attribution.heat).abs().max())

    net, images = small_net(), smooth_images(1)
    (made,) = xaibench.explain(net, images, "gradient", heat_rule="signed")
    total = made.values.sum(0)
    torch.testing.assert_close(made.heat, (total - total.min()) / (total.max() - total.min()))
    assert xaibench.score(net, images, [made], Again)[0] < 1e-6
    assert xaibench.explain(net, images, made.explainer, heat_rule="signed")[0].heat.equal(
        made.heat
    )
    assert xaibench.Attribution(-torch.ones(1, 4, 4), heat_rule="signed").is_flat
    with pytest.raises(xaibench.InputError, match="absolute"):
        xaibench.explain(net, images, "gradient", heat_rule="absolut")


def test_every_stored_map_has_its_photo_at_its_own_size(tmp_path, monkeypatch):
    monkeypatch.setattr("xaibench_standard.report.thumbnails.MAX_TILES", 2)
    photo_folder(tmp_path / "photos", size=(200, 240), per_class=1)
    run(tmp_path, models=[model_entry(size=(200, 240))], explainers=["edges"])
    for label, image in zip("abc", smooth_images(3, (200, 240)), strict=True):
        stored = xaibench.open_run("out").attribution("net", "edges", f"{label}/0.png")
        assert np.array(xaibench.overlay(stored.photo, stored.heat)).shape == (200, 240, 3)
        assert (stored.photo - image).abs().mean() < 0.03
